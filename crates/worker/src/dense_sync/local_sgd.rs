//! `train.mode = "local_sgd"`: each worker trains a replica, and the servers average the replicas
//! every `merge_every` steps (Stich, "Local SGD Converges Fast and Communicates Little", 2019).

use xdl_coordinator::{Directive, Member, Reply, Report};
use xdl_job::Error;
use xdl_model_server::Push;

use super::replica::Replica;
use super::traits::{DenseSync, squared_norm};

pub(crate) struct LocalSgd<'a> {
    replica: Replica<'a>,
}

impl<'a> LocalSgd<'a> {
    pub fn new(replica: Replica<'a>) -> LocalSgd<'a> {
        LocalSgd { replica }
    }
}

impl DenseSync for LocalSgd<'_> {
    fn pulls_weights(&self) -> bool {
        false
    }

    fn after_step(&mut self, push: &mut Push) {
        self.replica.take_gradient(push);
    }

    fn catch_up(&mut self, reply: &Reply, weights: &mut Vec<f32>) -> Result<(), Error> {
        let Some(state) = &reply.replica else { return Ok(()) };
        let is_rebased = self.replica.rebase(&reply.version, state)?;
        let is_updated = self.replica.apply_credited(reply, state);
        if is_rebased || is_updated {
            self.replica.copy_weights_to(weights);
        }
        Ok(())
    }

    /// A worker that the coordinator has just given up joins again with its next poll.
    fn may_train(&self, reply: &Reply) -> bool {
        reply.replica.is_some()
    }

    fn merge(&mut self, reply: &Reply) -> Result<Option<Report>, Error> {
        match reply.directive {
            Directive::Contribute { with_state } if reply.replica.is_some() => {
                self.replica.contribute(&reply.version, with_state).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn member(&self) -> Option<Member> {
        Some(self.replica.member(String::new()))
    }

    fn last_squared_norm(&self, _: &Push, trained: usize) -> f64 {
        squared_norm(&self.replica.gradient, trained)
    }
}
