//! The chief's duties: run the hooks, and meet their requests while the run is held.

use std::io;

use serde_json::Map;
use xdl_checkpoint::RunFolder;
use xdl_coordinator::{Directive, Ending, Readings, StepRecord};
use xdl_model_server::{Save, Store};

use crate::{Briefing, Error, Hook, Job, Reply, Report, Requests, Review, Start, hooks};

/// Among the hooks' states: a step whose evaluation a failure has put off until the resume.
pub(crate) const EVALUATION_DUE: &str = "evaluation_due";

/// Any worker may become chief, so each process has one of these ready.
pub struct Chief {
    hooks: Vec<Box<dyn Hook>>,
    evaluates: bool,
    /// The generation and term that the rest belongs to.
    office: (u64, u64),
    seen: u64,
    evaluated: Option<u64>,
    requests: Requests,
}

fn failed(error: io::Error) -> Error {
    Error::Other(error.to_string())
}

impl Chief {
    /// `extra` hooks run after those that the model file asks for.
    pub fn new(job: &Job, run: &RunFolder, extra: Vec<Box<dyn Hook>>) -> Chief {
        let hooks = hooks::standard(job, run).into_iter().chain(extra).collect();
        Chief {
            hooks,
            evaluates: job.model().data.evaluates(),
            office: (0, 0),
            seen: 0,
            evaluated: None,
            requests: Requests::default(),
        }
    }

    /// Its term in `generation`, or 0, and the last step that the hooks have seen.
    pub(crate) fn standing(&self, generation: u64) -> (u64, u64) {
        if self.office.0 == generation { (self.office.1, self.seen) } else { (0, 0) }
    }

    /// Shows the hooks what has happened. A report comes back if they cannot let the directive go ahead.
    pub(crate) fn brief(
        &mut self,
        reply: &Reply,
        briefing: &Briefing,
        read: impl Fn(&StepRecord) -> Option<Readings>,
    ) -> Result<Option<Report>, Error> {
        let office = (reply.version.generation, briefing.term);
        if let Some(states) = briefing.hooks.as_ref().filter(|_| self.office != office) {
            let step =
                briefing.records.first().map_or(reply.version.step, |record| record.step - 1);
            (self.office, self.seen, self.evaluated, self.requests) =
                (office, step, None, Requests::default());
            self.requests.evaluate = states.get(EVALUATION_DUE) == Some(&step.into());
            for hook in &mut self.hooks {
                hook.begin(&Start {
                    step,
                    total_steps: reply.total_steps,
                    state: states.get(hook.name()),
                })
                .map_err(failed)?;
            }
        }
        let seen = self.seen;
        for record in briefing.records.iter().filter(|record| record.step > seen) {
            self.seen = record.step;
            let record = &mut record.clone();
            record.readings = read(record);
            for hook in &mut self.hooks {
                self.requests |= hook.after_step(record).map_err(failed)?;
            }
        }
        if matches!(reply.directive, Directive::Train { .. }) {
            self.hooks.iter_mut().for_each(|hook| hook.before_step(reply.version.step));
        }
        let must_ask = self.requests != Requests::default() && !briefing.is_holding;
        Ok(must_ask.then_some(Report::Hold))
    }

    /// Takes the review one move further: it asks for an evaluation, waits for the last save, or
    /// begins a save and concludes.
    pub(crate) fn review(
        &mut self,
        store: &dyn Store,
        reply: &Reply,
        mut ending: Option<Ending>,
        must_save: bool,
    ) -> Result<Option<Report>, Error> {
        let (step, briefing) =
            (reply.version.step, reply.briefing.as_ref().expect("a review is the chief's"));
        let has_failed = matches!(ending, Some(Ending::Failed(_)));
        let wanted =
            self.requests.evaluate || self.requests.stop || ending == Some(Ending::Finished);
        if wanted && self.evaluates && !has_failed && self.evaluated != Some(step) {
            let Some(metrics) = &briefing.metrics else { return Ok(Some(Report::Evaluate)) };
            self.evaluated = Some(step);
            for hook in &mut self.hooks {
                self.requests |= hook.after_evaluation(step, metrics).map_err(failed)?;
            }
        }
        let Requests { save, stop, keep_as_best: is_best, .. } = self.requests;
        if stop && !has_failed && ending != Some(Ending::Finished) {
            ending = Some(Ending::StoppedEarly);
        }
        let is_final = matches!(ending, Some(Ending::Finished | Ending::StoppedEarly));
        let saves = is_final || is_best || ((save || must_save) && step > briefing.saved_step);
        if let Some((last, _)) = briefing.saving.filter(|_| saves) {
            let saved = store.finish_save(reply.version.generation, last, true)?;
            return Ok(saved.map(|saved| Report::Saved(last, saved)));
        }
        let flushed = self.hooks.iter_mut().try_for_each(|hook| hook.flush());
        // A run that has failed is saved whatever its hooks can still do.
        flushed.or_else(|error| if has_failed { Ok(()) } else { Err(failed(error)) })?;
        let mut parent = briefing.parent.filter(|&parent| parent < step && !is_final);
        while saves && !store.begin_save(&reply.version, parent)? && parent.take().is_some() {}
        let save = saves.then_some(Save { step, parent });
        self.requests = Requests::default();
        let mut hooks: Map<_, _> = self
            .hooks
            .iter()
            .filter_map(|hook| Some((hook.name().to_owned(), hook.state()?)))
            .collect();
        if wanted && self.evaluates && self.evaluated != Some(step) {
            hooks.insert(EVALUATION_DUE.into(), step.into());
        }
        Ok(Some(Report::Reviewed(Review { hooks, save, is_best, ending })))
    }

    pub(crate) fn end(&mut self, ending: &Ending) {
        self.hooks.iter_mut().for_each(|hook| hook.end(ending));
    }
}
