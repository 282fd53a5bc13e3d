//! Who trains on which batch, when a step is committed, and who is chief.
//!
//! The [`Coordinator`] takes events and returns decisions. It has no clock and does no I/O, and it
//! never calls anyone: workers ask it what to do next. Every event may be repeated, late or lost.
//!
//! ```text
//! restoring -> training <-> held -> ended
//! ```
//!
//! While the run is held the weights stand still, and the chief may evaluate and save them.

mod batches;
mod coordinator;
mod leases;
mod messages;
mod party;
mod rounds;
mod steps;
#[cfg(test)]
mod tests;

pub use batches::Batches;
pub use coordinator::Coordinator;
pub use messages::*;
pub use steps::step_weight;
