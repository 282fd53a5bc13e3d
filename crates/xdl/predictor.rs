//! Scoring in the caller's process.

use std::fmt;
use std::path::Path;

use arrow_array::RecordBatch;
use xdl_kernels::Isa;
use xdl_trainer::{cores, start_pool};

use crate::error::Error;

/// A checkpoint's weights, ready to score. Any number of threads may use one at once.
pub struct Predictor(xdl_inference::Predictor);

impl Predictor {
    /// Loads a run's folder, one checkpoint's or an export, to score on all cores.
    pub fn load(checkpoint: impl AsRef<Path>) -> Result<Predictor, Error> {
        Predictor::load_with_threads(checkpoint, cores())
    }

    /// Each call then uses its own thread, and up to `threads - 1` that all calls share.
    pub fn load_with_threads(
        checkpoint: impl AsRef<Path>,
        threads: usize,
    ) -> Result<Predictor, Error> {
        let pool = start_pool(threads, Isa::best()).map_err(Error::new)?;
        let loaded = xdl_inference::Predictor::load(checkpoint.as_ref(), &Default::default(), pool);
        let predictor = loaded.map_err(Error::new)?;
        predictor.encoder().load_side_tables().map_err(Error::new)?;
        Ok(Predictor(predictor))
    }

    /// The checkpoint's step, which `xdl serve` calls the model's version.
    pub fn step(&self) -> u64 {
        self.0.checkpoint.manifest.step
    }

    /// Scores rows that have the raw columns that training read. The result is what `xdl predict`
    /// writes: one row for each, with a column named after each task.
    pub fn predict(&self, rows: &RecordBatch) -> Result<RecordBatch, Error> {
        self.0.score_arrow(rows, None).map_err(Error::new)
    }

    /// Like [`Predictor::predict`], with the columns that hold for all `candidates` in the one row
    /// of `shared`. Whatever depends only on those is computed once.
    pub fn rank(
        &self,
        shared: &RecordBatch,
        candidates: &RecordBatch,
    ) -> Result<RecordBatch, Error> {
        self.0.score_arrow(candidates, Some(shared)).map_err(Error::new)
    }
}

impl fmt::Debug for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Predictor({})", self.0.checkpoint.folder)
    }
}
