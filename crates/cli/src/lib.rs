//! The programs `xdl` and `xdl-train`: flags in, text and an exit code out.
//!
//! Only this crate prints, exits or catches signals. The work itself is the other crates'.

mod children;
mod choices;
mod cluster_flags;
mod commands;
mod error;
mod flags;
mod logging;
mod meter;
mod programs;
mod progress;
mod secrets;
mod signals;
mod text;
mod warnings;

pub use programs::{main_xdl, main_xdl_train};
