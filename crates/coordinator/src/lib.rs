//! The coordinator: who trains on which batch, when a step is committed, who is chief, and which
//! checkpoints are published. It never calls anyone: workers poll it for what to do next.
//!
//! ```text
//! worker --Poll--> CoordinatorService --event--> StateMachine --> Scheduler
//!        <-Reply--   |      ^                        |            leases, steps, barriers
//!                    |      +---------Effect---------+
//!                    +--> the run's folder, outside the lock --Outcome--> StateMachine
//! ```
//!
//! - `scheduler/` and `machine/` have no clock and do no I/O. Every event may be repeated, late or lost.
//! - `service/` carries their effects out. It alone claims generations, publishes and prunes.

mod config;
mod machine;
mod messages;
mod scheduler;
mod service;

pub use config::{CommitRule, Config, ReplicaRule};
pub use machine::{Status, initial_progress};
pub use messages::{
    ChiefState, CoordinatorClient, Directive, HeadStart, HookOutcome, Lookahead, Member, Peer,
    PendingSave, Poll, Readings, ReplicaState, Reply, Report, StepRecord, Ticket, Trained,
    WorkerFailure,
};
pub use scheduler::{Revision, Staleness};
pub use service::{CoordinatorService, begin_job, claim_hash, unique_number};
