//! The live files of a Delta table, from its log.
//!
//! `delta_kernel` replays the log, through the engine in [`engine`]. This crate reads no data file:
//! it says which files and rows are live, and what their columns are called.

mod commit;
mod engine;
mod entry;
mod error;
mod file_names;
mod history;
mod location;
mod log;
mod partition;
mod rename;
mod schema;
mod table;
#[cfg(test)]
mod tests;
mod widen;

pub use entry::Entry;
pub use error::Error;
pub use history::{first_commits, version_before_compactions};
pub use log::{Added, Changes, changes_since, read_log};
pub use table::Table;
