//! What the coordinator is told, and what it answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::Batches;

/// The most that one stream may have in an epoch.
pub const STREAM_BATCHES: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub struct Config {
    /// Those that the run starts with. In asynchronous mode more may join.
    pub workers: usize,
    pub rule: CommitRule,
    pub batches_per_epoch: u64,
    /// Whether an epoch is a round of new files, whose batches are known only once they have come.
    /// `batches_per_epoch` is then the most that one may have.
    pub follows: bool,
    /// Whether each worker's rank has a stream of batches, whose end is known only when it comes. Batch
    /// `k` of rank `r` is then the epoch's batch `r * STREAM_BATCHES + k`.
    pub streams: bool,
    /// Whether workers may take batches from anywhere in the epoch, and not just from its front.
    pub shuffled: bool,
    pub epochs: Option<u64>,
    pub max_steps: Option<u64>,
    /// The run is held at each multiple of these steps, at each epoch's end, and at its own.
    pub hold_every: Vec<u64>,
    /// A step with fewer rows counts for less, as [`step_weight`] says.
    pub least_samples: u64,
    /// Whether a step's gradient must be measured before it is committed.
    pub clips: bool,
    /// The parts that an evaluation is cut into.
    pub score_parts: usize,
    /// How long a worker may be silent, or busy with one piece of work, before another competes.
    pub lease: Duration,
    /// Where each worker trains its own dense weights.
    pub replicas: Option<ReplicaRule>,
    /// Whether the servers have towers to keep equal.
    pub exchanges: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaRule {
    /// They are averaged after this many steps of all workers together.
    Average { every: u64 },
    /// Workers send each other their changes.
    Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitRule {
    /// A step is the average of this many batches. With fewer than there are workers, the first
    /// to arrive win.
    Sync { batches_per_step: usize },
    /// Each batch is a step, and at most this many others are applied while it is computed.
    Async { max_staleness: u64 },
}

/// How far a run has come. A checkpoint stores it.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub step: u64,
    pub epoch: u64,
    /// The batches of this epoch that the weights have not learnt from. It is empty only while
    /// a run waits for more files.
    pub remaining: Batches,
    pub samples: u64,
    /// For each task, the rows so far that had no label.
    pub null_labels: Vec<u64>,
    pub train_time: Duration,
}

/// The weights after `step` steps of one generation.
///
/// It carries the commit that led to it, so that every request brings a server up to date, and no
/// commit needs a message of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    pub generation: u64,
    pub step: u64,
    /// None in asynchronous mode, and at the step that was restored.
    pub commit: Option<Commit>,
    /// The last of this generation, which a server also applies on first sight.
    pub merge: Option<Merge>,
}

/// The dense weights become the average of what these workers have contributed in `round`.
#[derive(Clone, Debug, PartialEq)]
pub struct Merge {
    pub round: u64,
    /// Each worker, and its share of the average.
    pub shares: Vec<(usize, f32)>,
}

/// One update of the server towers, by the gradients of some steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    pub steps: Range<u64>,
    /// About how many they have had before.
    pub updates: u64,
}

/// A worker that trains its own dense weights, as it names itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seat {
    /// Differs once it has restarted.
    pub life: u64,
    /// Where its peers reach it, if they need to.
    pub address: String,
}

/// What such a worker must know to keep its weights in step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// When this changes, there has been a merge, whose weights it must take.
    pub round: u64,
    /// About how many updates the optimiser state on the servers has had.
    pub updates: u64,
    /// The last batch that has counted as its own. It applies no other's gradient.
    pub credited: Option<u64>,
    /// The workers to send its changes to, with their addresses.
    pub peers: Vec<(usize, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    /// In rising order.
    pub batches: Vec<u64>,
    /// What clipping multiplies the gradient by.
    pub scale: f32,
}

/// Differs between two states of the coordinator if they may give a worker different work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub generation: u64,
    pub step: u64,
    pub(crate) phase: u8,
    /// Counts all other changes.
    pub(crate) changes: u64,
}

/// A batch whose gradient has reached every server.
#[derive(Clone, Debug, PartialEq)]
pub struct Trained {
    pub batch: u64,
    pub samples: u64,
    /// As in [`StepRecord::losses`].
    pub losses: Vec<f64>,
    pub null_labels: Vec<u64>,
    pub ends_stream: bool,
}

/// A committed step, as the chief's hooks see it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StepRecord {
    /// The steps so far, this one included.
    pub step: u64,
    /// The step's own, counted from 0.
    pub epoch: u64,
    pub ends_epoch: bool,
    pub samples: u64,
    pub total_samples: u64,
    /// Each task's mean loss, in the model file's order, and then each layer's `aux_loss`.
    pub losses: Vec<f64>,
    pub train_time: Duration,
    /// The other steps that were applied while this one was computed.
    pub staleness: u64,
    /// At the log points of a run that follows its data: each task's metrics on the batches since the
    /// last one, each scored before it was learnt from.
    pub running: Option<BTreeMap<String, BTreeMap<String, Option<f64>>>>,
    /// At every log point.
    pub readings: Option<Readings>,
}

/// What the chief measures at a log point.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Readings {
    /// Of the last batch that it has computed, before clipping.
    pub gradient_norm: Option<f64>,
    /// Empty if a server did not answer.
    pub table_rows: BTreeMap<String, u64>,
    /// Where its process's workers have spent their time since the last point.
    pub stage_seconds: BTreeMap<String, f64>,
    /// The part of that which more threads would not shorten.
    pub serial_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    Finished,
    StoppedEarly,
    Interrupted,
    Failed(String),
}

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
    /// Find the norm of these batches' average gradient.
    Measure {
        batches: Vec<u64>,
    },
    Score {
        part: usize,
    },
    /// Have the servers sum and apply their towers' gradients.
    Exchange(Round),
    /// Send the peers every change that they have not had.
    Flush,
    /// Hand the worker's own dense weights to the servers.
    Contribute {
        with_state: bool,
    },
    /// To the chief: the run is held. With an `ending`, it will not go on.
    Review {
        ending: Option<Ending>,
        must_save: bool,
    },
    Wait,
    End(Ending),
}
