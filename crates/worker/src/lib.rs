//! The training session, its hooks, and the host of the coordinator.
//!
//! There is one worker loop, [`Session`]. It talks to a `Store` and to a [`Coordination`], and does
//! not know whether they are in its own process. The [`Conductor`] gives the pure coordinator a
//! clock and the run's folder: it alone claims generations, publishes and prunes.

mod ako;
mod batches;
mod check;
mod chief;
mod claims;
mod closing;
mod conductor;
mod follow;
mod generation;
mod hook;
mod hooks;
mod importance;
mod job;
mod local;
mod origin;
mod outage;
mod protocol;
mod publish;
mod readings;
mod records;
mod replica;
mod resume;
mod running;
mod session;
mod split;
mod stats;
mod stored_job;
mod summary;
mod watch;

pub use ako::{Changes, Inbox};
pub use check::{Check, check};
pub use chief::Chief;
pub use claims::{begin_job, claim_hash, unique_number};
pub use closing::close;
pub use conductor::Conductor;
pub use follow::wait_for_files;
pub use hook::{Hook, Requests, Start};
pub use hooks::check_hook_names;
pub use importance::store_importance;
pub use job::{Job, check_cpu};
pub use local::LocalRun;
pub use origin::describe_origin;
pub use protocol::{Briefing, Coordination, Failure, Poll, Reply, Report, Review};
pub use resume::{Opened, first_difference, new_run_folder, refuse_inside_data, stored_ending};
pub use session::Session;
pub use stats::{Stage, Stats};
pub use stored_job::verify_plans;
pub use summary::{Summary, stored_summary};
pub use xdl_coordinator::{Ending, Readings, StepRecord};
pub use xdl_inference::Error;
