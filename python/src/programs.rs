//! The two programs, and their commands that prepare data.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use pyo3::prelude::*;
use xdl_cli::{Host, Prepared};

use crate::errors::{lower, raise};
use crate::progress::Progress;

/// Runs `xdl-train` or `xdl`, and returns its exit code.
#[pyfunction]
pub fn run_program(
    py: Python,
    is_train: bool,
    arguments: Vec<OsString>,
    launcher: Vec<OsString>,
) -> u8 {
    let host = Host { arguments, launcher, export_onnx };
    let run = if is_train { xdl_cli::run_xdl_train } else { xdl_cli::run_xdl };
    let code = py.detach(|| run(host));
    // An `ExitCode` does not tell its number.
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(1)
}

fn export_onnx(
    checkpoint: &Path,
    output: &Path,
    allows_code: bool,
) -> Result<String, xdl_cli::Error> {
    Python::attach(|py| {
        let export = || {
            let arguments = (checkpoint.as_os_str(), output.as_os_str(), allows_code);
            py.import("xdl._programs")?.call_method1("export_onnx", arguments)?.extract()
        };
        export().map_err(|error| lower(py, &error))
    })
}

/// Returns the model file's text, or the paths that were written.
#[pyfunction]
pub fn prepare(py: Python, words: Vec<String>, progress: &Progress) -> PyResult<Vec<OsString>> {
    match py.detach(|| xdl_cli::prepare(&words, &progress.callback())).map_err(raise)? {
        Prepared::ModelFile(text) => Ok(vec![text.into()]),
        Prepared::Files(paths) => Ok(paths.into_iter().map(Into::into).collect()),
    }
}
