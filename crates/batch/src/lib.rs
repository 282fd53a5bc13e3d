//! A batch of samples in segmented form, the rule that turns a value into an id, and each table's
//! distinct ids.
//!
//! The hashes here are stored in checkpoints and decide where rows live. They must never change.

mod batch;
pub mod id;
mod random;
mod unique;

pub use batch::{Batch, Dense, Sparse};
pub use random::Random;
pub use unique::{Deduplicator, Distinct, Unique};
