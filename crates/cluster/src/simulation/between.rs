//! Calls from a server to a server. They happen inside a worker's call, and take no time.

use std::collections::BTreeMap;
use std::sync::{Mutex, Weak};
use std::time::Duration;

use tonic::Status;

use crate::{Answer, Call, Server, Transport};

pub struct Between {
    pub servers: Mutex<BTreeMap<usize, Weak<Server>>>,
    /// With the chance that a call is lost, which is also that of its answer.
    pub luck: Mutex<(fastrand::Rng, f64)>,
}

impl Between {
    pub fn new(seed: u64) -> Between {
        Between {
            servers: Mutex::default(),
            luck: Mutex::new((fastrand::Rng::with_seed(seed), 0.0)),
        }
    }

    fn arrives(&self) -> Result<(), Status> {
        let (rng, trouble) = &mut *self.luck.lock().unwrap();
        (rng.f64() >= *trouble).then_some(()).ok_or(Status::deadline_exceeded("no answer"))
    }
}

impl Transport for Between {
    fn call(&self, calls: Vec<(usize, Call)>) -> Vec<Result<Answer, Status>> {
        let call = |(server, call): (usize, Call)| {
            let server = self.servers.lock().unwrap().get(&server).and_then(Weak::upgrade);
            self.arrives()?;
            let answer = server
                .ok_or(Status::unavailable("connection refused"))?
                .answer(call, Duration::ZERO);
            self.arrives().and(answer)
        };
        calls.into_iter().map(call).collect()
    }

    fn call_peers(&self, _: Vec<(String, Call)>) -> Vec<Result<Answer, Status>> {
        unreachable!("a server calls no worker")
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn sleep(&self, _: Duration) {
        unreachable!("a server never waits")
    }
}
