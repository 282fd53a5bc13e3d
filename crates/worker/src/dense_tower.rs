//! A worker's dense tower: from a batch and its embedding rows to losses and gradients.

use xdl_backend::Backend;
use xdl_coordinator::{Report, Trained};
use xdl_data::PreparedBatch;
use xdl_executor::{Error, Gradients, Inputs};
use xdl_gate::BatchSums;
use xdl_inference::Predictions;
use xdl_job::Job;
use xdl_kernels::Pool;

/// What is computed for a training batch.
pub(crate) trait TrainingPass {
    /// `dropout_seed` picks the units that are dropped.
    fn run(
        &self,
        backend: &mut dyn Backend,
        pool: &Pool,
        inputs: Inputs,
        dropout_seed: u64,
        gradients: &mut Gradients,
    ) -> Result<Computed, Error>;
}

/// What a pass gives besides the gradients.
pub(crate) struct Computed {
    pub losses: Vec<f64>,
    pub predictions: Option<Predictions>,
    pub gate_sums: Option<BatchSums>,
}

impl Computed {
    pub fn report(self, number: u64, prepared: &PreparedBatch) -> Report {
        let trained = Trained {
            batch: number,
            samples: prepared.batch.rows as u64,
            losses: self.losses,
            null_labels: prepared.batch.null_labels(),
            ends_stream: prepared.ends_stream,
            gate_sums: self.gate_sums,
            skipped_rows: prepared.skipped_rows,
            is_blank: prepared.is_blank,
        };
        Report::Trained(trained, self.predictions)
    }
}

/// One forward and one backward pass.
pub(crate) struct ForwardBackward;

impl TrainingPass for ForwardBackward {
    fn run(
        &self,
        backend: &mut dyn Backend,
        pool: &Pool,
        inputs: Inputs,
        dropout_seed: u64,
        gradients: &mut Gradients,
    ) -> Result<Computed, Error> {
        let losses = backend.gradients(pool, inputs, dropout_seed, gradients)?;
        Ok(Computed { losses, predictions: None, gate_sums: None })
    }
}

pub(crate) struct DenseTower<'a> {
    backend: Box<dyn Backend>,
    pool: &'a Pool,
    pass: Box<dyn TrainingPass>,
    /// After a warm start, dropout goes on as if the earlier run had come to this run's batches.
    first_dropout_seed: u64,
}

impl<'a> DenseTower<'a> {
    pub fn new(
        job: &Job,
        pool: &'a Pool,
        backend: Box<dyn Backend>,
        pass: Box<dyn TrainingPass>,
    ) -> DenseTower<'a> {
        let first_dropout_seed = job.origin.as_ref().map_or(0, |origin| origin.next_batch);
        DenseTower { backend, pool, pass, first_dropout_seed }
    }

    pub fn weights(&self) -> &[f32] {
        self.backend.weights()
    }

    pub fn weights_mut(&mut self) -> &mut Vec<f32> {
        self.backend.weights_mut()
    }

    /// Fills `gradients` with those of the mean loss of batch `number`.
    pub fn gradients(
        &mut self,
        number: u64,
        prepared: &PreparedBatch,
        rows: &[Vec<f32>],
        gradients: &mut Gradients,
    ) -> Result<Computed, Error> {
        let PreparedBatch { batch, shared, unique, .. } = prepared;
        let inputs = Inputs { batch, unique, rows, shared: shared.as_ref() };
        let dropout_seed = self.first_dropout_seed.wrapping_add(number);
        self.pass.run(&mut *self.backend, self.pool, inputs, dropout_seed, gradients)
    }
}
