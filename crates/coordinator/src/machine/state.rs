//! What each event leads to, and each reply.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use xdl_job::{Error, Job, NextRound, Summary};
use xdl_protocol::{Ending, Version};

use super::effect::{Conclusion, Damage, Effect, GenerationStart, Outcome, Published};
use super::generation::Generation;
use super::liveness::Liveness;
use crate::config::Config;
use crate::messages::{Directive, HookOutcome, Poll, Reply, Report, WorkerFailure};
use crate::scheduler::{Revision, Staleness};

/// Between two looks at whether the folder is still this job's. There is also one before each hook phase.
const CLAIM_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct StateMachine {
    job: Job,
    generation: Generation,
    liveness: Liveness,
    effects: EffectQueue,
    /// The latest time that any event has brought.
    now: Duration,
    /// Each worker that has left, with its process. What that sent before may still arrive, and
    /// must not bring it back.
    left: BTreeMap<usize, u64>,
    claim: ClaimChecks,
    /// Set from the time when a rollback is asked for until it is done.
    rollback: Option<Rollback>,
    is_interrupted: bool,
    failed_on_data: bool,
    /// Whether another process has claimed a later generation, or the folder is no longer this run's.
    is_replaced: bool,
    /// Set once the run has ended and its summary is written.
    summary: Option<Summary>,
}

#[derive(Default)]
struct EffectQueue {
    due: VecDeque<Effect>,
    /// While an effect is being carried out: whether it pauses the workers.
    running: Option<bool>,
    completed: u64,
}

impl EffectQueue {
    fn is_empty(&self) -> bool {
        self.due.is_empty() && self.running.is_none()
    }

    fn pauses_workers(&self) -> bool {
        self.running == Some(true) || self.due.iter().any(Effect::pauses_workers)
    }
}

struct ClaimChecks {
    last_at: Duration,
    /// The step of the hook phase that the last check was for.
    hook_phase_step: Option<u64>,
    /// Whether storage did not answer it. The next would hold training up again, so it waits for a hook phase.
    is_unreachable: bool,
}

struct Rollback {
    /// What was lost, for the log. A damaged checkpoint is logged where it is quarantined.
    loss: Option<String>,
}

/// A look at the coordinator from outside.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub revision: Revision,
    pub generation: u64,
    pub step: u64,
    pub samples: u64,
    /// The newest checkpoint's step, or 0.
    pub saved_step: u64,
    pub staleness: Staleness,
    pub claim_hash: u64,
    /// Whether another job has taken the run's folder over.
    pub is_replaced: bool,
    /// Set once the run has ended and its summary is written.
    pub ending: Option<Ending>,
}

/// What it knows.
impl StateMachine {
    pub fn new(job: Job, config: Config, start: GenerationStart, now: Duration) -> StateMachine {
        StateMachine {
            generation: Generation::new(start, &job, config, now),
            job,
            liveness: Liveness::default(),
            effects: EffectQueue::default(),
            now,
            left: BTreeMap::new(),
            claim: ClaimChecks { last_at: now, hook_phase_step: None, is_unreachable: false },
            rollback: None,
            is_interrupted: false,
            failed_on_data: false,
            is_replaced: false,
            summary: None,
        }
    }

    pub fn version(&self) -> Version {
        self.generation.scheduler.version()
    }

    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_ref()
    }

    /// A summary that could not be written has failed the run, however that had ended.
    fn ending(&self) -> Option<Ending> {
        match &self.summary.as_ref()?.error {
            Some(error) => Some(Ending::Failed(error.clone())),
            None => self.generation.scheduler.ended().cloned(),
        }
    }

    pub fn status(&self) -> Status {
        let scheduler = &self.generation.scheduler;
        let mut revision = scheduler.revision();
        revision.changes += self.effects.completed;
        Status {
            revision,
            generation: scheduler.generation(),
            step: scheduler.step(),
            samples: scheduler.progress().samples,
            saved_step: self.generation.saves.saved_step(),
            staleness: scheduler.staleness(),
            claim_hash: self.generation.claim_hash,
            is_replaced: self.is_replaced,
            ending: self.ending(),
        }
    }

    fn has_ended(&self) -> bool {
        self.generation.scheduler.ended().is_some()
    }

    fn has_left(&self, poll: &Poll) -> bool {
        self.left.get(&poll.worker) == Some(&poll.process)
    }
}

/// Events.
impl StateMachine {
    /// `now` is the time since any fixed moment. A caller that has waited for an effect brings an old one.
    pub fn advance_clock(&mut self, now: Duration) {
        self.now = self.now.max(now);
    }

    pub fn heartbeat(&mut self, worker: usize) {
        if !self.left.contains_key(&worker) {
            self.generation.scheduler.hear(worker, self.now);
        }
    }

    /// The worker returns its leases.
    pub fn leave(&mut self, worker: usize, process: u64) {
        self.left.insert(worker, process);
        self.generation.scheduler.leave(worker);
    }

    pub fn request_save(&mut self) {
        self.generation.scheduler.request_save();
    }

    /// Ends the run after a checkpoint.
    pub fn interrupt(&mut self) {
        self.is_interrupted = true;
        // Otherwise the new generation gets it.
        if self.rollback.is_none() {
            self.generation.scheduler.save_and_end(Ending::Interrupted, None);
        }
    }

    /// Ends the run at once.
    pub fn abort(&mut self, message: String) {
        self.generation.scheduler.end(Ending::Failed(message));
    }

    fn fail(&mut self, error: &Error) {
        self.is_replaced |= error.is_lost_claim();
        self.abort(error.to_string());
    }

    /// Fails a run whose workers have all been silent, or that has stood still, for too long.
    pub fn check_liveness(&mut self) {
        let timeout = self.job.model().train.peer_timeout;
        if let Some(cause) = self.liveness.check(&self.generation.scheduler, timeout, self.now) {
            self.abort(cause);
        }
    }

    /// The first half of a poll: takes its report in.
    pub fn receive(&mut self, poll: &Poll, report: Option<Report>) {
        if self.has_left(poll) {
            return;
        }
        self.left.remove(&poll.worker);
        let Generation { scheduler, saves, .. } = &mut self.generation;
        scheduler.hear(poll.worker, self.now);
        self.liveness.note_poll(poll, scheduler, saves.saved_step());
        if let Some(member) = &poll.member {
            scheduler.join(poll.worker, member);
        }
        let is_current = poll.generation == scheduler.generation() && self.rollback.is_none();
        if let Some(report) = report
            && is_current
            && !self.has_ended()
        {
            let step_before = self.generation.scheduler.step();
            self.take_report(poll, report);
            self.validate_new_step(step_before);
        }
    }

    fn validate_new_step(&mut self, step_before: u64) {
        if self.generation.scheduler.step() > step_before {
            self.effects.due.extend(self.generation.validate_step(&self.job));
        }
    }

    fn take_report(&mut self, poll: &Poll, report: Report) {
        let now = self.now;
        let Generation { scheduler, saves, .. } = &mut self.generation;
        let is_in_hook_phase = scheduler.is_in_hook_phase(poll.term, poll.step);
        match report {
            Report::Restored => scheduler.restored(),
            Report::Damaged(message) if scheduler.is_restoring() => {
                let damage = Damage { step: scheduler.step(), message };
                self.roll_back(None, Some(damage));
            }
            Report::Damaged(message) => self.abort(message),
            Report::Lost(loss) => self.roll_back(Some(loss), None),
            Report::Trained(trained, predictions) => {
                self.generation.trained(poll, trained, predictions, now)
            }
            Report::StreamEnded(batch) => scheduler.stream_ended(batch, now),
            Report::TowersUpdated { end_step } => scheduler.towers_updated(end_step),
            Report::Flushed { merge } => scheduler.flushed(poll.worker, merge),
            Report::Contributed { merge } => scheduler.contributed(poll.worker, merge),
            Report::Measured { scale } => scheduler.measured(poll.step, scale, now),
            Report::Scored { part, predictions } => {
                self.effects.due.extend(self.generation.scored(poll.step, part, predictions, now))
            }
            Report::NeedsBarrier => scheduler.request_barrier(),
            Report::NeedsEvaluation if is_in_hook_phase => scheduler.evaluate(now),
            Report::HooksDone(outcome) if is_in_hook_phase => self.hooks_done(outcome),
            Report::NeedsEvaluation | Report::HooksDone(_) => {}
            Report::Saved(save, saved) => {
                if let Some(is_awaited) = saves.begin_publishing(save) {
                    self.effects.due.push_back(Effect::Publish { saved, is_awaited });
                }
            }
            Report::Unsaved(save, cause) => {
                if let Err(error) =
                    saves.write_failed(save, &cause, self.job.model(), scheduler, now)
                {
                    self.fail(&error);
                }
            }
            Report::Failed(WorkerFailure { message, weights_are_sound: true, in_data, unread }) => {
                self.failed_on_data |= in_data;
                scheduler.save_and_end(Ending::Failed(message), unread);
            }
            Report::Failed(failure) => self.abort(failure.message),
        }
    }

    fn hooks_done(&mut self, outcome: HookOutcome) {
        let scheduler = &self.generation.scheduler;
        if outcome.ending == Some(Ending::Finished) && scheduler.step() < scheduler.total_steps() {
            return;
        }
        let draft = self.generation.hooks_done(outcome, &self.job, self.failed_on_data, self.now);
        self.effects.due.extend(draft);
    }

    fn roll_back(&mut self, loss: Option<String>, damage: Option<Damage>) {
        self.rollback = Some(Rollback { loss });
        self.effects.due.push_back(Effect::RollBack { damage, now: self.now });
    }
}

/// Replies.
impl StateMachine {
    /// The second half of a poll. If an effect is due afterwards, the reply is only `Wait`: the
    /// caller should carry that out and ask again.
    pub fn reply(&mut self, poll: &Poll) -> Reply {
        if self.has_left(poll) {
            return self.bare_reply(Directive::Wait);
        }
        self.act_on_time();
        let Some(directive) = self.directive(poll.worker) else {
            return self.bare_reply(Directive::Wait);
        };
        self.liveness.note_chief(poll.worker, &self.generation.scheduler);
        Reply {
            chief: self.generation.chief_state(poll),
            replica: self.generation.scheduler.replica_state(poll.worker),
            ..self.bare_reply(directive)
        }
    }

    fn bare_reply(&self, directive: Directive) -> Reply {
        let scheduler = &self.generation.scheduler;
        Reply {
            directive,
            version: scheduler.version(),
            total_steps: scheduler.total_steps(),
            score_parts: scheduler.config().score_parts,
            chief: None,
            replica: None,
        }
    }

    /// Does what is due because time has passed.
    fn act_on_time(&mut self) {
        if self.has_ended() || !self.effects.is_empty() {
            return;
        }
        let now = self.now;
        let Generation { scheduler, saves, next_plan_at, .. } = &mut self.generation;
        if saves.take_retry(now) {
            scheduler.request_save();
        }
        if scheduler.is_starved() && !scheduler.has_barrier() {
            let is_unsaved = scheduler.step() > saves.saved_step().max(self.job.first_step());
            if now >= *next_plan_at {
                let epoch = scheduler.progress().epoch;
                self.effects.due.push_back(Effect::PlanRound { epoch, now });
            } else if is_unsaved && saves.is_due_while_idle(self.job.model(), now) {
                scheduler.request_save();
            }
        }
        let is_check_due = now.saturating_sub(self.claim.last_at) >= CLAIM_CHECK_INTERVAL;
        if is_check_due && !self.claim.is_unreachable {
            self.check_claim(None);
        }
    }

    fn check_claim(&mut self, hook_phase_step: Option<u64>) {
        self.claim.last_at = self.now;
        self.claim.hook_phase_step = hook_phase_step;
        self.effects.due.push_back(Effect::CheckClaim);
    }

    /// `None` while the worker must wait for an effect.
    fn directive(&mut self, worker: usize) -> Option<Directive> {
        if self.effects.pauses_workers() || self.has_effect_due() {
            return None;
        }
        let directive = self.generation.scheduler.next(worker, self.now);
        if self.generation.scheduler.has_lost_weights() {
            self.roll_back(Some("every worker that had the dense weights was lost".into()), None);
            return None;
        }
        match directive {
            // No worker hears of the end before the summary is written.
            Directive::End(_) => self.ending().map(Directive::End),
            Directive::HookPhase { .. } => self.admit_hook_phase(directive),
            _ => Some(directive),
        }
    }

    /// The chief may write in a hook phase, and acts on metrics and checkpoints. So that waits until
    /// the folder is known to be this job's, and every effect is done.
    fn admit_hook_phase(&mut self, hook_phase: Directive) -> Option<Directive> {
        if !self.effects.is_empty() {
            return Some(Directive::Wait);
        }
        let step = self.generation.scheduler.step();
        if self.claim.hook_phase_step != Some(step) {
            self.check_claim(Some(step));
            return None;
        }
        Some(if self.generation.saves.is_backing_off() { Directive::Wait } else { hook_phase })
    }
}

/// Effects and their outcomes.
impl StateMachine {
    /// Whether [`StateMachine::take_effect`] would give one.
    pub fn has_effect_due(&self) -> bool {
        let must_conclude = self.has_ended() && self.summary.is_none();
        self.effects.running.is_none() && (must_conclude || !self.effects.due.is_empty())
    }

    /// The next effect, unless one is being carried out. The caller must bring its outcome to
    /// [`StateMachine::complete`], and then ask again.
    pub fn take_effect(&mut self) -> Option<Effect> {
        if !self.has_effect_due() {
            return None;
        }
        let effect = self.effects.due.pop_front().or_else(|| self.conclusion())?;
        self.effects.running = Some(effect.pauses_workers());
        Some(effect)
    }

    fn conclusion(&self) -> Option<Effect> {
        Some(Effect::Conclude(Box::new(Conclusion {
            ending: self.generation.scheduler.ended()?.clone(),
            newest: self.generation.saves.newest.clone(),
            failed_on_data: self.failed_on_data,
            is_replaced: self.is_replaced,
        })))
    }

    pub fn complete(&mut self, outcome: Outcome) {
        self.effects.running = None;
        self.effects.completed += 1;
        match outcome {
            Outcome::ClaimChecked(Err(error)) if error.is_lost_claim() => self.fail(&error),
            // Storage that does not answer is left for a save to find.
            Outcome::ClaimChecked(checked) => self.claim.is_unreachable = checked.is_err(),
            Outcome::RolledBack(start) => self.rolled_back(start),
            Outcome::RoundPlanned(round) => self.round_planned(round),
            Outcome::Evaluated(evaluation) => self.generation.evaluation = Some(*evaluation),
            Outcome::RunningMetrics { step, metrics } => {
                if let Some(record) = self.generation.scheduler.record_of(step) {
                    record.running = Some(metrics);
                }
            }
            Outcome::Drafted => {}
            Outcome::Published(published) => {
                if let Err(error) = self.published(published) {
                    self.fail(&error);
                }
            }
            Outcome::Concluded { summary, is_replaced } => {
                self.summary = Some(*summary);
                self.is_replaced = is_replaced;
            }
            Outcome::Panicked => self.give_up_after_panic(),
        }
    }

    /// Ends the run, and writes nothing more: the state can no longer be trusted.
    pub fn give_up_after_panic(&mut self) {
        let cause = "the coordinator has panicked";
        self.abort(cause.into());
        self.effects.due.clear();
        self.summary.get_or_insert_with(|| Summary::unwritten(cause.into()));
    }

    fn rolled_back(&mut self, start: Result<Box<GenerationStart>, Error>) {
        let rollback = self.rollback.take();
        let start = match start {
            Ok(start) => *start,
            Err(error) => return self.fail(&error),
        };
        let config = self.generation.scheduler.config().clone();
        let generation = Generation::new(start, &self.job, config, self.now);
        let lost = std::mem::replace(&mut self.generation, generation).scheduler;
        let scheduler = &mut self.generation.scheduler;
        for &worker in self.left.keys() {
            scheduler.leave(worker);
        }
        // The run may have been aborted meanwhile.
        if let Some(ending) = lost.ended() {
            scheduler.end(ending.clone());
        }
        if let Some(Rollback { loss: Some(loss) }) = rollback {
            self.liveness.note_rollback(
                &loss,
                lost.step(),
                scheduler.step(),
                scheduler.generation(),
            );
        }
        if self.is_interrupted {
            self.interrupt();
        }
    }

    fn round_planned(&mut self, round: Result<NextRound, Error>) {
        let Generation { scheduler, next_plan_at, .. } = &mut self.generation;
        match round {
            Ok(NextRound::Planned { batches }) => scheduler.begin_round(batches),
            Ok(NextRound::NotYet { pause }) => *next_plan_at = self.now + pause,
            Ok(NextRound::NoMore) => scheduler.finish(),
            Err(error) => scheduler.save_and_end(Ending::Failed(error.to_string()), None),
        }
    }

    fn published(&mut self, published: Result<Box<Published>, Error>) -> Result<(), Error> {
        let model = self.job.model();
        let Generation { scheduler, saves, .. } = &mut self.generation;
        let Published { manifest, pruned } = match published {
            Ok(published) => *published,
            Err(error) => return saves.publish_failed(error, model, scheduler, self.now),
        };
        saves.published(manifest, model);
        match pruned {
            Err(error) if error.is_transient() => {
                tracing::warn!("old checkpoints stay until the next save: {error}")
            }
            pruned => pruned?,
        }
        // Leaving the barrier may commit a step that was complete.
        let step_before = scheduler.step();
        saves.finish(scheduler, self.now);
        self.validate_new_step(step_before);
        Ok(())
    }
}
