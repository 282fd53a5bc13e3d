//! A checkpoint's weights in memory, ready to score.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3_arrow::PyTable;
use serde_json::json;
use xdl_batch::id::PARTITIONS;
use xdl_inference::{Error, LoadOptions, LookupFiles, ServingTables};

use crate::checkpoint::{Checkpoint, pool};
use crate::errors::raise;
use crate::progress::Progress;

#[pyclass(frozen, module = "xdl._native")]
pub struct Predictor(Arc<xdl_inference::Predictor>);

impl Predictor {
    pub fn shared(&self) -> Arc<xdl_inference::Predictor> {
        self.0.clone()
    }
}

#[pymethods]
impl Predictor {
    /// `negatives_kept` is the share of the negatives that the data of `evaluate` holds.
    /// `lookups` has files in place of the checkpoint's side tables, and `items` in place of its items.
    #[new]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python,
        checkpoint: &Checkpoint,
        layer: Option<String>,
        negatives_kept: Option<f64>,
        lookups: BTreeMap<String, Vec<String>>,
        items: Vec<String>,
        allows_code: bool,
        threads: Option<usize>,
    ) -> PyResult<Predictor> {
        let pool = pool(threads)?;
        let load = || {
            let _reading = checkpoint.stored.mark_as_read();
            let tables = ServingTables::new(0..PARTITIONS);
            let lookups = lookups.into_iter().map(|(name, files)| LookupFiles { name, files });
            let options = LoadOptions { layer, allows_code, lookups: lookups.collect(), items };
            let stored = checkpoint.stored.clone();
            let mut predictor =
                xdl_inference::Predictor::new(&tables, stored, &options, &pool, pool.clone())?;
            if let Some(share) = negatives_kept {
                predictor.set_negatives_kept(share)?;
            }
            Ok::<_, Error>(Predictor(Arc::new(predictor)))
        };
        py.detach(load).map_err(raise)
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        data: Vec<String>,
        keep: Vec<String>,
        progress: &Progress,
    ) -> PyResult<Bound<'py, PyAny>> {
        let batches = py.detach(|| self.0.predict_in_memory(&data, &keep, &progress.callback()));
        let batches = batches.map_err(raise)?;
        let schema = batches[0].schema();
        PyTable::try_new(batches, schema)?.into_pyarrow(py)
    }

    /// Each task's metrics, as JSON.
    fn evaluate(&self, py: Python, data: Vec<String>, progress: &Progress) -> PyResult<String> {
        let evaluate = || {
            let predictions =
                self.0.evaluate(&xdl_data::list_files(&data)?, &progress.callback())?;
            Ok::<_, Error>(json!(predictions.metrics(&self.0.network.model.tasks)).to_string())
        };
        py.detach(evaluate).map_err(raise)
    }
}
