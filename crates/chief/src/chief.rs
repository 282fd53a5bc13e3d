//! The chief's duties: run the hooks, meet their requests at a barrier, and see saves through.

use std::io;

use serde_json::{Map, Value};
use xdl_checkpoint::{EVALUATION_DUE, Judgement, RunFolder};
use xdl_coordinator::{
    ChiefState, Directive, HookOutcome, PendingSave, Readings, Reply, Report, StepRecord,
};
use xdl_job::{Error, Job};
use xdl_model_server::{Save, Store};
use xdl_protocol::{Ending, Version};

use crate::hook::{Hook, Requests, Start};
use crate::hooks::standard_hooks;

/// Any worker may become chief, so each process has one of these ready.
pub struct Chief {
    hooks: Vec<Box<dyn Hook>>,
    has_eval_rows: bool,
    is_gated: bool,
    term: Term,
    evaluated_step: Option<u64>,
    /// What the hooks have asked for since the last hook phase.
    requests: Requests,
}

/// One worker's time as chief.
#[derive(Clone, Copy, Debug, Default)]
pub struct Term {
    generation: u64,
    /// 0 if the worker is not chief.
    pub number: u64,
    /// The last step that the hooks have seen.
    pub seen_step: u64,
}

fn hook_failed(error: io::Error) -> Error {
    Error::Other(error.to_string())
}

/// The report on the save that is under way, once every server has written its files.
pub fn collect_save(
    store: &dyn Store,
    version: &Version,
    state: &ChiefState,
) -> Result<Option<Report>, Error> {
    let Some(PendingSave { save, is_awaited }) = state.saving else { return Ok(None) };
    let saved = store.finish_save(version.generation, save, is_awaited)?;
    Ok(saved.map(|saved| Report::Saved(save, saved)))
}

/// Begins an increment on `parent` if every server can make one, and otherwise a full save.
fn begin_save(store: &dyn Store, version: &Version, parent: Option<u64>) -> Result<Save, Error> {
    if parent.is_some() && store.begin_save(version, parent)? {
        return Ok(Save { step: version.step, parent });
    }
    store.begin_save(version, None)?;
    Ok(Save { step: version.step, parent: None })
}

impl Chief {
    /// `extra` hooks run after those that the model file asks for.
    pub fn new(job: &Job, run: &RunFolder, extra: Vec<Box<dyn Hook>>) -> Chief {
        let mut hooks = standard_hooks(job, run);
        hooks.extend(extra);
        Chief {
            hooks,
            has_eval_rows: job.model().data.evaluates(),
            is_gated: job.is_gated(),
            term: Term::default(),
            evaluated_step: None,
            requests: Requests::default(),
        }
    }

    pub fn term_in(&self, generation: u64) -> Term {
        if self.term.generation == generation { self.term } else { Term::default() }
    }

    /// Shows the hooks the steps that they have not seen. `read` measures what a log point shows. A
    /// report comes back if the hooks cannot let the reply's directive go ahead.
    pub fn show_steps(
        &mut self,
        reply: &Reply,
        state: &ChiefState,
        read: impl Fn(&StepRecord) -> Option<Readings>,
    ) -> Result<Option<Report>, Error> {
        if let Some(hook_states) = &state.hooks
            && self.term_in(reply.version.generation).number != state.term
        {
            self.begin_term(reply, state, hook_states)?;
        }
        for record in &state.records {
            if record.step <= self.term.seen_step {
                continue;
            }
            self.term.seen_step = record.step;
            let mut record = record.clone();
            record.readings = read(&record);
            for hook in &mut self.hooks {
                self.requests |= hook.after_step(&record).map_err(hook_failed)?;
            }
        }
        if let Directive::Train { .. } = reply.directive {
            for hook in &mut self.hooks {
                hook.before_step(reply.version.step);
            }
        }
        let needs_barrier = self.requests != Requests::default() && !state.has_barrier;
        Ok(needs_barrier.then_some(Report::NeedsBarrier))
    }

    fn begin_term(
        &mut self,
        reply: &Reply,
        state: &ChiefState,
        hook_states: &Map<String, Value>,
    ) -> Result<(), Error> {
        let step = state.records.first().map_or(reply.version.step, |record| record.step - 1);
        self.term =
            Term { generation: reply.version.generation, number: state.term, seen_step: step };
        self.evaluated_step = None;
        self.requests = Requests::default();
        self.requests.evaluate = hook_states.get(EVALUATION_DUE) == Some(&step.into());
        for hook in &mut self.hooks {
            let start =
                Start { step, total_steps: reply.total_steps, state: hook_states.get(hook.name()) };
            hook.begin(&start).map_err(hook_failed)?;
        }
        Ok(())
    }

    /// Takes the hook phase one move further: it asks for an evaluation, waits for the last save,
    /// asks for the gate's verdict, or begins a save if one is due and concludes.
    pub fn hook_phase(
        &mut self,
        store: &dyn Store,
        version: &Version,
        state: &ChiefState,
        mut ending: Option<Ending>,
        must_save: bool,
    ) -> Result<Option<Report>, Error> {
        if state.awaits_save() {
            return Ok(None);
        }
        let step = version.step;
        let has_failed = matches!(ending, Some(Ending::Failed(_)));
        let has_finished = ending == Some(Ending::Finished);
        let wants_metrics = self.requests.evaluate || self.requests.stop || has_finished;
        let is_evaluation_due =
            wants_metrics && self.has_eval_rows && self.evaluated_step != Some(step);
        if is_evaluation_due && !has_failed {
            let Some(metrics) = &state.metrics else { return Ok(Some(Report::NeedsEvaluation)) };
            self.evaluated_step = Some(step);
            for hook in &mut self.hooks {
                self.requests |= hook.after_evaluation(step, metrics).map_err(hook_failed)?;
            }
        }
        if self.requests.stop && !has_failed && !has_finished {
            ending = Some(Ending::StoppedEarly);
        }

        let is_final = matches!(ending, Some(Ending::Finished | Ending::StoppedEarly));
        let is_best = self.requests.keep_as_best;
        let is_save_wanted = (self.requests.save || must_save) && step > state.saved_step;
        let saves = is_final || is_best || is_save_wanted;
        if saves && let Some(PendingSave { save: earlier, .. }) = state.saving {
            let saved = store.finish_save(version.generation, earlier, true)?;
            return Ok(saved.map(|saved| Report::Saved(earlier, saved)));
        }
        let judgement = state.judgement.as_ref().filter(|_| saves);
        if saves && self.is_gated && judgement.is_none() {
            return Ok(Some(Report::NeedsVerdict));
        }
        // A run that has failed is saved whatever its hooks can still do.
        if let Err(error) = self.conclude_hooks(judgement)
            && !has_failed
        {
            return Err(hook_failed(error));
        }
        let mut save = None;
        if saves {
            let parent = state.parent.filter(|&parent| parent < step && !is_final);
            save = Some(begin_save(store, version, parent)?);
        }

        self.requests = Requests::default();
        let mut hooks = self.hook_states();
        if is_evaluation_due && has_failed {
            hooks.insert(EVALUATION_DUE.into(), step.into());
        }
        Ok(Some(Report::HooksDone(HookOutcome { hooks, save, is_best, ending })))
    }

    fn conclude_hooks(&mut self, judgement: Option<&Judgement>) -> io::Result<()> {
        for hook in &mut self.hooks {
            if let Some(judgement) = judgement {
                hook.after_verdict(judgement)?;
            }
            hook.flush()?;
        }
        Ok(())
    }

    fn hook_states(&self) -> Map<String, Value> {
        self.hooks.iter().filter_map(|hook| Some((hook.name().to_owned(), hook.state()?))).collect()
    }

    pub fn end(&mut self, ending: &Ending) {
        for hook in &mut self.hooks {
            hook.end(ending);
        }
    }
}
