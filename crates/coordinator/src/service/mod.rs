//! The state machine's host: a lock around it, and the run's folder beside it.

mod claims;
mod effects;
mod hold_log;
mod host;

pub use claims::{begin_job, claim_hash, unique_number};
pub use host::CoordinatorService;
