//! What a worker is told, and what must be done before it can be.

use std::time::Duration;

use xdl_protocol::Progress;

use super::effect::Effect;
use super::generation::Generation;
use super::state::StateMachine;
use crate::messages::{Directive, Lookahead, Poll, Reply};

/// Between two looks at whether the folder is still this job's. There is also one before each hook phase.
const CLAIM_CHECK_INTERVAL: Duration = Duration::from_secs(5);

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
        let lookahead = match directive {
            Directive::Train { batch, .. } => {
                self.generation.scheduler.look_ahead(batch, poll.head_start)
            }
            _ => Lookahead::default(),
        };
        Reply {
            lookahead,
            chief: self.generation.chief_state(poll),
            replica: self.generation.scheduler.replica_state(poll.worker),
            ..self.bare_reply(directive)
        }
    }

    fn bare_reply(&self, directive: Directive) -> Reply {
        let scheduler = &self.generation.scheduler;
        Reply {
            directive,
            lookahead: Lookahead::default(),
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
        if scheduler.waits_for_rows() && !scheduler.has_barrier() {
            let is_unsaved = scheduler.step() > saves.saved_step().max(self.job.first_step());
            let model = self.job.model();
            let is_plan_due = scheduler.is_starved() && now >= *next_plan_at;
            let is_idle = !is_plan_due && scheduler.lag().is_none_or(|lag| lag == 0);
            // The chief counts only training time, of which a steady stream of short rounds has little.
            let may_save = is_idle || model.checkpoint.every_seconds.is_some();
            if is_unsaved && may_save && saves.is_due_while_idle(model, now) {
                scheduler.request_save();
            } else if is_plan_due {
                let Progress { epoch, skipped_rows, .. } = *scheduler.progress();
                self.effects.due.push_back(Effect::PlanRound { epoch, skipped_rows, now });
            }
        }
        let is_check_due = now.saturating_sub(self.claim.last_at) >= CLAIM_CHECK_INTERVAL;
        if is_check_due && !self.claim.is_unreachable {
            self.check_claim(None);
        }
    }

    fn check_claim(&mut self, hook_phase_step: Option<u64>) {
        self.claim.hook_phase_step = hook_phase_step;
        self.effects.due.push_back(Effect::CheckClaim);
    }

    /// `None` while the worker must wait for an effect.
    fn directive(&mut self, worker: usize) -> Option<Directive> {
        if self.effects.pauses_workers() || self.has_effect_due() {
            return None;
        }
        let directive = self.generation.scheduler.next(worker, self.now);
        if let Some(loss) = self.generation.scheduler.lost_weights() {
            self.roll_back(Some(loss), None);
            return None;
        }
        match directive {
            // No worker hears of the end before the summary is written.
            Directive::End(_) => self.ending().map(Directive::End),
            Directive::HookPhase { .. } => self.admit_hook_phase(worker, directive),
            _ => Some(directive),
        }
    }

    /// The chief may write in a hook phase, and acts on metrics and checkpoints. So that waits until
    /// the folder is known to be this job's, and every effect is done.
    fn admit_hook_phase(&mut self, worker: usize, hook_phase: Directive) -> Option<Directive> {
        if !self.effects.is_empty() {
            return Some(Directive::Wait);
        }
        let step = self.generation.scheduler.step();
        if self.claim.hook_phase_step != Some(step) {
            self.check_claim(Some(step));
            return None;
        }
        let Generation { scheduler, saves, verdicts, .. } = &mut self.generation;
        if verdicts.as_ref().is_some_and(|own| own.evaluate_reference(scheduler, self.now)) {
            return Some(scheduler.next(worker, self.now));
        }
        Some(if saves.is_backing_off() { Directive::Wait } else { hook_phase })
    }
}
