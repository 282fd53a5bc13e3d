//! What the programs run inside: an executable of their own, or Python.

use std::ffi::OsString;
use std::path::Path;

use crate::error::Error;

/// Writes a checkpoint as ONNX, and returns what to tell the user.
pub type OnnxExporter =
    fn(checkpoint: &Path, output: &Path, allows_code: bool) -> Result<String, Error>;

pub struct Host {
    /// The command line as it was typed, with the program's name first.
    pub arguments: Vec<OsString>,
    /// The words that start this program again. Without them, that is this executable.
    pub launcher: Vec<OsString>,
    pub export_onnx: OnnxExporter,
}

impl Host {
    pub(crate) fn executable() -> Host {
        Host {
            arguments: std::env::args_os().collect(),
            launcher: Vec::new(),
            export_onnx: lack_python,
        }
    }
}

fn lack_python(_: &Path, _: &Path, _: bool) -> Result<String, Error> {
    let help = "run `pip install 'xdl-train[onnx]'`, and use the `xdl` that it installs";
    Err(Error::Usage(format!(
        "--format onnx needs PyTorch, and this program was built without Python\n  help: {help}"
    )))
}
