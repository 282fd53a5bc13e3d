//! The one exchange between a worker and the coordinator: report what was done, learn what to do.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};
use xdl_checkpoint::{Judgement, Metrics};
use xdl_gate::BatchSums;
use xdl_inference::Predictions;
use xdl_job::Error;
use xdl_model_server::{Save, Saved};
use xdl_protocol::{Ending, Mandate, TowerUpdate, Version};

/// A worker's way to the coordinator, in its own process or over the network.
pub trait CoordinatorClient: Send + Sync {
    /// It waits a while for a reply that is not [idle](Reply::is_idle).
    fn poll(&self, poll: Poll) -> Result<Reply, Error>;
}

#[derive(Clone, Debug, Default)]
pub struct Poll {
    pub worker: usize,
    /// Tells a worker's process from an earlier or later one with the same index.
    pub process: u64,
    /// The generation of the weights that the report is about. A report on another is ignored.
    pub generation: u64,
    /// The step of those weights.
    pub step: u64,
    /// The chief's term, or 0 from any other worker.
    pub term: u64,
    /// The last step that the chief's hooks have seen.
    pub seen_step: u64,
    pub report: Option<Report>,
    /// Set by a worker that trains a replica of the dense weights.
    pub member: Option<Member>,
    pub head_start: Option<HeadStart>,
    /// The number of the last reply's ticket, if no push has carried its mandate and none will.
    pub unused_ticket: Option<u64>,
}

/// The weights that a worker has pulled for a batch that it has not been given yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadStart {
    pub batch: u64,
    pub generation: u64,
    /// The step of the oldest of those weights.
    pub step: u64,
}

/// How far a worker that is told to train may run ahead of the coordinator.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookahead {
    /// Whether the poll's head start is for the directive's batch, and its weights are new enough.
    pub keeps_head_start: bool,
    /// The batch that the worker will most likely get next, and should pull before it polls.
    pub next_batch: Option<u64>,
    /// If it is set, the worker should compute the next batch while its push travels. That push then
    /// brings back the weights for this one.
    pub batch_after_next: Option<u64>,
    pub ticket: Option<Ticket>,
}

/// A mandate for one push. The coordinator knows by its number whether it may have been used.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    pub number: u64,
    pub mandate: Mandate,
}

/// What a worker has done with its last directive.
#[derive(Clone, Debug)]
pub enum Report {
    Restored,
    /// The checkpoint to restore is damaged, as the text says.
    Damaged(String),
    /// A server has lost its weights, as the text says.
    Lost(String),
    /// Under progressive validation, the batch's predictions come with it.
    Trained(Trained, Option<Predictions>),
    /// The stream of this batch has ended before it. In a round: its rows have not come yet.
    StreamEnded(u64),
    /// The rows of this batch have not come yet.
    StreamQuiet(u64),
    /// The batch that was awaited can be read now.
    StreamReady(u64),
    /// Clipping multiplies the step's gradient by `scale`.
    Measured {
        scale: f32,
    },
    Scored {
        part: usize,
        predictions: Predictions,
    },
    TowersUpdated {
        end_step: u64,
    },
    Flushed {
        merge: u64,
    },
    Contributed {
        merge: u64,
    },
    /// The chief's hooks want the weights to stand still.
    NeedsBarrier,
    /// The chief's hooks want the metrics of the weights at this barrier.
    NeedsEvaluation,
    /// The chief is about to save, and its hooks must hear the gate's verdict first.
    NeedsVerdict,
    HooksDone(HookOutcome),
    /// Every server has written its files.
    Saved(Save, Saved),
    /// The save has failed for a cause that may pass, as the text says.
    Unsaved(Save, String),
    Failed(WorkerFailure),
}

/// A batch whose gradient has reached every server.
#[derive(Clone, Debug, PartialEq)]
pub struct Trained {
    pub batch: u64,
    pub samples: u64,
    /// In the order of [`StepRecord::losses`].
    pub losses: Vec<f64>,
    pub null_labels: Vec<u64>,
    pub ends_stream: bool,
    /// Set in a run that has a gate.
    pub gate_sums: Option<BatchSums>,
    /// The rows of bad messages that were skipped.
    pub skipped_rows: u64,
    /// Whether its one sample only stands in for a batch that has turned out to have no row.
    pub is_blank: bool,
}

/// What the chief has done in a hook phase.
#[derive(Clone, Debug)]
pub struct HookOutcome {
    /// Each hook's state, by its name.
    pub hooks: Map<String, Value>,
    /// The save that the chief has begun.
    pub save: Option<Save>,
    pub is_best: bool,
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug)]
pub struct WorkerFailure {
    pub message: String,
    /// Whether the weights are sound, so that a last checkpoint should keep them.
    pub weights_are_sound: bool,
    /// Whether a bad row is the cause.
    pub in_data: bool,
    /// The batch that cannot be trained on.
    pub unread: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub directive: Directive,
    pub lookahead: Lookahead,
    pub version: Version,
    pub total_steps: u64,
    pub score_parts: usize,
    /// Set for the chief only.
    pub chief: Option<ChiefState>,
    /// Set for a member of the replica group, while the run trains. Under all-reduce it is set at
    /// barriers too.
    pub replica: Option<ReplicaState>,
}

impl Reply {
    /// Whether it gives the worker nothing to do, even as chief.
    pub fn is_idle(&self) -> bool {
        self.directive == Directive::Wait && !self.chief.as_ref().is_some_and(ChiefState::has_news)
    }
}

/// What a worker should do next.
#[derive(Clone, Debug, PartialEq)]
pub enum Directive {
    /// To the chief: bring every server to the checkpoint of `step` or, with none, to the first weights.
    Restore {
        step: u64,
    },
    /// `upcoming` is a guess at the worker's next batches.
    Train {
        batch: u64,
        upcoming: Vec<u64>,
    },
    /// Wait a moment for the rows of this batch, whose stream is quiet.
    Await(u64),
    /// Find the norm of these batches' average gradient.
    Measure {
        batches: Vec<u64>,
    },
    /// Score one part of the evaluation rows.
    Score {
        part: usize,
    },
    /// Have the servers sum and apply their server towers' gradients.
    UpdateTowers(TowerUpdate),
    /// Send the peers every change of the replica that they have not had. Under all-reduce, that is
    /// this worker's part in the last step.
    Flush,
    /// Hand the replica to the servers for a merge, with its optimiser state or without.
    Contribute {
        with_state: bool,
    },
    /// To the chief: the run stands at a barrier, so meet the hooks' requests. With an `ending`,
    /// it will not go on.
    HookPhase {
        ending: Option<Ending>,
        must_save: bool,
    },
    Wait,
    End(Ending),
}

/// What the chief must know to run the hooks.
#[derive(Clone, Debug)]
pub struct ChiefState {
    pub term: u64,
    /// For a chief that is new in this term: the hooks' states after the last hook phase.
    pub hooks: Option<Map<String, Value>>,
    /// The steps that its hooks have not seen.
    pub records: Vec<StepRecord>,
    /// Whether the run stands at a barrier, or will as soon as it can.
    pub has_barrier: bool,
    /// The newest checkpoint's step, or 0.
    pub saved_step: u64,
    /// The step of the checkpoint that the next may be an increment on.
    pub parent: Option<u64>,
    pub saving: Option<PendingSave>,
    /// The metrics of the current weights, once they have been evaluated.
    pub metrics: Option<Metrics>,
    /// The gate's verdict on them, once it has been asked for.
    pub judgement: Option<Judgement>,
}

impl ChiefState {
    pub fn awaits_save(&self) -> bool {
        self.saving.is_some_and(|pending| pending.is_awaited)
    }

    fn has_news(&self) -> bool {
        self.hooks.is_some() || !self.records.is_empty() || self.awaits_save()
    }
}

/// A save whose files the servers are writing.
#[derive(Clone, Copy, Debug)]
pub struct PendingSave {
    pub save: Save,
    /// Whether the run has nothing to do but wait for it.
    pub is_awaited: bool,
}

/// How a worker that trains a replica of the dense weights names itself to the replica group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// A random number, which differs once the worker has restarted.
    pub incarnation: u64,
    /// Where its peers reach it, if they need to.
    pub address: String,
}

/// What a member must know to keep its replica in step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaState {
    /// The number of the next merge. When it changes, the member must take the merged weights.
    pub next_merge: u64,
    /// About how many updates the optimiser state on the servers has had.
    pub updates: u64,
    /// The last batch that has counted as this member's. It applies no other batch's gradient.
    pub credited: Option<u64>,
    /// The workers to send its changes to.
    pub peers: Vec<Peer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub worker: usize,
    pub address: String,
}

/// A committed step, as the chief's hooks see it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StepRecord {
    /// The steps so far, this one included.
    pub step: u64,
    /// The step's epoch, counted from 0.
    pub epoch: u64,
    pub ends_epoch: bool,
    pub samples: u64,
    pub total_samples: u64,
    /// Each task's mean loss, in the model file's order, and then each layer's `aux_loss`.
    pub losses: Vec<f64>,
    pub train_time: Duration,
    /// The other steps that were applied while this one was computed.
    pub staleness: u64,
    /// In a run that follows a topic: the messages that still waited to be learnt.
    pub lag: Option<u64>,
    /// The rows of bad messages that such a run has skipped so far.
    pub skipped_rows: u64,
    /// At the log points of a run that follows its data: each task's metrics on the batches since the
    /// last one, each scored before it was learnt from.
    pub running: Option<Metrics>,
    /// Set at every log point.
    pub readings: Option<Readings>,
}

/// What the chief measures at a log point.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Readings {
    /// The norm of the last batch's gradient that it has computed, before clipping.
    pub gradient_norm: Option<f64>,
    /// Empty if a server did not answer.
    pub table_rows: BTreeMap<String, u64>,
    /// Where its process's workers have spent their time since the last point.
    pub stage_seconds: BTreeMap<String, f64>,
    /// The part of that which more threads would not shorten.
    pub serial_seconds: f64,
    /// What their matrix products have really done in that time.
    pub multiply_adds: u64,
}
