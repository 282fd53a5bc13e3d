//! The engine's errors as the package's exceptions, in the command line's words.

use pyo3::prelude::*;

pyo3::import_exception!(xdl.errors, Error);
pyo3::import_exception!(xdl.errors, UsageError);

/// What makes the programs exit with 2 is a `UsageError`.
pub fn raise(error: impl Into<xdl_cli::Error>) -> PyErr {
    match error.into() {
        xdl_cli::Error::Usage(message) => UsageError::new_err(message),
        xdl_cli::Error::Failed(message) => Error::new_err(message),
    }
}

/// The other way round. An exception that is not the package's own keeps its type's name.
pub fn lower(py: Python, error: &PyErr) -> xdl_cli::Error {
    let message = error.value(py).to_string();
    if error.is_instance_of::<UsageError>(py) {
        xdl_cli::Error::Usage(message)
    } else if error.is_instance_of::<Error>(py) {
        xdl_cli::Error::Failed(message)
    } else {
        xdl_cli::Error::Failed(error.to_string())
    }
}
