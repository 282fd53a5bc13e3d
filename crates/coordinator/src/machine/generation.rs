//! All that starts afresh when a run goes back to a checkpoint.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};
use xdl_checkpoint::EVALUATION_DUE;
use xdl_inference::Predictions;
use xdl_job::Job;
use xdl_protocol::Ending;

use super::cursor::manifest_of;
use super::effect::{Effect, GenerationStart};
use super::evaluation::Evaluation;
use super::saves::Saves;
use super::verdicts::Verdicts;
use crate::config::Config;
use crate::messages::{ChiefState, HookOutcome, Poll, Trained};
use crate::scheduler::Scheduler;

/// With no new checkpoint between them, this many rollbacks fail the run.
const MOST_ROLLBACKS: u64 = 3;
/// With this many validated rows there is a log point, whatever `log_every_steps` says.
const MOST_VALIDATED_ROWS: usize = 1 << 20;

pub(super) struct Generation {
    pub scheduler: Scheduler,
    pub claim_hash: u64,
    pub saves: Saves,
    /// The last evaluation, which may be of earlier weights.
    evaluation: Option<Evaluation>,
    /// Set in a run that has a gate.
    pub verdicts: Option<Verdicts>,
    /// When a starved run may next ask its source for a round.
    pub next_plan_at: Duration,
    /// The step of the last hook phase.
    hooks_step: u64,
    /// The hooks' states after it.
    hooks: Map<String, Value>,
    /// The parts of the evaluation that is under way.
    scored_parts: BTreeMap<usize, Predictions>,
    /// Progressive validation since the last log point, by batch, so that a batch counts once.
    validated: BTreeMap<u64, Predictions>,
    validated_rows: usize,
}

impl Generation {
    pub fn new(start: GenerationStart, job: &Job, config: Config, now: Duration) -> Generation {
        let GenerationStart { generation, claim_hash, rollbacks, progress, manifest, gate } = start;
        let step = progress.step;
        let mut scheduler = Scheduler::new(config, generation, progress, now);
        let hooks = manifest.as_ref().map(|manifest| manifest.hooks.clone()).unwrap_or_default();
        if hooks.contains_key(EVALUATION_DUE) {
            scheduler.request_barrier();
        }
        if rollbacks >= MOST_ROLLBACKS {
            let help = "find out why processes are being lost, such as for lack of memory, or save more often; the same command resumes";
            scheduler.end(Ending::Failed(format!(
                "the run has gone back to step {step} {rollbacks} times with no new checkpoint\n  help: {help}"
            )));
        }
        Generation {
            verdicts: gate.map(|gate| Verdicts::new(gate, &mut scheduler)),
            scheduler,
            claim_hash,
            saves: Saves::new(manifest, job.model(), now),
            evaluation: None,
            next_plan_at: now,
            hooks_step: step,
            hooks,
            scored_parts: BTreeMap::new(),
            validated: BTreeMap::new(),
            validated_rows: 0,
        }
    }

    fn current_evaluation(&self) -> Option<&Evaluation> {
        self.evaluation.as_ref().filter(|evaluation| evaluation.step == self.scheduler.step())
    }

    pub fn evaluated(&mut self, evaluation: Evaluation) {
        if let Some(verdicts) = &mut self.verdicts {
            verdicts.evaluated(&evaluation);
        }
        self.evaluation = Some(evaluation);
    }

    pub fn request_verdict(&mut self, now: Duration) {
        let evaluation = self.evaluation.as_ref().filter(|own| own.step == self.scheduler.step());
        if let Some(verdicts) = &mut self.verdicts {
            verdicts.request(evaluation, &mut self.scheduler, now);
        }
    }

    /// `None` unless the worker of `poll` is chief.
    pub fn chief_state(&mut self, poll: &Poll) -> Option<ChiefState> {
        let term = self.scheduler.term_of(poll.worker)?;
        let is_new = poll.generation != self.scheduler.generation() || poll.term != term;
        let seen_step = if is_new { self.hooks_step } else { poll.seen_step };
        let step = self.scheduler.step();
        Some(ChiefState {
            term,
            hooks: is_new.then(|| self.hooks.clone()),
            records: self.scheduler.records_after(seen_step),
            has_barrier: self.scheduler.has_barrier(),
            saved_step: self.saves.saved_step(),
            parent: self.saves.parent_step(),
            saving: self.saves.pending(&self.scheduler, term),
            metrics: self.current_evaluation().map(|evaluation| evaluation.metrics.clone()),
            judgement: self.verdicts.as_ref().and_then(|own| own.judgement_of(step)).cloned(),
        })
    }

    pub fn trained(
        &mut self,
        poll: &Poll,
        trained: Trained,
        predictions: Option<Predictions>,
        now: Duration,
    ) {
        if let Some(predictions) = predictions
            && self.scheduler.awaits(trained.batch)
        {
            self.validated_rows += predictions.rows();
            self.validated.insert(trained.batch, predictions);
        }
        if let Some(verdicts) = &mut self.verdicts
            && let Some(sums) = trained.gate_sums.as_ref().filter(|_| !trained.is_blank)
            && self.scheduler.awaits(trained.batch)
        {
            let progress = self.scheduler.progress();
            verdicts.gate.observe(sums, progress.step + 1, progress.epoch);
        }
        self.scheduler.trained(poll.worker, poll.step, trained, now);
    }

    /// Asks for progressive validation's metrics, if the step just committed is a log point.
    pub fn validate_step(&mut self, job: &Job) -> Option<Effect> {
        if !job.source.is_online() {
            return None;
        }
        let step = self.scheduler.step();
        let is_log_point = step.is_multiple_of(job.model().train.log_every_steps)
            || step == self.scheduler.total_steps()
            || self.scheduler.record_of(step)?.ends_epoch
            || self.validated_rows >= MOST_VALIDATED_ROWS;
        if !is_log_point {
            return None;
        }
        self.validated_rows = 0;
        let batches = std::mem::take(&mut self.validated).into_values().collect();
        Some(Effect::RunningMetrics { step, batches })
    }

    /// Takes in a part of an evaluation. With the last part, it asks for the metrics.
    pub fn scored(
        &mut self,
        step: u64,
        part: usize,
        predictions: Predictions,
        now: Duration,
    ) -> Option<Effect> {
        if !self.scheduler.scored(step, part, now) {
            return None;
        }
        self.scored_parts.insert(part, predictions);
        if self.scored_parts.len() < self.scheduler.config().score_parts {
            return None;
        }
        let parts = std::mem::take(&mut self.scored_parts).into_values().collect();
        Some(Effect::Evaluate { step, parts })
    }

    /// Ends the hook phase. If the chief has begun a save, it asks for the manifest's draft.
    pub fn hooks_done(
        &mut self,
        outcome: HookOutcome,
        job: &Job,
        has_bad_row: bool,
        now: Duration,
    ) -> Option<Effect> {
        let HookOutcome { hooks, save, is_best, ending } = outcome;
        let step = self.scheduler.step();
        if !self.saves.accepts(step, save) {
            return None;
        }
        self.hooks_step = step;
        self.hooks = hooks;
        let Some(save) = save else {
            match ending {
                Some(ending) => self.scheduler.end(ending),
                None => self.scheduler.leave_barrier(self.saves.saved_step() == step, now),
            }
            return None;
        };
        let mut manifest = manifest_of(job, &self.scheduler, ending.as_ref());
        manifest.hooks = self.hooks.clone();
        // An online run is served as it goes, and its scores should not jump between evaluations.
        if let Some(newest) = &self.saves.newest
            && job.source.is_online()
            && job.model().data.calibrate
        {
            manifest.calibration.clone_from(&newest.calibration);
        }
        let evaluation = self.evaluation.as_ref().filter(|own| own.step == step);
        if let Some(evaluation) = evaluation {
            evaluation.add_to(&mut manifest, job.model());
        }
        if let Some(verdicts) = &mut self.verdicts {
            verdicts.add_to(&mut manifest, evaluation, &self.scheduler);
        }
        let remaining = self.scheduler.progress().remaining.clone();
        self.saves.begin(save, is_best, ending, &mut manifest, &mut self.scheduler, now);
        Some(Effect::DraftManifest { manifest: Box::new(manifest), remaining, has_bad_row })
    }
}
