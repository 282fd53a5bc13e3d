//! How far a call has come. The engine writes it, and the calling thread shows it.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use xdl_cli::Bar;

/// What is done, what there is to do if that is known, and a line of text.
type Reading = (u64, Option<u64>, String);

#[pyclass(frozen, module = "xdl._native")]
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Option<Reading>>>);

#[pymethods]
impl Progress {
    #[new]
    fn new() -> Progress {
        Progress::default()
    }

    fn read(&self) -> Option<Reading> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Progress {
    fn write(&self, reading: Option<Reading>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = reading;
    }

    pub fn callback(&self) -> impl Fn(u64, u64) + Sync {
        |done, all| self.write(Some((done, Some(all), String::new())))
    }
}

impl Bar for Progress {
    fn show(&mut self, step: u64, total_steps: u64, line: String) {
        self.write(Some((step, (total_steps != u64::MAX).then_some(total_steps), line)));
    }

    fn clear(&mut self) {
        self.write(None);
    }
}
