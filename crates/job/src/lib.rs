//! What all roles of a training run agree on: the job, and the run's folder.
//!
//! A [`Job`] is a model file checked against its data. Where its rows come from is a [`Source`].
//! [`open_run`] is the one way to start or resume a run: it gives a [`LockedRun`], which this process
//! alone may write to, or the [`Summary`] of a run that has finished.

mod catalogue;
mod changes;
mod checkpoints;
mod closing;
mod error;
mod gating;
mod job;
mod locked_run;
mod open;
mod origin;
mod outage;
mod planning;
mod relocation;
mod run_files;
mod run_tables;
mod side_tables;
mod source;
mod split;
mod stored_job;
mod stored_origin;
mod summary;

pub use changes::{first_difference, stored_ending};
pub use checkpoints::{newest_checkpoint, quarantine};
pub use closing::{close_run, store_importance};
pub use error::Error;
pub use gating::{Request, Rollback, carry_out_request, has_request, portions_named, submit};
pub use job::Job;
pub use locked_run::LockedRun;
pub use open::{OpenOptions, OpenedRun, open_run, refuse_inside_data};
pub use origin::describe_origin;
pub use outage::Outage;
pub use run_files::{METRICS, stored_points, verify_plans};
pub use run_tables::LoadedTables;
pub use source::{BatchReader, BatchRequest, NextRound, Planner, PlannerStart, Source};
pub use summary::{Summary, stored_summary};
pub use xdl_backend::check_backend;
