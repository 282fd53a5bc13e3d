//! A worker's own copy of the dense weights and their optimiser state, under local SGD and Ako.
//!
//! A batch's gradient is applied only once the coordinator has credited the batch to this worker,
//! so a batch that two workers have computed counts once.

use xdl_batch::id::PARTITIONS;
use xdl_coordinator::{Member, ReplicaState, Reply, Report, unique_number};
use xdl_job::{Error, Job};
use xdl_kernels::Pool;
use xdl_model_server::{Contribution, Push, ReplicaStore};
use xdl_protocol::Version;
use xdl_weights::{DenseWeights, StepContext};

use super::asynchronous::step_scale;

/// Names the servers' weights that a replica began from. A later base is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplicaBase {
    pub generation: u64,
    pub next_merge: u64,
}

pub(crate) struct Replica<'a> {
    job: &'a Job,
    pool: &'a Pool,
    store: &'a dyn ReplicaStore,
    pub worker: usize,
    /// For each update of this replica, the run takes about this many steps.
    workers: u64,
    pub incarnation: u64,
    pub base: ReplicaBase,
    dense: DenseWeights,
    updates: u64,
    /// The last batch's dense gradient.
    pub gradient: Vec<f32>,
    /// That batch, until the coordinator has said whose it is.
    uncredited: Option<UncreditedBatch>,
}

struct UncreditedBatch {
    number: u64,
    scale: f32,
}

/// All of the job's dense weights, with optimiser state that knows its age.
pub(super) fn new_dense_weights(job: &Job) -> DenseWeights {
    let states = xdl_optim::states(&job.model().optimizer.dense.rule);
    let mut dense = DenseWeights::new(job.network.graph.layout.clone(), 0..PARTITIONS, states);
    if let Some(origin) = &job.origin {
        dense.set_starts(&origin.starts);
    }
    dense
}

impl<'a> Replica<'a> {
    pub fn new(
        job: &'a Job,
        pool: &'a Pool,
        store: &'a dyn ReplicaStore,
        worker: usize,
        workers: usize,
    ) -> Replica<'a> {
        Replica {
            job,
            pool,
            store,
            worker,
            workers: workers as u64,
            incarnation: unique_number(),
            base: ReplicaBase::default(),
            dense: new_dense_weights(job),
            updates: 0,
            gradient: Vec::new(),
            uncredited: None,
        }
    }

    pub fn member(&self, address: String) -> Member {
        Member { incarnation: self.incarnation, address }
    }

    /// Keeps the dense gradient for itself. The servers apply the rest of the push on arrival.
    pub fn take_gradient(&mut self, push: &mut Push) {
        let scale = step_scale(self.job, self.pool, push);
        push.apply_now = Some(scale);
        std::mem::swap(&mut self.gradient, &mut push.gradients.dense);
        push.gradients.dense.clear();
        self.uncredited = Some(UncreditedBatch { number: push.batch, scale });
    }

    /// Takes the servers' weights after a merge or a restore, and returns whether there was one.
    pub fn rebase(&mut self, version: &Version, state: &ReplicaState) -> Result<bool, Error> {
        let base = ReplicaBase { generation: version.generation, next_merge: state.next_merge };
        if self.base == base {
            return Ok(false);
        }
        // Between merges each replica keeps its own optimiser state.
        let is_restored = self.base.generation != base.generation;
        self.dense.import(is_restored, &self.store.fetch(version, is_restored)?);
        if is_restored {
            self.updates = state.updates;
            self.uncredited = None;
        }
        self.base = base;
        Ok(true)
    }

    /// Applies the last batch's gradient if the batch has counted as this worker's, and returns whether it has.
    pub fn apply_credited(&mut self, reply: &Reply, state: &ReplicaState) -> bool {
        let Some(UncreditedBatch { number, scale }) = self.uncredited.take() else { return false };
        if state.credited != Some(number) {
            return false;
        }
        let step = reply.version.step.saturating_sub(1);
        let moment = StepContext { step, total_steps: reply.total_steps, scale };
        let updates_since = |start: u64| self.updates.saturating_sub(start / self.workers);
        let updates = self.dense.updates(&self.job.model().optimizer.dense, moment, updates_since);
        self.dense.update(self.pool, &self.gradient, &updates);
        self.updates += 1;
        true
    }

    pub fn copy_weights_to(&self, weights: &mut Vec<f32>) {
        self.dense.export(false, weights);
    }

    pub fn set_weights(&mut self, weights: &[f32]) {
        self.dense.import(false, weights);
    }

    /// Hands the replica to the servers for the next merge.
    pub fn contribute(&self, version: &Version, with_state: bool) -> Result<Report, Error> {
        let mut values = Vec::new();
        self.dense.export(with_state, &mut values);
        if !values.iter().all(|value| value.is_finite()) {
            return Err(xdl_executor::Error::Diverged.into());
        }
        let merge = self.base.next_merge;
        self.store
            .contribute(version, Contribution { merge, worker: self.worker, with_state, values })?;
        Ok(Report::Contributed { merge })
    }
}
