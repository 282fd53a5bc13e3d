//! The programs `xdl` and `xdl-train`: flags in, text and an exit code out.
//!
//! Only this crate prints, exits or catches signals. The work itself is the other crates'. The Python
//! package runs the same programs, and words its progress and its errors through the names below.

mod children;
mod choices;
mod cluster_flags;
mod commands;
mod embedded;
mod error;
mod flags;
mod host;
mod logging;
mod meter;
mod programs;
mod progress;
mod secrets;
mod shared_flags;
mod signals;
mod text;
mod warnings;

pub use commands::train::result_lines;
pub use embedded::{Prepared, prepare};
pub use error::Error;
pub use host::Host;
pub use logging::start_with_sink as start_logging;
pub use programs::{main_xdl, main_xdl_train, run_xdl, run_xdl_train};
pub use progress::{Bar, ProgressHook};
