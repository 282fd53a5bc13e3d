//! Anything with Arrow's stream interface, as data for the engine.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatchReader;
use xdl_kernels::Isa;
use xdl_trainer::{cores, start_pool};

use crate::errors::{Error, raise};

#[pyclass(frozen, module = "xdl._native")]
pub struct Frame(Arc<xdl_data::Frame>);

/// Reads a stream to its end. Its producer takes the GIL if it needs it.
pub fn read_stream(
    py: Python,
    stream: PyRecordBatchReader,
) -> PyResult<(SchemaRef, Vec<RecordBatch>)> {
    let reader = stream.into_reader()?;
    let schema = reader.schema();
    let batches = py.detach(|| reader.collect::<Result<_, _>>());
    let batches = batches
        .map_err(|error| Error::new_err(format!("the frame's stream has failed: {error}")))?;
    Ok((schema, batches))
}

#[pymethods]
impl Frame {
    #[new]
    fn new(py: Python, name: &str, stream: PyRecordBatchReader) -> PyResult<Frame> {
        let (schema, batches) = read_stream(py, stream)?;
        py.detach(move || {
            let is_small = batches.iter().map(RecordBatch::num_rows).sum::<usize>() < 1 << 16;
            let pool =
                start_pool(if is_small { 1 } else { cores() }, Isa::best()).map_err(raise)?;
            xdl_data::Frame::new(&pool, name, &schema, &batches).map(Frame).map_err(raise)
        })
    }

    #[staticmethod]
    fn forget_edited(py: Python) {
        py.detach(xdl_data::Frame::forget_edited);
    }

    #[getter]
    fn path(&self) -> &str {
        &self.0.path
    }
}
