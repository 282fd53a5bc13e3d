//! The coordinator's settings, from a job and its number of workers.

use std::time::Duration;

use xdl_job::Job;
use xdl_protocol::{EpochShape, Progress};
use xdl_spec::{Mode, Model, Replicas};

/// The most rows that one worker scores before it reports.
const SCORE_PART_ROWS: u64 = 1 << 20;
/// Staleness below the number of workers leaves some idle, and a few need slack to join and drift.
const LEAST_DEFAULT_STALENESS: u64 = 8;
/// The default staleness for each worker that overlaps: two gradients under way, and slack to drift.
const OVERLAP_STALENESS: u64 = 3;

#[derive(Clone, Debug)]
pub struct Config {
    /// The workers that the run starts with. In the asynchronous modes more may join.
    pub workers: usize,
    pub rule: CommitRule,
    pub epoch: EpochShape,
    /// Whether workers may take batches from anywhere in the epoch, and not just from its front.
    pub shuffled: bool,
    pub epochs: Option<u64>,
    pub max_steps: Option<u64>,
    /// There is a barrier at each multiple of these steps, at each epoch's end, and at the run's end.
    pub barrier_every: Vec<u64>,
    /// A step with fewer rows counts for less, as [`xdl_protocol::step_weight`] says.
    pub least_samples: u64,
    /// Whether a step's gradient must be measured before it is committed.
    pub clips: bool,
    /// The number of parts that an evaluation is cut into.
    pub score_parts: usize,
    /// How long a worker may be silent, or busy with one piece of work, before another competes.
    pub lease: Duration,
    /// Set where each worker trains a replica of the dense weights.
    pub replicas: Option<ReplicaRule>,
    /// Whether the workers keep the dense weights, and average their gradients among themselves.
    pub uses_all_reduce: bool,
    pub trains_server_towers: bool,
    /// Whether a worker may compute its next batch while its push travels.
    pub overlaps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitRule {
    /// A step is the average of this many batches. With fewer than there are workers, the first
    /// to arrive win.
    Sync { batches_per_step: usize },
    /// Each batch is a step, and at most this many others are applied while it is computed.
    Async { max_staleness: u64 },
}

/// How the workers' replicas of the dense weights keep in step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaRule {
    /// Local SGD: they are averaged after this many steps of all workers together.
    Average { every: u64 },
    /// Ako: workers send each other their changes.
    Share,
}

impl CommitRule {
    fn of(mode: Mode, workers: usize, overlaps: bool) -> CommitRule {
        match mode {
            Mode::Sync { replicas_to_aggregate } => {
                CommitRule::Sync { batches_per_step: replicas_to_aggregate.unwrap_or(workers) }
            }
            Mode::Async { max_staleness, .. } => {
                let per_worker = if overlaps { OVERLAP_STALENESS } else { 1 };
                let default = LEAST_DEFAULT_STALENESS.max(per_worker * workers as u64);
                CommitRule::Async { max_staleness: max_staleness.unwrap_or(default) }
            }
        }
    }

    pub(crate) fn batches_per_step(self) -> u64 {
        match self {
            CommitRule::Sync { batches_per_step } => batches_per_step as u64,
            CommitRule::Async { .. } => 1,
        }
    }
}

impl ReplicaRule {
    fn of(replicas: Replicas, workers: usize) -> ReplicaRule {
        match replicas {
            Replicas::LocalSgd { merge_every } => {
                ReplicaRule::Average { every: merge_every.saturating_mul(workers as u64) }
            }
            Replicas::Ako { .. } => ReplicaRule::Share,
        }
    }
}

impl Config {
    /// A `lease` of [`Duration::MAX`] says that no worker can be lost, as in one process.
    pub fn new(job: &Job, workers: usize, lease: Duration) -> Config {
        let Model { train, checkpoint, data, optimizer, .. } = job.model();
        // In one process no push travels.
        let overlaps = train.mode.overlaps() && lease != Duration::MAX;
        let rule = CommitRule::of(train.mode, workers, overlaps);
        let eval_rows = job.eval.as_ref().map_or(0, |plan| plan.rows());
        let intervals = [train.eval_every_steps, checkpoint.every_steps];
        Config {
            workers,
            rule,
            epoch: job.epoch_shape(workers),
            shuffled: data.shuffle,
            epochs: train.epochs,
            max_steps: train.max_steps.map(|steps| steps.saturating_add(job.first_step())),
            barrier_every: intervals.into_iter().flatten().collect(),
            least_samples: job.least_samples(rule.batches_per_step()),
            clips: optimizer.clip_norm.is_some(),
            score_parts: workers.max(eval_rows.div_ceil(SCORE_PART_ROWS) as usize),
            lease,
            replicas: train.mode.replicas().map(|replicas| ReplicaRule::of(replicas, workers)),
            uses_all_reduce: train.uses_all_reduce(),
            trains_server_towers: job.model().trains_server_towers(),
            overlaps,
        }
    }

    pub(crate) fn is_async(&self) -> bool {
        matches!(self.rule, CommitRule::Async { .. })
    }

    pub(crate) fn can_lose_processes(&self) -> bool {
        self.lease != Duration::MAX
    }

    /// The step at which the run ends, or `u64::MAX` if that is not known yet.
    pub fn total_steps(&self, progress: &Progress) -> u64 {
        self.last_step_of_epochs(progress).min(self.max_steps.unwrap_or(u64::MAX))
    }

    fn last_step_of_epochs(&self, progress: &Progress) -> u64 {
        let Some(epochs) = self.epochs else { return u64::MAX };
        let Some(later_epochs) = epochs.checked_sub(progress.epoch + 1) else {
            return progress.step;
        };
        let EpochShape::Fixed { batches } = self.epoch else { return u64::MAX };
        // No step spans two epochs.
        let steps = |batches: u64| batches.div_ceil(self.rule.batches_per_step());
        let end_of_epoch = progress.step + steps(progress.remaining.len());
        end_of_epoch.saturating_add(later_epochs.saturating_mul(steps(batches)))
    }
}
