//! A generation's phases, and what each worker is told to do in them.

use std::collections::VecDeque;
use std::time::Duration;

use xdl_protocol::{Batches, Ending, Progress, Version};

use super::election::Election;
use super::leases::{Leases, Roster};
use super::replica_group::{MergeStage, ReplicaGroup};
use super::scoring::Scoring;
use super::steps::Steps;
use super::tower_updates::TowerUpdates;
use crate::config::Config;
use crate::messages::{Directive, Member, ReplicaState, StepRecord, Trained};

/// The most steps that wait for the chief's hooks. Past this the oldest go unseen.
const MOST_RECORDS: usize = 10_000;

/// One generation of a run. `now` is the time since any fixed moment.
pub(crate) struct Scheduler {
    generation: u64,
    total_steps: u64,
    phase: Phase,
    steps: Steps,
    roster: Roster,
    election: Election,
    replica_group: Option<ReplicaGroup>,
    tower_updates: Option<TowerUpdates>,
    /// The lease on measuring the step's gradient, for clipping.
    measuring: Leases,
    /// The steps that the chief's hooks have yet to see.
    records: VecDeque<StepRecord>,
    /// Whether the schedule has a barrier here, once the weights are all on the servers.
    is_barrier_due: bool,
    /// A barrier that was asked for from outside the schedule.
    request: Option<BarrierRequest>,
    /// How the run will end, after a last checkpoint.
    ending: Option<Ending>,
    /// Since when the time counts as training.
    training_since: Option<Duration>,
    staleness: Staleness,
    /// Counts departures, new rounds and ends of streams.
    changes: u64,
}

enum Phase {
    Restoring,
    Training,
    /// The weights stand still, and may be being evaluated.
    Barrier(Option<Scoring>),
    Ended(Ending),
}

#[derive(Clone, Copy, PartialEq)]
enum BarrierRequest {
    Hooks,
    Save,
}

/// Differs between two states of the coordinator if they may give a worker different work, unless
/// the cause is only that time has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    generation: u64,
    step: u64,
    phase: u8,
    pub(crate) changes: u64,
}

/// How many other steps were applied while a step was computed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Staleness {
    /// The greatest of any step so far.
    pub max: u64,
    /// The sum over all steps.
    pub total: u64,
}

/// What it knows.
impl Scheduler {
    pub fn new(config: Config, generation: u64, progress: Progress, now: Duration) -> Scheduler {
        let step = progress.step;
        let update_steps = if config.is_async() { config.workers as u64 } else { 1 };
        Scheduler {
            generation,
            total_steps: config.total_steps(&progress),
            phase: Phase::Restoring,
            roster: Roster::new(config.workers, config.lease, now),
            election: Election::default(),
            replica_group: config.replicas.map(|rule| ReplicaGroup::new(rule, step)),
            tower_updates: config
                .trains_server_towers
                .then(|| TowerUpdates::new(update_steps, step)),
            steps: Steps::new(config, progress),
            measuring: Leases::default(),
            records: VecDeque::new(),
            is_barrier_due: false,
            request: None,
            ending: None,
            training_since: None,
            staleness: Staleness::default(),
            changes: 0,
        }
    }

    pub fn config(&self) -> &Config {
        &self.steps.config
    }

    pub fn progress(&self) -> &Progress {
        &self.steps.progress
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn step(&self) -> u64 {
        self.progress().step
    }

    pub fn total_steps(&self) -> u64 {
        self.total_steps
    }

    pub fn staleness(&self) -> Staleness {
        self.staleness
    }

    pub fn version(&self) -> Version {
        Version {
            generation: self.generation,
            step: self.step(),
            commit: self.steps.last_commit.clone(),
            merge: self.replica_group.as_ref().and_then(|group| group.last_merge.clone()),
        }
    }

    pub fn revision(&self) -> Revision {
        let phase = match &self.phase {
            Phase::Restoring => 0,
            Phase::Training if self.request.is_none() => 1,
            Phase::Training => 2,
            Phase::Barrier(Some(scoring)) if !scoring.is_complete() => 3,
            Phase::Barrier(_) => 4,
            Phase::Ended(_) => 5,
        };
        let changes = self.changes
            + self.replica_group.as_ref().map_or(0, |group| group.changes)
            + self.tower_updates.as_ref().map_or(0, |updates| updates.applied_step);
        Revision { generation: self.generation, step: self.step(), phase, changes }
    }

    pub fn ended(&self) -> Option<&Ending> {
        if let Phase::Ended(ending) = &self.phase { Some(ending) } else { None }
    }

    pub fn is_restoring(&self) -> bool {
        matches!(self.phase, Phase::Restoring)
    }

    fn is_training(&self) -> bool {
        matches!(self.phase, Phase::Training)
    }

    /// Whether the run could train, and has no batch.
    pub fn is_starved(&self) -> bool {
        self.is_training() && self.progress().remaining.is_empty()
    }

    fn wants_barrier(&self) -> bool {
        self.is_barrier_due || self.request.is_some()
    }

    /// Whether the weights stand still, or will as soon as they can.
    pub fn has_barrier(&self) -> bool {
        self.wants_barrier() || !self.is_training()
    }

    /// Whether the chief of `term` is still chief, with the run at a barrier at `step`.
    pub fn is_in_hook_phase(&self, term: u64, step: u64) -> bool {
        matches!(self.phase, Phase::Barrier(_)) && term == self.election.term && step == self.step()
    }

    /// Whether the batch has been given out, and has not arrived.
    pub fn awaits(&self, batch: u64) -> bool {
        self.steps.leases.is_open(batch)
    }

    /// The term of `worker`, if it is the chief.
    pub fn term_of(&self, worker: usize) -> Option<u64> {
        self.election.is_chief(worker).then_some(self.election.term)
    }

    pub fn is_alive(&self, worker: usize, now: Duration) -> bool {
        self.roster.is_alive(worker, now)
    }

    pub fn replica_state(&self, worker: usize) -> Option<ReplicaState> {
        if !self.is_training() {
            return None;
        }
        self.replica_group.as_ref()?.replica_state(worker, self.config().workers)
    }

    /// Whether the dense weights were lost with their workers, so that the run must roll back.
    pub fn has_lost_weights(&self) -> bool {
        self.replica_group.as_ref().is_some_and(|group| group.has_lost_all)
            && self.ended().is_none()
    }

    /// A step's record, until the chief has seen it.
    pub fn record_of(&mut self, step: u64) -> Option<&mut StepRecord> {
        self.records.iter_mut().rfind(|record| record.step == step)
    }

    /// The steps after `seen_step`. The last step is kept, for a successor of the chief.
    pub fn records_after(&mut self, seen_step: u64) -> Vec<StepRecord> {
        while self.records.len() > 1 && self.records[0].step <= seen_step {
            self.records.pop_front();
        }
        self.records.iter().filter(|record| record.step > seen_step).cloned().collect()
    }
}

/// What it tells a worker.
impl Scheduler {
    /// What `worker` should do now, with the weights of [`Scheduler::version`].
    pub fn next(&mut self, worker: usize, now: Duration) -> Directive {
        self.hear(worker, now);
        let is_chief_due = matches!(self.phase, Phase::Restoring | Phase::Barrier(None));
        self.election.offer(worker, is_chief_due, &self.roster, now);
        self.enter_barrier_if_ready(now);
        let is_chief = self.election.is_chief(worker);
        let directive = match &mut self.phase {
            Phase::Restoring if is_chief => Some(Directive::Restore { step: self.step() }),
            Phase::Training => self.next_in_training(worker, now),
            Phase::Barrier(Some(scoring)) if !scoring.is_complete() => {
                let part = scoring.assign(worker, &self.roster, now);
                part.map(|part| Directive::Score { part: part as usize })
            }
            Phase::Barrier(_) if is_chief => Some(self.hook_phase()),
            Phase::Restoring | Phase::Barrier(_) => None,
            Phase::Ended(ending) => Some(Directive::End(ending.clone())),
        };
        let directive = directive.unwrap_or(Directive::Wait);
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
        let batch = self.steps.assign(worker, last_step, &self.roster, now)?;
        self.training_since.get_or_insert(now);
        Some(Directive::Train { batch, upcoming: self.steps.upcoming(batch) })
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

    fn next_barrier_step(&self) -> u64 {
        let step = self.step();
        let limit = if self.wants_barrier() { step } else { self.total_steps };
        let next_multiple = |every: &u64| (step / every + 1).saturating_mul(*every);
        self.config().barrier_every.iter().map(next_multiple).fold(limit, u64::min)
    }

    /// No batch may be begun that would pass this step.
    fn last_step_to_begin(&self) -> u64 {
        let merge = self.replica_group.as_ref().map_or(u64::MAX, ReplicaGroup::next_merge_step);
        let towers = self.tower_updates.as_ref().map_or(u64::MAX, TowerUpdates::furthest_step);
        self.next_barrier_step().min(merge).min(towers)
    }

    /// A barrier that is wanted begins once all that the run has learnt is on the servers.
    fn enter_barrier_if_ready(&mut self, now: Duration) {
        if !self.is_training() {
            return;
        }
        let step = self.step();
        let wants_barrier = self.wants_barrier();
        let is_still = self.steps.is_still();
        if let Some(group) = &mut self.replica_group {
            group.drop_lost_peers(&self.roster, now);
            if is_still {
                group.advance(step, wants_barrier, &self.roster, now);
            }
        }
        let is_on_servers =
            self.replica_group.as_ref().is_none_or(|group| group.is_on_servers(step))
                && self.tower_updates.as_ref().is_none_or(|updates| updates.applied_step == step);
        if wants_barrier && is_still && is_on_servers {
            self.phase = Phase::Barrier(None);
            self.is_barrier_due = false;
        }
    }
}

/// What workers report.
impl Scheduler {
    /// A heartbeat, or any other message.
    pub fn hear(&mut self, worker: usize, now: Duration) {
        self.roster.hear(worker, now);
    }

    /// The worker returns its leases and, if it is chief, that role.
    pub fn leave(&mut self, worker: usize) {
        self.roster.leave(worker);
        if let Some(group) = &mut self.replica_group {
            group.leave(worker);
        }
        self.changes += 1;
    }

    /// Takes note of a worker that trains a replica, before anything that it reports.
    pub fn join(&mut self, worker: usize, member: &Member) {
        if let Some(group) = &mut self.replica_group {
            group.join(worker, member, self.steps.progress.step);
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

    /// A stream has no `batch`, and no later one.
    pub fn stream_ended(&mut self, batch: u64, now: Duration) {
        self.changes += 1;
        if !self.steps.end_stream(batch) {
            let epoch = self.progress().epoch;
            let message = format!("data.train: the command has given no rows in epoch {epoch}");
            return self.save_and_end(Ending::Failed(message), None);
        }
        self.finish_after_last_stream();
        self.commit_unclipped(now);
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

    /// With streams, the run's last step is known only when the last epoch has ended.
    fn finish_after_last_stream(&mut self) {
        let Config { epoch, epochs, .. } = self.config();
        if epoch.has_streams() && epochs.is_some_and(|all| self.progress().epoch >= all) {
            self.finish();
        }
    }

    fn commit_unclipped(&mut self, now: Duration) {
        if !self.config().clips {
            self.commit(1.0, now);
        }
    }

    fn commit(&mut self, clip_scale: f32, now: Duration) {
        let barrier_step = self.next_barrier_step();
        if self.is_training()
            && let Some(record) = self.steps.commit(clip_scale)
        {
            self.measuring.clear();
            self.record(record, barrier_step, now);
        }
    }

    fn record(&mut self, record: StepRecord, barrier_step: u64, now: Duration) {
        if let Some(since) = self.training_since {
            self.steps.progress.train_time += now.saturating_sub(since);
        }
        // Waiting for rows is not training.
        self.training_since = if self.progress().remaining.is_empty() { None } else { Some(now) };
        self.finish_after_last_stream();
        if self.steps.is_still() && (record.ends_epoch || record.step >= barrier_step) {
            self.is_barrier_due = true;
        }
        self.enter_barrier_if_ready(now);
        self.staleness.max = self.staleness.max.max(record.staleness);
        self.staleness.total += record.staleness;
        if self.records.len() == MOST_RECORDS {
            self.records.pop_front();
        }
        self.records.push_back(StepRecord { train_time: self.progress().train_time, ..record });
    }
}

/// What the chief, the source or the user asks for.
impl Scheduler {
    /// Gives a starved run the batches of its next round.
    pub fn begin_round(&mut self, batches: u64) {
        self.steps.progress.remaining = Batches::below(batches);
        self.changes += 1;
    }

    /// Makes the step that the run has come to its last.
    pub fn finish(&mut self) {
        self.total_steps = self.step();
        self.request_barrier();
    }

    /// Gives the chief a hook phase as soon as the weights can stand still.
    pub fn request_barrier(&mut self) {
        self.request.get_or_insert(BarrierRequest::Hooks);
    }

    /// Like [`Scheduler::request_barrier`], and the chief must save.
    pub fn request_save(&mut self) {
        self.request = Some(BarrierRequest::Save);
    }

    /// Spreads an evaluation of the weights at the barrier over the workers, unless one has been begun.
    pub fn evaluate(&mut self, now: Duration) {
        if let Phase::Barrier(scoring @ None) = &mut self.phase {
            *scoring = Some(Scoring::new(self.steps.config.score_parts, now));
        }
    }

    /// The chief has done all that it wanted at the barrier.
    pub fn leave_barrier(&mut self, has_saved: bool, now: Duration) {
        // A request to save or to end may have come while the chief was at work.
        let must_save = self.request == Some(BarrierRequest::Save) && !has_saved;
        if must_save || self.ending.is_some() || self.ended().is_some() {
            return;
        }
        self.phase = Phase::Training;
        self.request = None;
        self.steps.leases.renew(now);
        self.commit_unclipped(now);
    }

    /// Ends the run after a last checkpoint. `unread` is a batch that will never arrive.
    pub fn save_and_end(&mut self, ending: Ending, unread: Option<u64>) {
        let servers_agree = unread.is_none_or(|batch| self.steps.abandon(batch));
        if !servers_agree || self.is_restoring() {
            return self.end(ending);
        }
        if let (Phase::Barrier(scoring), Ending::Failed(_)) = (&mut self.phase, &ending) {
            *scoring = None;
        }
        if !matches!(self.ending, Some(Ending::Failed(_))) {
            self.ending = Some(ending);
        }
        self.request_save();
    }

    /// Ends the run where it stands.
    pub fn end(&mut self, ending: Ending) {
        if self.ended().is_none() {
            self.phase = Phase::Ended(ending);
        }
    }
}
