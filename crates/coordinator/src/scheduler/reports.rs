//! What a worker's report does to the schedule.

use std::time::Duration;

use xdl_protocol::Ending;

use super::phases::{Phase, Scheduler};
use super::replica_group::MergeStage;
use crate::messages::{Member, Trained};

impl Scheduler {
    /// The worker returns its leases and, if it is chief, that role.
    pub fn leave(&mut self, worker: usize) {
        self.roster.leave(worker);
        if let Some(group) = &mut self.replica_group {
            group.leave(worker);
        }
        if let Some(group) = &mut self.all_reduce_group {
            group.leave(worker);
        }
        self.changes += 1;
    }

    /// Takes note of a worker that trains a replica, before anything that it reports.
    pub fn join(&mut self, worker: usize, member: &Member) {
        if let Some(group) = &mut self.replica_group {
            group.join(worker, member, self.steps.progress.step);
        }
        if let Some(group) = &mut self.all_reduce_group {
            group.join(worker, member);
        }
    }

    pub fn flushed(&mut self, worker: usize, merge: u64) {
        if let Some(group) = &mut self.replica_group {
            group.complete(worker, merge, MergeStage::Flush);
        }
    }

    pub fn contributed(&mut self, worker: usize, merge: u64) {
        if let Some(group) = &mut self.replica_group {
            group.complete(worker, merge, MergeStage::Contribute);
        }
        if let Some(group) = &mut self.all_reduce_group {
            group.contributed(worker, merge, self.steps.progress.step);
        }
    }

    /// Every server has applied the update that ends at `end_step`.
    pub fn towers_updated(&mut self, end_step: u64) {
        if let Some(updates) = &mut self.tower_updates {
            updates.finish(end_step);
        }
    }

    pub fn restored(&mut self) {
        if self.is_restoring() {
            let is_finished = self.step() >= self.total_steps;
            self.phase = if is_finished { Phase::Barrier(None) } else { Phase::Training };
        }
    }

    /// `step` is the step of the weights that the batch was computed from.
    pub fn trained(&mut self, worker: usize, step: u64, trained: Trained, now: Duration) {
        let barrier_step = self.next_barrier_step();
        let batch = trained.batch;
        let Some(record) = self.steps.arrive(step, trained) else {
            return self.commit_unclipped(now);
        };
        if let Some(group) = &mut self.replica_group {
            group.credit(worker, batch, record.samples);
        }
        self.record(record, barrier_step, now);
    }

    /// A stream has no `batch`, and no later one. In a round, the batch's rows have not come yet.
    pub fn stream_ended(&mut self, batch: u64, now: Duration) {
        self.changes += 1;
        if !self.config().epoch.has_streams() {
            // The worker tries again, unless the run is waiting to end.
            if let Some(ending) = self.ending.clone().filter(|_| self.awaits(batch)) {
                self.save_and_end(ending, Some(batch));
            }
            return;
        }
        if !self.steps.end_stream(batch) {
            let epoch = self.progress().epoch;
            let message = format!("data.train: the command has given no rows in epoch {epoch}");
            return self.save_and_end(Ending::Failed(message), None);
        }
        self.finish_after_last_stream();
        self.commit_unclipped(now);
    }

    pub fn stream_is_quiet(&mut self, worker: usize, batch: u64, now: Duration) {
        self.steps.note_quiet(worker, batch, &self.roster, now);
    }

    pub fn stream_is_ready(&mut self, batch: u64) {
        self.steps.quiet.end(batch);
    }

    /// Clipping multiplies the gradient of the step after `step` by `scale`.
    pub fn measured(&mut self, step: u64, scale: f32, now: Duration) {
        if step == self.step() {
            self.commit(scale, now);
        }
    }

    /// Returns whether this part of the evaluation was still wanted.
    pub fn scored(&mut self, step: u64, part: usize, now: Duration) -> bool {
        let Phase::Barrier(Some(scoring)) = &mut self.phase else { return false };
        let is_wanted = step == self.steps.progress.step && scoring.finish(part);
        if is_wanted
            && scoring.is_complete()
            && let Some(since) = &mut self.training_since
        {
            // Evaluating is not training.
            *since += now.saturating_sub(scoring.began);
        }
        is_wanted
    }
}
