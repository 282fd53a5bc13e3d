//! A command's stream: batches from a program of the user's, in place of files.
//!
//! `program.rs` runs it, and `stream.rs` cuts its rows into batches.

mod process_group;
mod program;
mod stream;

pub use process_group::kill_readers;
pub use program::{StreamPosition, first_rows};
pub use stream::Stream;
