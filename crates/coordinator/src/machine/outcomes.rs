//! What the outcome of each effect leads to.

use xdl_checkpoint::Portion;
use xdl_job::{Error, NextRound, Summary};
use xdl_protocol::Ending;

use super::effect::{GenerationStart, Outcome, Published};
use super::generation::Generation;
use super::state::{Rollback, StateMachine};

const PANICKED: &str = "the coordinator has panicked";

impl StateMachine {
    pub fn complete(&mut self, outcome: Outcome) {
        let effect = self.effects.running.take();
        self.effects.completed += 1;
        match outcome {
            Outcome::ClaimChecked(Err(error)) if error.is_lost_claim() => self.fail(&error),
            // Storage that does not answer is left for a save to find.
            Outcome::ClaimChecked(checked) => {
                self.claim.is_unreachable = checked.is_err();
                // The interval begins now, or a slow check would be followed at once by another.
                self.claim.last_at = self.now;
                if matches!(checked, Ok(true)) && self.may_roll_back() {
                    self.roll_back(None, None);
                }
            }
            Outcome::RolledBack(start) => self.rolled_back(start),
            Outcome::RoundPlanned { round, portions, lag } => {
                self.generation.scheduler.set_lag(lag);
                self.round_planned(round, &portions)
            }
            Outcome::Evaluated(evaluation) => self.generation.evaluated(*evaluation),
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
            Outcome::Panicked if effect.is_some_and(|effect| effect.is_conclusion) => {
                self.give_up_after_panic()
            }
            Outcome::Panicked => {
                self.abort(PANICKED.into());
                self.effects.due.clear();
            }
        }
    }

    /// Ends the run, and writes nothing more: the state can no longer be trusted.
    pub fn give_up_after_panic(&mut self) {
        self.abort(PANICKED.into());
        self.effects.due.clear();
        self.summary.get_or_insert_with(|| Summary::unwritten(PANICKED.into()));
    }

    /// A run that is about to end leaves a request to the command that has made it.
    fn may_roll_back(&self) -> bool {
        let Generation { scheduler, saves, .. } = &self.generation;
        let is_ending = self.has_ended() || scheduler.is_ending() || saves.is_publishing_last();
        self.rollback.is_none() && !is_ending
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

    fn round_planned(&mut self, round: Result<NextRound, Error>, portions: &[Portion]) {
        let Generation { scheduler, next_plan_at, verdicts, .. } = &mut self.generation;
        match round {
            Ok(NextRound::Planned { batches }) => {
                scheduler.begin_round(batches);
                if let Some(verdicts) = verdicts {
                    verdicts.gate.begin_round(portions);
                }
            }
            Ok(NextRound::NotYet { pause }) => *next_plan_at = self.now + pause,
            Ok(NextRound::NoMore) => scheduler.finish(),
            Err(error) => scheduler.save_and_end(Ending::Failed(error.to_string()), None),
        }
    }

    fn published(&mut self, published: Result<Box<Published>, Error>) -> Result<(), Error> {
        let model = self.job.model();
        let Generation { scheduler, saves, verdicts, .. } = &mut self.generation;
        let Published { manifest, pruned } = match published {
            Ok(published) => *published,
            Err(error) => return saves.publish_failed(error, model, scheduler, self.now),
        };
        if let Some(verdicts) = verdicts
            && let Some(judgement) = &manifest.gate
        {
            verdicts.gate.published(judgement);
        }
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
