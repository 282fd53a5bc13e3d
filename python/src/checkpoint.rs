//! One checkpoint. Nothing here imports the code that it names.

use std::path::PathBuf;
use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use serde_json::json;
use xdl_checkpoint::Folder;
use xdl_inference::{Error, Network};
use xdl_kernels::{Isa, Pool};
use xdl_trainer::{cores, start_pool};
use xdl_weights::DenseWeights;

use crate::errors::{UsageError, raise};
use crate::torch::describe;

#[pyclass(frozen, module = "xdl._native")]
pub struct Checkpoint {
    pub stored: xdl_checkpoint::Checkpoint,
    /// The folder that was named, which may be the run's.
    named: PathBuf,
    network: Network,
}

pub fn pool(threads: Option<usize>) -> PyResult<Arc<Pool>> {
    start_pool(threads.unwrap_or_else(cores), Isa::best()).map_err(raise)
}

type Array<'py, T> = Bound<'py, PyArray1<T>>;

#[pymethods]
impl Checkpoint {
    /// The checkpoint that `path` stands for now.
    #[new]
    fn new(py: Python, path: PathBuf) -> PyResult<Checkpoint> {
        let open = |stored| {
            let network = Network::for_scoring(&stored, None)?;
            Ok(Checkpoint { stored, named: path.clone(), network })
        };
        py.detach(|| xdl_checkpoint::Checkpoint::load(&path, open, Error::is_damage)).map_err(raise)
    }

    #[getter]
    fn path(&self) -> String {
        self.stored.folder.to_string()
    }

    #[getter]
    fn step(&self) -> u64 {
        self.stored.manifest.step
    }

    /// The model file that it was trained with, with every default filled in.
    #[getter]
    fn model(&self) -> &str {
        &self.stored.manifest.model
    }

    /// A text file of the folder that was named, if that has it.
    fn read(&self, py: Python, name: &str) -> PyResult<Option<String>> {
        let bytes = py.detach(|| Folder::open(&self.named)?.read(name)).map_err(raise)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// A table's ids, its rows one after another, and their width.
    fn table<'py>(
        &self,
        py: Python<'py>,
        name: &str,
    ) -> PyResult<(Array<'py, i64>, Array<'py, f32>, usize)> {
        let place = self.network.find_table(name).map_err(raise)?;
        let pool = pool(None)?;
        let table =
            py.detach(|| self.network.stored_table(&pool, &self.stored, place)).map_err(raise)?;
        Ok((table.ids.into_pyarray(py), table.rows.values.into_pyarray(py), table.rows.width))
    }

    /// The flat vector that scores.
    fn dense_weights<'py>(&self, py: Python<'py>) -> PyResult<Array<'py, f32>> {
        let layout = self.network.graph.layout.clone();
        let weights = py.detach(|| DenseWeights::stored(layout, &self.stored));
        Ok(weights.map_err(|error| raise(Error::from(error)))?.into_pyarray(py))
    }

    /// What the lowering needs in order to score with it, as JSON.
    fn describe(&self, allows_code: bool) -> PyResult<String> {
        let Network { model, graph, calibration, .. } = &self.network;
        xdl_backend::check_may_score(model, allows_code).map_err(UsageError::new_err)?;
        let manifest = &self.stored.manifest;
        let mut description = describe(model, graph);
        description["calibration"] = json!(calibration);
        description["columns"] = json!({ "model": manifest.model, "types": manifest.inputs, "spellings": manifest.spellings });
        Ok(description.to_string())
    }

    /// Writes its weights alone into an empty folder.
    fn export(&self, py: Python, output: PathBuf) -> PyResult<()> {
        let pool = pool(None)?;
        let path = self.stored.folder.path("");
        let export =
            || xdl_inference::export(&path, &output, xdl_batch::Precision::F32, &[], &[], &pool);
        py.detach(export).map(drop).map_err(raise)
    }
}
