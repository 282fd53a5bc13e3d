//! The state machine's state, and the events that come from outside a poll.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use xdl_job::{Error, Job, Summary};
use xdl_protocol::{Ending, Version};

use super::effect::{Conclusion, Damage, Effect, GenerationStart};
use super::generation::Generation;
use super::liveness::Liveness;
use crate::config::Config;
use crate::messages::Poll;
use crate::scheduler::{Revision, Staleness};

pub(crate) struct StateMachine {
    pub(super) job: Job,
    pub(super) generation: Generation,
    pub(super) liveness: Liveness,
    pub(super) effects: EffectQueue,
    /// The latest time that any event has brought.
    pub(super) now: Duration,
    /// Each worker that has left, with its process. What that sent before may still arrive, and
    /// must not bring it back.
    pub(super) left: BTreeMap<usize, u64>,
    pub(super) claim: ClaimChecks,
    /// Set from the time when a rollback is asked for until it is done.
    pub(super) rollback: Option<Rollback>,
    pub(super) is_interrupted: bool,
    pub(super) failed_on_data: bool,
    /// Whether another process has claimed a later generation, or the folder is no longer this run's.
    pub(super) is_replaced: bool,
    /// Set once the run has ended and its summary is written.
    pub(super) summary: Option<Summary>,
}

#[derive(Default)]
pub(super) struct EffectQueue {
    pub(super) due: VecDeque<Effect>,
    pub(super) running: Option<RunningEffect>,
    pub(super) completed: u64,
}

/// What must be known of the effect that is being carried out.
#[derive(Clone, Copy)]
pub(super) struct RunningEffect {
    pauses_workers: bool,
    pub(super) is_conclusion: bool,
}

impl EffectQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty() && self.running.is_none()
    }

    pub(super) fn pauses_workers(&self) -> bool {
        self.running.is_some_and(|running| running.pauses_workers)
            || self.due.iter().any(Effect::pauses_workers)
    }
}

pub(super) struct ClaimChecks {
    pub(super) last_at: Duration,
    /// The step of the hook phase that the last check was for.
    pub(super) hook_phase_step: Option<u64>,
    /// Whether storage did not answer it. The next would hold training up again, so it waits for a hook phase.
    pub(super) is_unreachable: bool,
}

pub(super) struct Rollback {
    /// What was lost, for the log. A damaged checkpoint or a request is logged where it is dealt with.
    pub(super) loss: Option<String>,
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
    /// Set in a run that has a gate.
    pub gate: Option<GateStatus>,
    pub staleness: Staleness,
    /// Where the run follows a topic: the messages that wait to be learnt.
    pub lag: Option<u64>,
    pub skipped_rows: u64,
    pub claim_hash: u64,
    /// Whether another job has taken the run's folder over.
    pub is_replaced: bool,
    /// Whether the run has ended, and its summary is still being written.
    pub is_concluding: bool,
    /// Set once the run has ended and its summary is written.
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct GateStatus {
    /// Whether the newest checkpoint is held back.
    pub is_holding: bool,
    /// The step of the newest one that has passed, or 0.
    pub passed_step: u64,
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
    pub(super) fn ending(&self) -> Option<Ending> {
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
            gate: self.generation.verdicts.as_ref().map(|_| self.gate_status()),
            staleness: scheduler.staleness(),
            lag: scheduler.lag(),
            skipped_rows: scheduler.progress().skipped_rows,
            claim_hash: self.generation.claim_hash,
            is_replaced: self.is_replaced,
            is_concluding: self.has_ended() && self.summary.is_none(),
            ending: self.ending(),
        }
    }

    fn gate_status(&self) -> GateStatus {
        let saves = &self.generation.saves;
        match saves.newest.as_ref().and_then(|newest| newest.held_back()) {
            Some(held) => {
                GateStatus { is_holding: true, passed_step: held.passed_step.unwrap_or(0) }
            }
            None => GateStatus { is_holding: false, passed_step: saves.saved_step() },
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.generation.scheduler.ended().is_some()
    }

    pub(super) fn has_left(&self, poll: &Poll) -> bool {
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

    /// Names the worker whose poll is carrying out effects, or none. It is not stuck, however long that takes.
    pub fn excuse(&mut self, worker: Option<usize>) {
        self.generation.scheduler.excuse(worker);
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

    pub(super) fn fail(&mut self, error: &Error) {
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

    pub(super) fn roll_back(&mut self, loss: Option<String>, damage: Option<Damage>) {
        self.rollback = Some(Rollback { loss });
        self.effects.due.push_back(Effect::RollBack { damage });
    }
}

/// Effects.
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
        if self.has_ended() {
            self.effects.due.retain(|effect| !matches!(effect, Effect::RollBack { .. }));
        }
        let effect = self.effects.due.pop_front().or_else(|| self.conclusion())?;
        self.effects.running = Some(RunningEffect {
            pauses_workers: effect.pauses_workers(),
            is_conclusion: matches!(effect, Effect::Conclude(_)),
        });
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

    pub(super) fn validate_new_step(&mut self, step_before: u64) {
        if self.generation.scheduler.step() > step_before {
            self.effects.due.extend(self.generation.validate_step(&self.job));
        }
    }
}
