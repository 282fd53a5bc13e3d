//! `train.mode = "sync"`: the servers keep a push until the coordinator commits its step.

use xdl_model_server::Push;

use super::traits::DenseSync;

pub(crate) struct Synchronous;

impl DenseSync for Synchronous {
    /// The commit names the step's batches and the scale of their average.
    fn after_step(&mut self, _: &mut Push) {}
}
