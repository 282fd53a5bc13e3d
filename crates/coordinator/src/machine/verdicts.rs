//! A generation's gate, between the workers' reports and the checkpoints.
//!
//! ```text
//! the chief is about to save -> the weights are evaluated, if there are rows -> the gate judges them
//!   -> the hooks hear the verdict -> the manifest holds it
//! ```

use std::time::Duration;

use xdl_checkpoint::{Judgement, Manifest};
use xdl_gate::{Gate, Judged};

use super::evaluation::Evaluation;
use crate::scheduler::Scheduler;

pub(super) struct Verdicts {
    pub gate: Gate,
    /// The judgement of the weights at the barrier, until a manifest takes it.
    pending: Option<Judged>,
}

impl Verdicts {
    pub fn new(gate: Gate, scheduler: &mut Scheduler) -> Verdicts {
        if gate.needs_reference(scheduler.step()) {
            scheduler.request_barrier();
        }
        Verdicts { gate, pending: None }
    }

    /// Begins an evaluation if the weights at the barrier are the ones that later checkpoints are held
    /// to, and have had none. Returns whether it did.
    pub fn evaluate_reference(&self, scheduler: &mut Scheduler, now: Duration) -> bool {
        let is_due = self.gate.needs_reference(scheduler.step()) && !scheduler.is_ending();
        is_due && scheduler.evaluate(now)
    }

    pub fn evaluated(&mut self, evaluation: &Evaluation) {
        if self.gate.needs_reference(evaluation.step) {
            self.gate.set_reference(evaluation.step, evaluation.judged_metrics.clone());
        }
    }

    /// Judges the weights at the barrier, or begins the `evaluation` that that needs first.
    pub fn request(
        &mut self,
        evaluation: Option<&Evaluation>,
        scheduler: &mut Scheduler,
        now: Duration,
    ) {
        let step = scheduler.step();
        if self.gate.evaluates() && evaluation.is_none() && !scheduler.is_failing() {
            scheduler.evaluate(now);
        } else if self.judgement_of(step).is_none() {
            self.pending = Some(self.judge(evaluation, scheduler));
        }
    }

    fn judge(&mut self, evaluation: Option<&Evaluation>, scheduler: &Scheduler) -> Judged {
        let ends_round = scheduler.progress().remaining.is_empty();
        self.gate.judge(scheduler.step(), ends_round, evaluation.map(|own| &own.judged_metrics))
    }

    pub fn judgement_of(&self, step: u64) -> Option<&Judgement> {
        self.pending.as_ref().map(|judged| &judged.judgement).filter(|own| own.step == step)
    }

    pub fn add_to(
        &mut self,
        manifest: &mut Manifest,
        evaluation: Option<&Evaluation>,
        scheduler: &Scheduler,
    ) {
        let step = manifest.step;
        let pending = self.pending.take().filter(|judged| judged.judgement.step == step);
        let Judged { judgement, state } =
            pending.unwrap_or_else(|| self.judge(evaluation, scheduler));
        manifest.gate = Some(judgement);
        manifest.gate_state = Some(state);
    }
}
