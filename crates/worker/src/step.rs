//! The stages of one training step. `pipeline.rs` runs them.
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

use std::rc::Rc;
use std::sync::Arc;

use xdl_coordinator::Report;
use xdl_data::PreparedBatch;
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
}

impl Step<'_> {
    /// Waits a moment for the rows of batch `number`, and returns whether it can be read.
    pub fn wait_for(&mut self, version: &Version, number: u64) -> bool {
        self.stats.time(Stage::Read, || self.batches.wait_for(version.generation, number))
    }

    /// `None` if the source does not have batch `number`. `upcoming` batches are prepared ahead.
    pub fn read(
        &mut self,
        version: &Version,
        number: u64,
        upcoming: &[u64],
    ) -> Result<Option<Rc<PreparedBatch>>, Error> {
        self.stats.time(Stage::Read, || self.batches.read(version.generation, number, upcoming))
    }

    /// Gets the weights of `version` for the batch.
    pub fn pull(&mut self, version: &Version, batch: &PreparedBatch) -> Result<(), Error> {
        let Step { store, stats, .. } = *self;
        let pull = self.pull_for(batch);
        Ok(stats.time(Stage::Pull, || store.pull(version, pull))?)
    }

    /// Fills `push` with the gradient of batch `number`, from the weights that were pulled last.
    pub fn compute(
        &mut self,
        number: u64,
        batch: &PreparedBatch,
        push: &mut Arc<Push>,
    ) -> Result<Report, Error> {
        let Step { tower, dense_sync, push_builder, stats, rows, .. } = self;
        let next_push = Arc::make_mut(push);
        let gradients = &mut next_push.gradients;
        let computed =
            stats.time(Stage::Compute, || tower.gradients(number, batch, rows, gradients))?;
        push_builder.complete(next_push, number, batch, tower.weights());
        dense_sync.after_step(next_push);
        Ok(computed.report(number, batch))
    }

    pub fn push(&self, version: &Version, push: &Arc<Push>) -> Result<(), Error> {
        Ok(self.stats.time(Stage::Push, || self.store.push(version, push.clone()))?)
    }

    /// Pushes, and pulls for the `next` batch. Returns the step of its weights, if they have come.
    pub fn push_and_pull(
        &mut self,
        version: &Version,
        push: &Arc<Push>,
        next: &PreparedBatch,
    ) -> Result<Option<u64>, Error> {
        let Step { store, stats, .. } = *self;
        let pull = self.pull_for(next);
        Ok(stats.time(Stage::Push, || store.push_and_pull(version, push.clone(), pull))?)
    }

    /// Takes these weights in place of those that were pulled last.
    pub fn swap_weights(&mut self, rows: &mut Vec<Vec<f32>>, dense: &mut Vec<f32>) {
        std::mem::swap(&mut self.rows, rows);
        std::mem::swap(self.tower.weights_mut(), dense);
    }

    pub fn pulls_dense_weights(&self) -> bool {
        self.dense_sync.pulls_weights()
    }

    fn pull_for<'p>(&'p mut self, batch: &'p PreparedBatch) -> Pull<'p> {
        let dense = self.pulls_dense_weights().then(|| self.tower.weights_mut());
        Pull {
            ids: &batch.unique.tables,
            purpose: PullPurpose::Training,
            rows: &mut self.rows,
            dense,
        }
    }
}
