//! The inputs of a model that is exported to ONNX, and their values for some rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use numpy::IntoPyArray;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatchReader;
use serde_json::{Value, json};
use xdl_batch::Sparse;
use xdl_data::{Encoder, Purpose, Tensor};
use xdl_inference::Network;
use xdl_spec::{Model, Spellings};

use crate::errors::{Error, UsageError, raise};
use crate::frame::read_stream;

#[pyclass(frozen, module = "xdl._native")]
pub struct Signature {
    encoder: Arc<Encoder>,
    signature: xdl_data::Signature,
}

#[pymethods]
impl Signature {
    /// `columns` is the JSON that `Checkpoint.describe` has under that name.
    #[new]
    fn new(columns: &str) -> PyResult<Signature> {
        let damaged =
            |error| Error::new_err(format!("the model's metadata does not read: {error}"));
        let mut columns: Value = serde_json::from_str(columns).map_err(damaged)?;
        let mut take = |key: &str| columns.get_mut(key).map(Value::take).unwrap_or_default();
        let text: String = serde_json::from_value(take("model")).map_err(damaged)?;
        let types: BTreeMap<_, _> = serde_json::from_value(take("types")).map_err(damaged)?;
        let spellings: Spellings = serde_json::from_value(take("spellings")).map_err(damaged)?;

        let mut model = Model::parse_stored(&text, "model.toml".as_ref()).map_err(raise)?;
        model.set_spellings(&spellings);
        let encoder = Network::compile(model).map_err(raise)?.encoder(Purpose::Score);
        Ok(Signature { signature: encoder.signature(&types), encoder })
    }

    fn describe(&self) -> String {
        json!(self.signature).to_string()
    }

    /// For each input: its numbers, or its ids with their weights and segments.
    fn encode(&self, py: Python, stream: PyRecordBatchReader) -> PyResult<Vec<Py<PyAny>>> {
        let rows = read_rows(py, stream)?;
        let tensors = py.detach(|| self.encoder.tensors(&self.signature, &rows));
        let tensors = tensors.map_err(|error| UsageError::new_err(error.0))?;
        let to_python = |tensor| match tensor {
            Tensor::Ids(ids) => ids_to_python(py, ids),
            Tensor::Numbers(numbers) => numbers.into_pyarray(py).into_py_any(py),
        };
        tensors.into_iter().map(to_python).collect()
    }
}

/// The ids of the first column's values, with their weights and segments.
#[pyfunction]
pub fn column_ids(py: Python, stream: PyRecordBatchReader) -> PyResult<Py<PyAny>> {
    let rows = read_rows(py, stream)?;
    let ids = py.detach(|| xdl_data::column_ids(&rows));
    ids_to_python(py, ids.map_err(|error| UsageError::new_err(error.0))?)
}

fn read_rows(py: Python, stream: PyRecordBatchReader) -> PyResult<RecordBatch> {
    let (schema, batches) = read_stream(py, stream)?;
    let rows = arrow_select::concat::concat_batches(&schema, &batches);
    rows.map_err(|error| Error::new_err(format!("{error}\n  help: give fewer rows at a time")))
}

fn ids_to_python(py: Python, Sparse { ids, values, segments }: Sparse) -> PyResult<Py<PyAny>> {
    (ids.into_pyarray(py), values.into_pyarray(py), segments.into_pyarray(py)).into_py_any(py)
}
