//! A fast CPU trainer for recommender models with huge sparse embeddings.
//!
//! This package installs the programs `xdl-train` and `xdl`, which the README and `docs/` describe.
//! As a library it scores Arrow rows with a [`Predictor`], and trains with a [`Trainer`], to which
//! you can add a [`Hook`] of your own.
//!
//! ```
//! fn print_scores(candidates: &xdl::arrow_array::RecordBatch) -> Result<(), xdl::Error> {
//!     let predictor = xdl::Predictor::load("runs/din")?;
//!     println!("{:?}", predictor.predict(candidates)?["click"]);
//!     Ok(())
//! }
//! ```
//!
//! The library prints nothing and catches no signal. It logs through `tracing`.

mod children;
mod commands;
mod facade;
mod flags;
mod logging;
mod meter;
mod progress;
mod roles;
mod signals;
mod text;

/// The release of Arrow that [`Predictor`] takes and gives.
pub use arrow_array;
/// The programs' entry points. They are not part of the library's interface.
#[doc(hidden)]
pub use commands::{main_xdl, main_xdl_train};
pub use facade::{Error, Predictor, Trainer};
/// What a hook's state is kept as.
pub use serde_json;
pub use xdl_checkpoint::{FeatureStats, Metrics, Origin, TableSize, TowerCounts};
pub use xdl_worker::{Ending, Hook, Readings, Requests, Start, StepRecord, Summary};

/// Those that this process may use.
fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn pool(
    threads: usize,
    isa: xdl_kernels::Isa,
) -> Result<std::sync::Arc<xdl_kernels::Pool>, xdl_worker::Error> {
    xdl_kernels::Pool::new(threads, isa).map(Into::into).map_err(|error| {
        xdl_worker::Error::Other(format!(
            "cannot start {threads} threads: {error}\n  help: lower --threads"
        ))
    })
}
