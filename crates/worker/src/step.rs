//! One training step.
//!
//! ```text
//! batch -> distinct ids -> PULL -> dense tower forward, backward -> one gradient for each id -> PUSH
//! ```
//!
//! A mode whose dense weights are the worker's own has brought them up to date before the step, in
//! `DenseSync::catch_up`.
//!
//! No row changes here. A model server updates a row when the step that the push belongs to is
//! committed: see `Parameters::update` in the `model-server` crate.

use std::sync::Arc;

use xdl_coordinator::Report;
use xdl_job::Error;
use xdl_model_server::{Pull, PullPurpose, Push, Store};
use xdl_protocol::Version;

use crate::batches::WorkerBatches;
use crate::dense_sync::DenseSync;
use crate::dense_tower::DenseTower;
use crate::push::PushBuilder;
use crate::stats::{Stage, Stats};

pub(crate) struct Step<'a> {
    pub batches: WorkerBatches,
    pub store: &'a dyn Store,
    pub tower: DenseTower<'a>,
    pub dense_sync: Box<dyn DenseSync + 'a>,
    pub push_builder: PushBuilder<'a>,
    pub stats: &'a Stats,
    /// For each table, the rows of the batch's distinct ids.
    pub rows: Vec<Vec<f32>>,
    /// The last batch's gradient. The store lets go of it at the next pull, and then its memory is used again.
    pub push: Arc<Push>,
}

impl Step<'_> {
    /// Trains on batch `number` with the weights of `version`. `upcoming` batches are prepared ahead.
    pub fn run(
        &mut self,
        version: &Version,
        number: u64,
        upcoming: &[u64],
    ) -> Result<Report, Error> {
        let Step { batches, store, tower, dense_sync, push_builder, stats, rows, push } = self;

        let batch =
            stats.time(Stage::Read, || batches.read(version.generation, number, upcoming))?;
        let Some(batch) = batch else { return Ok(Report::StreamEnded(number)) };

        let dense = dense_sync.before_step(tower.weights_mut());
        let pull = Pull { ids: &batch.unique.tables, purpose: PullPurpose::Training, rows, dense };
        stats.time(Stage::Pull, || store.pull(version, pull))?;

        let next_push = Arc::make_mut(push);
        let gradients = &mut next_push.gradients;
        let computed =
            stats.time(Stage::Compute, || tower.gradients(number, batch, rows, gradients))?;
        push_builder.complete(next_push, number, batch, tower.weights());
        dense_sync.after_step(next_push);

        stats.time(Stage::Push, || store.push(version, push.clone()))?;
        stats.count(batch);
        Ok(computed.report(number, batch))
    }
}
