//! A fast CPU trainer for recommender models with huge sparse embeddings.
//!
//! This package installs the programs `xdl-train` and `xdl`; the README and `docs/` describe them.

mod children;
mod commands;
mod flags;
mod logging;
mod progress;
mod roles;
mod signals;
mod text;

/// The programs' entry points. They are not part of the library's interface.
#[doc(hidden)]
pub use commands::{main_xdl, main_xdl_train};
