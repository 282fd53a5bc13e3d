//! A `Replica` of `xdl/_torch/replica.py`, as dense weights that stay on their device.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;
use serde_json::json;
use xdl_backend::{ConnectError, DeviceWeights, GradientShare};
use xdl_executor::Error;
use xdl_optim::Update;

use super::calls::in_python;

pub struct TorchWeights(pub Py<PyAny>);

impl DeviceWeights for TorchWeights {
    fn load(&mut self, state: Vec<f32>, ages: Vec<i64>) -> Result<(), Error> {
        in_python(|py| {
            self.0
                .call_method1(py, "load", (state.into_pyarray(py), ages.into_pyarray(py)))
                .map(drop)
        })
    }

    fn state(&self) -> Result<Vec<f32>, Error> {
        in_python(|py| {
            let state: PyReadonlyArray1<f32> = self.0.bind(py).call_method0("state")?.extract()?;
            Ok(state.as_slice()?.into())
        })
    }

    fn connect(&mut self, rendezvous: xdl_backend::Rendezvous) -> Result<(), ConnectError> {
        let arguments = (Rendezvous(rendezvous),);
        let refusal = in_python(|py| self.0.call_method1(py, "connect", arguments)?.extract(py));
        match refusal.map_err(ConnectError::Lost)? {
            Some(cause) => Err(ConnectError::Refused(cause)),
            None => Ok(()),
        }
    }

    fn disconnect(&mut self) {
        // A group that cannot be closed has failed already.
        let _ = in_python(|py| self.0.call_method0(py, "disconnect").map(drop));
    }

    fn all_reduce(
        &mut self,
        GradientShare { samples, statistics_weight }: GradientShare,
    ) -> Result<(), Error> {
        in_python(|py| {
            self.0.call_method1(py, "all_reduce", (samples, statistics_weight)).map(drop)
        })
    }

    fn squared_norm(&self) -> Result<f64, Error> {
        in_python(|py| self.0.call_method0(py, "squared_norm")?.extract(py))
    }

    fn last_squared_norm(&self) -> f64 {
        in_python(|py| self.0.call_method0(py, "last_squared_norm")?.extract(py))
            .unwrap_or(f64::NAN)
    }

    fn update(&mut self, updates: &[Update], average_rate: f32) -> Result<(), Error> {
        let updates = json!(updates).to_string();
        in_python(|py| self.0.call_method1(py, "update", (updates, average_rate)).map(drop))
    }
}

#[pyclass(frozen, module = "xdl._native")]
pub struct Rendezvous(xdl_backend::Rendezvous);

fn raise(cause: impl ToString) -> PyErr {
    crate::errors::Error::new_err(cause.to_string())
}

#[pymethods]
impl Rendezvous {
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank
    }

    #[getter]
    fn workers(&self) -> usize {
        self.0.workers
    }

    #[getter]
    fn host(&self) -> String {
        self.0.host.to_string()
    }

    #[getter]
    fn timeout_seconds(&self) -> f64 {
        self.0.timeout.as_secs_f64()
    }

    fn set(&self, py: Python, key: &str, value: &str) -> PyResult<()> {
        py.detach(|| self.0.set(key, value).map_err(raise))
    }

    fn get(&self, py: Python, key: &str) -> PyResult<String> {
        py.detach(|| self.0.get(key).map_err(raise))
    }

    fn is_outdated(&self, py: Python) -> PyResult<bool> {
        py.detach(|| self.0.is_outdated().map_err(raise))
    }

    fn clear(&self, py: Python) -> PyResult<()> {
        py.detach(|| self.0.clear().map_err(raise))
    }
}
