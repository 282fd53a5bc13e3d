//! `xdl rollback`: a run goes back to a good checkpoint, and on without some of its data.

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checkpoint, Portion, RunFolder, SUMMARY, find_origin};
use xdl_spec::Model;

use crate::error::Error;
use crate::run_files::{stored_model_file, stored_plans};
use crate::source::{Undone, source_of};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollback {
    /// The step to go back to. 0 is the run's start.
    pub to: Option<u64>,
    pub without: Vec<Portion>,
    /// Whether what the gate suspects is left out too.
    pub without_suspects: bool,
}

/// A rollback that can be carried out.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PlannedRollback {
    /// `None` is the run's start.
    target: Option<u64>,
    left_out: Vec<Portion>,
    /// The suspects that will be learnt again.
    spared: Vec<Portion>,
    /// Whether the gate had more suspects than it could list.
    has_more_suspects: bool,
}

/// The run's checkpoints, newest first, with what a rollback must know besides.
struct History<'a> {
    run: &'a RunFolder,
    model: Model,
    checkpoints: Vec<Checkpoint>,
}

fn refusal(why: String, help: &str) -> Error {
    Error::Usage(format!("{why}\n  help: {help}"))
}

fn listed(portions: &[Portion]) -> String {
    portions.iter().map(|portion| format!("\n  {portion}")).collect()
}

impl History<'_> {
    fn first_learnt<'p>(
        &self,
        checkpoint: &Checkpoint,
        portions: &'p [Portion],
    ) -> Result<Option<&'p Portion>, Error> {
        source_of(&self.model).first_learnt(checkpoint, portions)
    }

    /// Whether a run could go on from it. Early stopping needs the best one of its time.
    fn is_good(&self, checkpoint: &Checkpoint) -> bool {
        let is_there = |step| self.checkpoints.iter().any(|own| own.manifest.step == step);
        !checkpoint.manifest.is_held() && checkpoint.manifest.best_step.is_none_or(is_there)
    }

    /// The newest good checkpoint that has learnt nothing of `left_out`.
    fn choose_target(&self, left_out: &[Portion]) -> Result<Option<u64>, Error> {
        let mut oldest = None;
        for checkpoint in self.checkpoints.iter().filter(|own| self.is_good(own)) {
            let step = checkpoint.manifest.step;
            match self.first_learnt(checkpoint, left_out)? {
                Some(portion) => oldest = Some((step, portion)),
                None => return Ok(Some(step)),
            }
        }
        // A run with epochs still has all of its files, and so loses only time.
        match oldest.filter(|_| source_of(&self.model).is_online()) {
            None => Ok(None),
            Some((step, portion)) => Err(refusal(
                format!("even the oldest good checkpoint, of step {step}, has learnt {portion}"),
                "name only what came after it; or start again from the data that is still there, with --to 0",
            )),
        }
    }

    fn check_target(&self, step: u64, left_out: &[Portion]) -> Result<Option<u64>, Error> {
        let Some(checkpoint) = self.checkpoints.iter().find(|own| own.manifest.step == step) else {
            let first_step = stored_plans(self.run)?.origin.map_or(0, |origin| origin.step);
            if step == 0 || step == first_step {
                return Ok(None);
            }
            let help = format!("`xdl inspect {}` lists them", self.run.root);
            return Err(refusal(format!("there is no checkpoint of step {step}"), &help));
        };
        let help = "leave out --to, and the newest good one is chosen";
        if !self.is_good(checkpoint) {
            let why = "is held back, or its best checkpoint has gone";
            return Err(refusal(format!("the checkpoint of step {step} {why}"), help));
        }
        if let Some(portion) = self.first_learnt(checkpoint, left_out)? {
            return Err(refusal(
                format!("the checkpoint of step {step} has learnt {portion}"),
                help,
            ));
        }
        Ok(Some(step))
    }

    /// What the checkpoints after `target` say that they have learnt.
    fn learnt_after(&self, target: Option<u64>) -> Vec<Portion> {
        let later = self.checkpoints.iter().filter(|own| Some(own.manifest.step) > target);
        let mut learnt = Vec::new();
        for portion in later.flat_map(|own| &own.manifest.gate).flat_map(|own| &own.learnt) {
            if !learnt.contains(portion) {
                learnt.push(portion.clone());
            }
        }
        learnt
    }

    /// The checkpoint whose weights the run would start with again. It must have none of `named`.
    fn sound_origin(&self, named: &[Portion], is_live: bool) -> Result<Option<Checkpoint>, Error> {
        let Some(origin) = stored_plans(self.run)?.origin else { return Ok(None) };
        if is_live && self.model.train.init_from.is_none() {
            let why = "the run would start again, and is training without its --init-from".into();
            return Err(refusal(why, "stop it first"));
        }
        let starts_from = format!("the run would start again from {}", origin.checkpoint);
        let Some(checkpoint) = find_origin(Some(&origin))? else {
            let why = format!("{starts_from}, which has gone or been replaced");
            return Err(refusal(why, "put it back, or begin a new run from another checkpoint"));
        };
        if origin.kept.is_empty() {
            return Ok(None);
        }
        if source_of(&self.model).is_online()
            && let Some(portion) = self.first_learnt(&checkpoint, named)?
        {
            let why = format!("{starts_from}, which has learnt {portion}");
            return Err(refusal(why, "roll that run back, and begin a new run from it"));
        }
        Ok(Some(checkpoint))
    }
}

impl Rollback {
    /// `is_live` says that a job is training the run.
    pub(super) fn plan(&self, run: &RunFolder, is_live: bool) -> Result<PlannedRollback, Error> {
        let mut checkpoints = Vec::new();
        for step in run.steps()?.into_iter().rev() {
            checkpoints.extend(run.checkpoint(step)?);
        }
        let history = History { run, model: stored_model_file(run)?, checkpoints };
        let held = history.checkpoints.first().and_then(|newest| newest.manifest.held_back());
        let mut suspects = held.map(|held| held.suspects.clone()).unwrap_or_default();
        let mut named = self.without.clone();
        if self.without_suspects {
            if suspects.is_empty() {
                let why = "the gate suspects no part of the data".into();
                return Err(refusal(why, "name what to leave out with --without"));
            }
            named.append(&mut suspects);
        }
        let source = source_of(&history.model);
        source.check_portions(&history.model, &named)?;
        let mut all_left_out = run.left_out()?;
        named.retain(|portion| !all_left_out.contains(portion));
        all_left_out.extend_from_slice(&named);
        if is_live && !source.is_online() && !named.is_empty() {
            let why = "a run with epochs cannot change its files while it trains".into();
            return Err(refusal(why, "stop it first"));
        }

        let target = match self.to {
            Some(step) => history.check_target(step, &named)?,
            None => history.choose_target(&named)?,
        };
        let newest = history.checkpoints.first().map(|newest| newest.manifest.step);
        if newest == target && self.without.is_empty() {
            let why = format!("{} has no later checkpoint than the one to go back to", run.root);
            return Err(refusal(why, "name an earlier one with --to, or bad data with --without"));
        }
        let origin = if target.is_none() { history.sound_origin(&named, is_live)? } else { None };
        let undone = Undone {
            target: history.checkpoints.iter().find(|own| Some(own.manifest.step) == target),
            origin: origin.as_ref(),
            learnt: &history.learnt_after(target),
            left_out: &all_left_out,
            named: &named,
        };
        source.check_relearning(&history.model, &undone)?;
        let is_covered = |suspect: &Portion| all_left_out.iter().any(|own| own.overlaps(suspect));
        suspects.retain(|suspect| !is_covered(suspect));
        let has_more_suspects = held.is_some_and(|held| held.has_more_suspects);
        Ok(PlannedRollback { target, left_out: named, spared: suspects, has_more_suspects })
    }
}

impl PlannedRollback {
    /// Returns what it has done, in words. After a crash at any point it can be done again.
    pub fn carry_out(self, run: &RunFolder) -> Result<String, Error> {
        run.leave_out(&self.left_out)?;
        if self.target.is_none()
            && let Some(origin) = stored_plans(run)?.origin
        {
            run.stand_for(&origin)?;
        }
        run.root.remove(SUMMARY)?;
        for step in run.steps()?.into_iter().rev().filter(|&step| Some(step) > self.target) {
            run.unpublish(step)?;
        }
        let mut text = match self.target {
            Some(step) => format!("{} is back at the checkpoint of step {step}", run.root),
            None => format!("{} is back at its start", run.root),
        };
        text += ", and its later checkpoints are deleted";
        if !self.left_out.is_empty() {
            text += &format!("\nit goes on without:{}", listed(&self.left_out));
        }
        if !self.spared.is_empty() {
            text += &format!("\nthese suspects will be learnt again:{}", listed(&self.spared));
        }
        if self.has_more_suspects {
            text += "\nthe gate had more suspects than it lists; any that you have not named will be learnt, and judged, again";
        }
        Ok(text)
    }
}
