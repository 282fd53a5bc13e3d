//! What each report of a worker leads to.

use xdl_protocol::Ending;

use super::effect::Damage;
use super::generation::Generation;
use super::state::StateMachine;
use crate::messages::{HookOutcome, Poll, Report, WorkerFailure};

impl StateMachine {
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
        if let Some(number) = poll.unused_ticket
            && is_current
        {
            scheduler.take_back_ticket(number);
        }
        // The last checkpoint is whole by then, so nothing that a straggler says can matter.
        let is_ending = saves.is_publishing_last() || scheduler.ended().is_some();
        if let Some(report) = report
            && is_current
            && !is_ending
        {
            let step_before = self.generation.scheduler.step();
            self.take_report(poll, report);
            self.validate_new_step(step_before);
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
            Report::StreamQuiet(batch) => scheduler.stream_is_quiet(poll.worker, batch, now),
            Report::StreamReady(batch) => scheduler.stream_is_ready(batch),
            Report::TowersUpdated { end_step } => scheduler.towers_updated(end_step),
            Report::Flushed { merge } => scheduler.flushed(poll.worker, merge),
            Report::Contributed { merge } => scheduler.contributed(poll.worker, merge),
            Report::Measured { scale } => scheduler.measured(poll.step, scale, now),
            Report::Scored { part, predictions } => {
                self.effects.due.extend(self.generation.scored(poll.step, part, predictions, now))
            }
            Report::NeedsBarrier => scheduler.request_barrier(),
            Report::NeedsEvaluation if is_in_hook_phase => {
                scheduler.evaluate(now);
            }
            Report::NeedsVerdict if is_in_hook_phase => self.generation.request_verdict(now),
            Report::HooksDone(outcome) if is_in_hook_phase => self.hooks_done(outcome),
            Report::NeedsEvaluation | Report::NeedsVerdict | Report::HooksDone(_) => {}
            Report::Saved(save, saved) => {
                self.effects.due.extend(saves.begin_publishing(save, saved));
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
}
