//! The few values that all roles of a run share: which weights are meant, which batch, and how far
//! the run has come. This crate has no dependency and does no I/O.

mod batches;
mod epoch;
mod lag;
mod mandate;
mod progress;
mod version;

pub use batches::Batches;
pub use epoch::{EpochShape, Position, stream_of_batch, stream_of_rank, streams_among};
pub use lag::Lag;
pub use mandate::{Mandate, step_weight};
pub use progress::{Ending, Progress};
pub use version::{Commit, Merge, MergeWeight, TowerUpdate, Version};
