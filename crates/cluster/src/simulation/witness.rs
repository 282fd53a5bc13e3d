//! Watches the calls that reach the servers, for what the final weights cannot show.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tonic::Status;
use xdl_rpc::proto::PushRequest;
use xdl_rpc::{Answer, Call};

use crate::server::Server;

#[derive(Default)]
pub struct Witness {
    /// The most steps that a server has taken between a batch's last pull and its update.
    pub staleness: u64,
    /// The pulls in training that have not come with a push.
    pub separate_pulls: usize,
    /// The step of each server at its last pull of some ids in training.
    pulled_at: BTreeMap<(usize, Vec<Bytes>), u64>,
}

impl Witness {
    pub fn answer(&mut self, server: &Server, call: Call, now: Duration) -> Result<Answer, Status> {
        let index = server.place.index;
        let step_before = server.shard.step();
        let answer = server.answer(call.clone(), now)?;
        let step = server.shard.step();

        let pull = match call {
            Call::Pull(pull) => {
                self.separate_pulls += usize::from(pull.training && !pull.is_ahead);
                Some(pull)
            }
            Call::Push(PushRequest { ids, apply_now, next, .. }) => {
                if apply_now.is_some() && step > step_before {
                    let pulled_at = self.pulled_at[&(index, ids)];
                    self.staleness = self.staleness.max(step_before.saturating_sub(pulled_at));
                }
                next
            }
            _ => None,
        };
        if let Some(pull) = pull.filter(|pull| pull.training) {
            self.pulled_at.insert((index, pull.ids), step);
        }
        Ok(answer)
    }
}
