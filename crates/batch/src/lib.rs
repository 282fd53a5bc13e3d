//! A batch of samples in segmented form with each task's targets, the rule that turns a value into
//! an id, and each table's distinct ids.
//!
//! The hashes and roundings here are stored in checkpoints. They must never change.

mod batch;
mod column;
pub mod id;
mod items;
mod precision;
mod random;
mod request;
mod targets;
mod unique;

pub use batch::Batch;
pub use column::{Dense, Sparse};
pub use items::{ItemBags, ItemInputs};
pub use precision::Precision;
pub use random::Random;
pub use request::{Request, Shared};
pub use targets::{Candidates, GroundTruth, TaskTargets};
pub use unique::{Deduplicator, Distinct, Unique};
