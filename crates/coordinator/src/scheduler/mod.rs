//! One generation's schedule: leases on batches, commits, barriers and the chief's role.
//!
//! ```text
//! restoring -> training <-> barrier -> ended
//! ```
//!
//! At a barrier the weights stand still, and the chief may evaluate and save them.

mod all_reduce_group;
mod directives;
mod election;
mod leases;
mod lookahead;
mod phases;
mod quiet_streams;
mod replica_group;
mod reports;
mod scoring;
mod steps;
mod streams;
#[cfg(test)]
mod tests;
mod tickets;
mod tower_updates;

pub(crate) use phases::Scheduler;
pub use phases::{Revision, Staleness};
