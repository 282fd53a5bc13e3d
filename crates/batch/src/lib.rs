//! A batch of samples in segmented form, the rule that turns a value into an id, and each table's
//! distinct ids.
//!
//! The hashes and roundings here are stored in checkpoints. They must never change.

mod batch;
pub mod id;
mod precision;
mod random;
mod request;
mod unique;

pub use batch::{Batch, Dense, Sparse};
pub use precision::Precision;
pub use random::Random;
pub use request::{Request, Shared};
pub use unique::{Deduplicator, Distinct, Unique};
