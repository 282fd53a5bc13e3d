//! Frames: Arrow rows in this process's memory, which are read wherever a Parquet file can be.
//!
//! `frame.rs` holds the rows, and gives them a path. `footer.rs` describes them as a file's footer
//! would, so that planning, shuffling and resuming need not tell the two apart. `digest.rs` hashes
//! what they hold, and `types.rs` says in which types they are read.

mod digest;
mod footer;
mod frame;
mod types;

pub use frame::Frame;
pub(crate) use frame::{is_frame, is_remote};
