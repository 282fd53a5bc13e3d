//! A push that travels while the next batch is computed, and brings the weights for the one after.

use std::sync::Arc;

use xdl_batch::Unique;
use xdl_coordinator::HeadStart;
use xdl_job::Error;
use xdl_model_server::{Pull, PullPurpose, Push, Store};
use xdl_protocol::Version;

/// A push that is still to be sent, and the batch that it pulls for.
pub(crate) struct DeferredPush {
    pub version: Version,
    pub push: Arc<Push>,
    pub pulled_batch: u64,
    pub pulled_ids: Arc<Unique>,
}

/// A second set of weights, which fills while the step computes with its own.
#[derive(Default)]
pub(crate) struct Prefetch {
    pub deferred: Option<DeferredPush>,
    /// Which weights these are, if they have come.
    pub start: Option<HeadStart>,
    pub rows: Vec<Vec<f32>>,
    pub dense: Vec<f32>,
}

impl Prefetch {
    /// Sends the deferred push, if there is one.
    pub fn exchange(&mut self, store: &dyn Store) -> Result<(), Error> {
        let Some(deferred) = self.deferred.take() else { return Ok(()) };
        let DeferredPush { version, push, pulled_batch, pulled_ids } = deferred;
        let pull = Pull {
            ids: &pulled_ids.tables,
            purpose: PullPurpose::Training,
            rows: &mut self.rows,
            dense: Some(&mut self.dense),
        };
        if let Some(step) = store.push_and_pull(&version, push, pull)? {
            self.start =
                Some(HeadStart { batch: pulled_batch, generation: version.generation, step });
        }
        Ok(())
    }
}
