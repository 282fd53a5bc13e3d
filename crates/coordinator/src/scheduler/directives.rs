//! What the scheduler tells a worker to do.

use std::time::Duration;

use xdl_protocol::Ending;

use super::leases::Roster;
use super::phases::{BarrierRequest, Phase, Scheduler};
use super::replica_group::ReplicaGroup;
use super::tower_updates::TowerUpdates;
use crate::messages::Directive;

impl Scheduler {
    /// What `worker` should do now, with the weights of [`Scheduler::version`].
    pub fn next(&mut self, worker: usize, now: Duration) -> Directive {
        self.hear(worker, now);
        let is_chief_due = matches!(self.phase, Phase::Restoring | Phase::Barrier(None));
        self.election.offer(worker, is_chief_due, &self.roster, now);
        self.enter_barrier_if_ready(now);
        let is_chief = self.election.is_chief(worker);
        let step = self.step();
        self.steps.quiet.observe(step, now);
        let group = self.all_reduce_group.as_ref();
        let lacks_replica = group.is_some_and(|group| !group.is_on_servers(step));
        let directive = match &mut self.phase {
            Phase::Restoring if is_chief => Some(Directive::Restore { step }),
            Phase::Barrier(_) if lacks_replica => {
                is_chief.then_some(Directive::Contribute { with_state: true })
            }
            Phase::Training if group.is_some() => self.next_in_all_reduce(worker, now),
            Phase::Training => self.next_in_training(worker, now),
            Phase::Barrier(Some(scoring)) if !scoring.is_complete() => {
                let part = scoring.assign(worker, &self.roster, now);
                part.map(|part| Directive::Score { part: part as usize })
            }
            Phase::Barrier(_) if is_chief => Some(self.hook_phase()),
            Phase::Restoring | Phase::Barrier(_) => None,
            Phase::Ended(ending) => Some(Directive::End(ending.clone())),
        };
        let mut directive = directive.unwrap_or(Directive::Wait);
        // The others wait for a member that has no work, until it has heard of the step.
        if let Some(group) = &mut self.all_reduce_group
            && group.tell(worker, step)
            && directive == Directive::Wait
        {
            directive = Directive::Flush;
        }
        if is_chief {
            let has_duty =
                matches!(directive, Directive::Restore { .. } | Directive::HookPhase { .. });
            self.election.note_poll(has_duty, now);
        }
        directive
    }

    fn next_in_training(&mut self, worker: usize, now: Duration) -> Option<Directive> {
        let last_step = self.last_step_to_begin();
        // A part in a merge, or an update of the server towers, comes before any batch.
        if let Some(group) = &mut self.replica_group
            && let Some(directive) = group.assign(worker)
        {
            return Some(directive);
        }
        if let Some(directive) = self.next_for_server_towers(worker, now) {
            return Some(directive);
        }
        if let Some(batches) = self.steps.complete_step() {
            return self.assign_measuring(worker, now).then_some(Directive::Measure { batches });
        }
        let mut batch = self.steps.assign(worker, last_step, &self.roster, now);
        if batch.is_none() && self.ending.is_some() {
            batch = self.steps.hurry(worker, now);
        }
        match batch {
            Some(batch) => Some(self.train_on(batch, now)),
            None => self.steps.next_to_await(worker, &self.roster, now).map(Directive::Await),
        }
    }

    /// Each worker has at most one batch of a step, and all of them measure it.
    fn next_in_all_reduce(&mut self, worker: usize, now: Duration) -> Option<Directive> {
        if !self.all_reduce_group.as_mut()?.gather(&self.roster, now) {
            return None;
        }
        if let Some(directive) = self.next_for_server_towers(worker, now) {
            return Some(directive);
        }
        if let Some(batches) = self.steps.complete_step() {
            self.measuring.grant(self.step(), worker, now);
            return Some(Directive::Measure { batches });
        }
        let never_late = Roster::new(self.config().workers, Duration::MAX, now);
        match self.steps.assign(worker, self.last_step_to_begin(), &never_late, now) {
            Some(batch) => Some(self.train_on(batch, now)),
            None => self.steps.next_to_await(worker, &never_late, now).map(Directive::Await),
        }
    }

    fn train_on(&mut self, batch: u64, now: Duration) -> Directive {
        self.training_since.get_or_insert(now);
        Directive::Train { batch, upcoming: self.steps.upcoming(batch) }
    }

    fn next_for_server_towers(&mut self, worker: usize, now: Duration) -> Option<Directive> {
        let step = self.step();
        let catches_up = self.wants_barrier() && self.steps.is_still();
        let updates = self.tower_updates.as_mut()?;
        // A worker with a batch of its own finishes that first, or its lease could run out.
        if self.steps.leases.own(worker).is_none()
            && let Some(update) = updates.assign(worker, step, catches_up, &self.roster, now)
        {
            return Some(Directive::UpdateTowers(update));
        }
        // A synchronous step must see the server towers that the last one made.
        let must_wait = !self.steps.config.is_async() && updates.applied_step < step;
        must_wait.then_some(Directive::Wait)
    }

    /// Returns whether `worker` is to measure the step's gradient.
    fn assign_measuring(&mut self, worker: usize, now: Duration) -> bool {
        let measures = self.measuring.is_empty()
            || self.measuring.own(worker).is_some()
            || self.measuring.compete(worker, &self.roster, now).is_some();
        if measures {
            self.measuring.grant(self.steps.progress.step, worker, now);
        }
        measures
    }

    fn hook_phase(&self) -> Directive {
        let is_finished = self.step() >= self.total_steps;
        let ending = match &self.ending {
            Some(Ending::Interrupted) | None if is_finished => Some(Ending::Finished),
            ending => ending.clone(),
        };
        let must_save = ending.is_some() || self.request == Some(BarrierRequest::Save);
        Directive::HookPhase { ending, must_save }
    }

    /// No batch may be begun that would pass this step.
    pub(super) fn last_step_to_begin(&self) -> u64 {
        let merge = self.replica_group.as_ref().map_or(u64::MAX, ReplicaGroup::next_merge_step);
        let towers = self.tower_updates.as_ref().map_or(u64::MAX, TowerUpdates::furthest_step);
        self.next_barrier_step().min(merge).min(towers)
    }
}
