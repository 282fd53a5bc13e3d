//! Calls from a server to a server. They happen inside a worker's call, and take no time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tonic::Status;
use xdl_rpc::{Answer, Call, Transport};

use crate::server::Server;

pub struct BetweenServers {
    servers: Mutex<BTreeMap<usize, Weak<Server>>>,
    losses: Mutex<Losses>,
}

struct Losses {
    rng: fastrand::Rng,
    /// The chance that a call is lost, which is also that of its answer.
    chance: f64,
}

impl BetweenServers {
    pub fn new(seed: u64) -> BetweenServers {
        let losses = Losses { rng: fastrand::Rng::with_seed(seed), chance: 0.0 };
        BetweenServers { servers: Mutex::default(), losses: Mutex::new(losses) }
    }

    pub fn set_chance_of_loss(&self, chance: f64) {
        self.losses.lock().unwrap().chance = chance;
    }

    /// The server can be called until it is dropped.
    pub fn connect(&self, server: &Arc<Server>) {
        self.servers.lock().unwrap().insert(server.place.index, Arc::downgrade(server));
    }

    /// Fails if the message is lost on its way.
    fn travel(&self) -> Result<(), Status> {
        let Losses { rng, chance } = &mut *self.losses.lock().unwrap();
        if rng.f64() < *chance { Err(Status::deadline_exceeded("no answer")) } else { Ok(()) }
    }

    fn call_one(&self, index: usize, call: Call) -> Result<Answer, Status> {
        let server = self.servers.lock().unwrap().get(&index).and_then(Weak::upgrade);
        self.travel()?;
        let server = server.ok_or(Status::unavailable("connection refused"))?;
        let answer = server.answer(call, Duration::ZERO);
        self.travel()?;
        answer
    }
}

impl Transport for BetweenServers {
    fn call(&self, calls: Vec<(usize, Call)>) -> Vec<Result<Answer, Status>> {
        calls.into_iter().map(|(server, call)| self.call_one(server, call)).collect()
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
