//! What the state machine asks its service to do, and what it is told of the result.
//!
//! Effects are carried out one at a time, in the order in which they were asked for.

use std::time::Duration;

use xdl_checkpoint::{Manifest, Metrics, Portion};
use xdl_gate::Gate;
use xdl_inference::Predictions;
use xdl_job::{Error, NextRound, Summary};
use xdl_model_server::Saved;
use xdl_protocol::{Batches, Ending, Lag, Progress};

use super::evaluation::Evaluation;

pub(crate) enum Effect {
    /// Look whether the run's folder is still this job's, and whether a user has left a request there.
    CheckClaim,
    /// Carry out such a request, and claim a new generation at the newest sound checkpoint.
    RollBack { damage: Option<Damage> },
    /// Ask the source for the rows of `epoch`.
    PlanRound { epoch: u64, skipped_rows: u64, now: Duration },
    /// Compute the metrics of the weights of `step`.
    Evaluate { step: u64, parts: Vec<Predictions> },
    /// Compute the metrics of progressive validation, for the record of `step`.
    RunningMetrics { step: u64, batches: Vec<Predictions> },
    /// A save has begun: add the source's position to its manifest, and keep that for `Publish`.
    DraftManifest { manifest: Box<Manifest>, remaining: Batches, has_bad_row: bool },
    /// Complete the draft with the servers' files, write it, and prune old checkpoints.
    Publish { saved: Saved, is_awaited: bool },
    /// Write the run's summary.
    Conclude(Box<Conclusion>),
}

impl Effect {
    /// Whether no worker can be given a directive before the outcome is known.
    pub fn pauses_workers(&self) -> bool {
        matches!(
            self,
            Effect::RollBack { .. } | Effect::RunningMetrics { .. } | Effect::Conclude(_)
        )
    }
}

/// A checkpoint that did not restore.
pub(crate) struct Damage {
    pub step: u64,
    pub message: String,
}

/// What the summary is made of.
pub(crate) struct Conclusion {
    pub ending: Ending,
    pub newest: Option<Manifest>,
    pub failed_on_data: bool,
    pub is_replaced: bool,
}

pub(crate) enum Outcome {
    /// It says whether a request waits.
    ClaimChecked(Result<bool, Error>),
    RolledBack(Result<Box<GenerationStart>, Error>),
    RoundPlanned {
        round: Result<NextRound, Error>,
        portions: Vec<Portion>,
        lag: Option<Lag>,
    },
    Evaluated(Box<Evaluation>),
    RunningMetrics {
        step: u64,
        metrics: Metrics,
    },
    Drafted,
    Published(Result<Box<Published>, Error>),
    Concluded {
        summary: Box<Summary>,
        is_replaced: bool,
    },
    Panicked,
}

/// A generation that has been claimed.
pub(crate) struct GenerationStart {
    pub generation: u64,
    pub claim_hash: u64,
    /// How often the run has now gone back to this step with no new checkpoint.
    pub rollbacks: u64,
    pub progress: Progress,
    /// The manifest of the checkpoint that it starts from.
    pub manifest: Option<Manifest>,
    pub gate: Option<Gate>,
}

pub(crate) struct Published {
    pub manifest: Manifest,
    /// The checkpoint stands even if older ones could not be pruned.
    pub pruned: Result<(), Error>,
}
