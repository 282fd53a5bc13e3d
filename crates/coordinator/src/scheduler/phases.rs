//! A generation's phases, and how it moves between them.

use std::collections::VecDeque;
use std::time::Duration;

use xdl_protocol::{Batches, Ending, Lag, Progress, Version};

use super::all_reduce_group::AllReduceGroup;
use super::election::Election;
use super::leases::{Leases, Roster};
use super::replica_group::ReplicaGroup;
use super::scoring::Scoring;
use super::steps::Steps;
use super::tower_updates::TowerUpdates;
use crate::config::Config;
use crate::messages::{ReplicaState, StepRecord};

/// The most steps that wait for the chief's hooks. Past this the oldest go unseen.
const MOST_RECORDS: usize = 10_000;

/// One generation of a run. `now` is the time since any fixed moment.
pub(crate) struct Scheduler {
    pub(super) generation: u64,
    pub(super) total_steps: u64,
    pub(super) phase: Phase,
    pub(super) steps: Steps,
    pub(super) roster: Roster,
    pub(super) election: Election,
    pub(super) replica_group: Option<ReplicaGroup>,
    pub(super) all_reduce_group: Option<AllReduceGroup>,
    pub(super) tower_updates: Option<TowerUpdates>,
    /// The lease on measuring the step's gradient, for clipping.
    pub(super) measuring: Leases,
    /// The steps that the chief's hooks have yet to see.
    pub(super) records: VecDeque<StepRecord>,
    /// Whether the schedule has a barrier here, once the weights are all on the servers.
    pub(super) is_barrier_due: bool,
    /// A barrier that was asked for from outside the schedule.
    pub(super) request: Option<BarrierRequest>,
    /// How the run will end, after a last checkpoint.
    pub(super) ending: Option<Ending>,
    /// Since when the time counts as training.
    pub(super) training_since: Option<Duration>,
    pub(super) staleness: Staleness,
    /// What the source said when it was last asked for a round.
    pub(super) lag: Option<Lag>,
    /// Counts departures, new rounds and ends of streams.
    pub(super) changes: u64,
}

pub(super) enum Phase {
    Restoring,
    Training,
    /// The weights stand still, and may be being evaluated.
    Barrier(Option<Scoring>),
    Ended(Ending),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BarrierRequest {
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
            all_reduce_group: config
                .uses_all_reduce
                .then(|| AllReduceGroup::new(config.workers, step)),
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
            lag: None,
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

    /// The messages that wait to be learnt, if the source has messages.
    pub fn lag(&self) -> Option<u64> {
        self.lag.map(|lag| lag.messages(self.progress().remaining.len()))
    }

    pub fn version(&self) -> Version {
        let of_replicas = self.replica_group.as_ref().map(|group| &group.last_merge);
        let of_all_reduce = self.all_reduce_group.as_ref().map(|group| &group.last_merge);
        Version {
            generation: self.generation,
            step: self.step(),
            commit: self.steps.last_commit.clone(),
            merge: of_replicas.or(of_all_reduce).cloned().flatten(),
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
            + self.all_reduce_group.as_ref().map_or(0, |group| group.changes)
            + self.tower_updates.as_ref().map_or(0, |updates| updates.applied_step);
        Revision { generation: self.generation, step: self.step(), phase, changes }
    }

    pub fn ended(&self) -> Option<&Ending> {
        if let Phase::Ended(ending) = &self.phase { Some(ending) } else { None }
    }

    /// Whether the run is to end after one more checkpoint.
    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether that is for a failure.
    pub fn is_failing(&self) -> bool {
        matches!(self.ending, Some(Ending::Failed(_)))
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

    /// Whether it is starved, or has been held up for a while by a quiet stream.
    pub fn waits_for_rows(&self) -> bool {
        self.is_starved() || (self.is_training() && self.steps.quiet.is_stalled())
    }

    pub(super) fn wants_barrier(&self) -> bool {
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
        if let Some(group) = &self.all_reduce_group {
            return group.replica_state(worker);
        }
        if !self.is_training() {
            return None;
        }
        self.replica_group.as_ref()?.replica_state(worker, self.config().workers)
    }

    /// Says how, if the dense weights were lost with their workers, so that the run must roll back.
    pub fn lost_weights(&self) -> Option<String> {
        if self.ended().is_some() {
            return None;
        }
        if self.replica_group.as_ref().is_some_and(|group| group.has_lost_all) {
            return Some("every worker that had the dense weights was lost".into());
        }
        let group = self.all_reduce_group.as_ref()?;
        // A barrier whose weights are on the servers needs no group, and may yet save them.
        let needs_group = self.is_training() || !group.is_on_servers(self.step());
        let worker = group.lost_worker().filter(|_| needs_group)?;
        Some(format!("worker {worker} was lost to the all-reduce"))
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

/// What the chief, the source or the user asks for.
impl Scheduler {
    /// Gives a starved run the batches of its next round.
    pub fn begin_round(&mut self, batches: u64) {
        self.steps.progress.remaining = Batches::below(batches);
        self.changes += 1;
    }

    pub fn set_lag(&mut self, lag: Option<Lag>) {
        self.lag = lag;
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
    /// Returns whether it did.
    pub fn evaluate(&mut self, now: Duration) -> bool {
        let Phase::Barrier(scoring @ None) = &mut self.phase else { return false };
        *scoring = Some(Scoring::new(self.steps.config.score_parts, now));
        true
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
        if !self.is_failing() {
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

/// How it moves on.
impl Scheduler {
    pub fn excuse(&mut self, worker: Option<usize>) {
        self.roster.excused = worker;
    }

    /// A heartbeat, or any other message.
    pub fn hear(&mut self, worker: usize, now: Duration) {
        self.roster.hear(worker, now);
    }

    pub(super) fn next_barrier_step(&self) -> u64 {
        let step = self.step();
        let limit = if self.wants_barrier() { step } else { self.total_steps };
        let next_multiple = |every: &u64| (step / every + 1).saturating_mul(*every);
        self.config().barrier_every.iter().map(next_multiple).fold(limit, u64::min)
    }

    /// A barrier that is wanted begins once all that the run has learnt is on the servers.
    pub(super) fn enter_barrier_if_ready(&mut self, now: Duration) {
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
        // A worker that measures waits in an all-reduce for the others to do so.
        let is_reducing = self.all_reduce_group.is_some() && !self.measuring.is_empty();
        if wants_barrier && is_still && is_on_servers && !is_reducing {
            self.phase = Phase::Barrier(None);
            self.is_barrier_due = false;
        }
    }

    /// With streams, the run's last step is known only when the last epoch has ended.
    pub(super) fn finish_after_last_stream(&mut self) {
        let Config { epoch, epochs, .. } = self.config();
        if epoch.has_streams() && epochs.is_some_and(|all| self.progress().epoch >= all) {
            self.finish();
        }
    }

    pub(super) fn commit_unclipped(&mut self, now: Duration) {
        if !self.config().clips {
            self.commit(1.0, now);
        }
    }

    pub(super) fn commit(&mut self, clip_scale: f32, now: Duration) {
        let barrier_step = self.next_barrier_step();
        if self.is_training()
            && let Some(record) = self.steps.commit(clip_scale)
        {
            self.measuring.clear();
            self.record(record, barrier_step, now);
        }
    }

    pub(super) fn record(&mut self, record: StepRecord, barrier_step: u64, now: Duration) {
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
        let train_time = self.progress().train_time;
        self.records.push_back(StepRecord { train_time, lag: self.lag(), ..record });
    }
}
