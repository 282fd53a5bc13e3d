//! `xdl._native`: the engine, as the Python package calls it.
//!
//! Every call that may take long releases the GIL, and takes it again only to run a hook or PyTorch.
//! Values with structure cross as JSON, rows as Arrow, and tensors as NumPy arrays.
//! `xdl/_native.pyi` has the signatures.

mod checkpoint;
mod errors;
mod frame;
mod hook;
mod messages;
mod predictor;
mod programs;
mod progress;
mod recommender;
mod signature;
mod torch;
mod training;

use pyo3::prelude::*;

// Keeps freed memory, which the system's allocator would hand back and fault in again each step.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        checkpoint::Checkpoint,
        frame::Frame,
        messages::{start_logging, take_messages},
        predictor::Predictor,
        programs::{prepare, run_program},
        progress::Progress,
        recommender::{Recommender, Wishes},
        signature::{Signature, column_ids},
        torch::Rendezvous,
        training::Training,
    };

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        xdl_backend::install_torch(&crate::torch::PythonTorch);
        xdl_kafka::install();
        module.add("MOST_ITEMS", xdl_inference::MOST_ITEMS)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
