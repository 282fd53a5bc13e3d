//! The one exchange between a worker and the coordinator: report what was done, learn what to do.

use std::sync::Arc;

use serde_json::{Map, Value};
use xdl_checkpoint::Metrics;
use xdl_coordinator::{Directive, Ending, Seat, Standing, StepRecord, Trained, Version};
use xdl_inference::Tally;
use xdl_model_server::{Save, Saved};

use crate::{Changes, Error, Inbox};

pub trait Coordination: Send + Sync {
    /// It waits a while for something other than [`Directive::Wait`] to answer.
    fn poll(&self, poll: Poll) -> Result<Reply, Error>;

    /// Under Ako: where the worker's peers reach it, and where their changes are left.
    fn inbox(&self, worker: usize) -> Result<(String, Arc<Inbox>), Error>;

    /// Sends changes to these workers at these addresses, and returns those that did not answer.
    fn give(&self, peers: &[&(usize, String)], changes: &Arc<Changes>)
    -> Result<Vec<usize>, Error>;
}

#[derive(Clone, Debug, Default)]
pub struct Poll {
    pub worker: usize,
    /// Tells a worker's process from an earlier or later one with its index.
    pub process: u64,
    /// Those of the weights that the report is about. A report on another generation is ignored.
    pub generation: u64,
    pub step: u64,
    /// The chief's term, or 0, and the last step that its hooks have seen.
    pub term: u64,
    pub seen: u64,
    pub report: Option<Report>,
    /// From a worker that trains its own dense weights.
    pub seat: Option<Seat>,
}

#[derive(Clone, Debug)]
pub enum Report {
    Restored,
    /// The checkpoint to restore is damaged, as the text says.
    Damaged(String),
    /// A server has lost its weights, as the text says.
    Lost(String),
    /// With its scores, where the run follows its data.
    Trained(Trained, Option<Tally>),
    /// The batch's stream has ended before it.
    Drained(u64),
    Measured {
        scale: f32,
    },
    Scored {
        part: usize,
        tally: Tally,
    },
    /// The towers' round that ends at this step.
    Exchanged(u64),
    /// Each with the party's round.
    Flushed(u64),
    Contributed(u64),
    /// The chief's hooks want the weights to stand still.
    Hold,
    Evaluate,
    Reviewed(Review),
    /// Every server has written its files.
    Saved(Save, Saved),
    /// The save has failed for a cause that may pass, as the text says.
    Unsaved(Save, String),
    Failed(Failure),
}

/// What the chief did while the run was held.
#[derive(Clone, Debug)]
pub struct Review {
    pub hooks: Map<String, Value>,
    /// The one that it has begun.
    pub save: Option<Save>,
    pub is_best: bool,
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub message: String,
    /// Whether the weights are sound, so that a last checkpoint should keep them.
    pub weights_are_sound: bool,
    pub in_data: bool,
    /// A batch that cannot be trained on.
    pub unread: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub directive: Directive,
    pub version: Version,
    pub total_steps: u64,
    pub score_parts: usize,
    /// For the chief only.
    pub briefing: Option<Briefing>,
    pub standing: Option<Standing>,
}

#[derive(Clone, Debug)]
pub struct Briefing {
    pub term: u64,
    /// For a chief who is new in this term: the hooks' state at the last review.
    pub hooks: Option<Map<String, Value>>,
    /// The steps that its hooks have not seen.
    pub records: Vec<StepRecord>,
    /// Whether the run is held, or will be as soon as it can.
    pub is_holding: bool,
    /// The newest checkpoint's step, or 0.
    pub saved_step: u64,
    /// The one that the next may be an increment on.
    pub parent: Option<u64>,
    /// The save that is under way, and whether the run has nothing to do but wait for it.
    pub saving: Option<(Save, bool)>,
    /// Of the current weights, once they have been evaluated.
    pub metrics: Option<Metrics>,
}
