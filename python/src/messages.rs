//! The engine's log. Messages wait here for a Python thread, so that logging never needs the GIL.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

/// Past this, messages are dropped until some call takes the earlier ones.
const MOST_MESSAGES: usize = 10_000;

/// Each with whether it is a warning.
static MESSAGES: Mutex<Vec<(String, bool)>> = Mutex::new(Vec::new());

fn messages() -> MutexGuard<'static, Vec<(String, bool)>> {
    MESSAGES.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyfunction]
pub fn start_logging() {
    xdl_cli::start_logging(|message, is_warning| {
        let mut messages = messages();
        if messages.len() < MOST_MESSAGES {
            messages.push((message, is_warning));
        }
    });
}

#[pyfunction]
pub fn take_messages() -> Vec<(String, bool)> {
    std::mem::take(&mut messages())
}
