//! `xdl rollback`: a run goes back to a good checkpoint, and on without some of its data.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checkpoint, Portion, RunFolder, SUMMARY};
use xdl_data::list_files;
use xdl_spec::Model;
use xdl_storage::File;

use super::left_out::{leave_out, stored_left_out};
use crate::error::Error;
use crate::run_files::{stored_model_file, stored_plans};
use crate::source::source_of;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollback {
    /// The step to go back to. 0 is the run's start.
    pub to: Option<u64>,
    pub without: Vec<Portion>,
    /// Whether what the gate suspects is left out too.
    pub without_suspects: bool,
}

/// A rollback that can be carried out.
pub(super) struct PlannedRollback {
    /// `None` is the run's start.
    target: Option<u64>,
    /// The later checkpoints, newest first.
    removed: Vec<u64>,
    left_out: Vec<Portion>,
    /// The suspects that will be learnt again.
    spared: Vec<Portion>,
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
        match oldest.filter(|_| self.model.data.follow) {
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

    /// Fails if a file that would have to be learnt again has been deleted.
    fn check_files(&self, removed: &[u64], left_out: &[Portion]) -> Result<(), Error> {
        let present = list_files(&self.model.data.train).unwrap_or_default();
        let names: HashSet<_> = present.iter().map(|file| file.path.file_name()).collect();
        let is_removed = |own: &&Checkpoint| removed.contains(&own.manifest.step);
        let judgements =
            self.checkpoints.iter().filter(is_removed).flat_map(|own| &own.manifest.gate);
        let mut gone = Vec::new();
        for portion in judgements.flat_map(|judgement| &judgement.learnt) {
            let Some(path) = portion.path().filter(|path| !names.contains(&path.file_name()))
            else {
                continue;
            };
            if !left_out.contains(portion) && !gone.contains(portion) && File::open(path).is_err() {
                gone.push(portion.clone());
            }
        }
        if gone.is_empty() {
            return Ok(());
        }
        let why =
            format!("these files would have to be learnt again, and have gone:{}", listed(&gone));
        Err(refusal(why, "put them back, or name them in --without too"))
    }

    fn check_origin(&self) -> Result<(), Error> {
        let Some(origin) = stored_plans(self.run)?.origin else { return Ok(()) };
        if Checkpoint::at(origin.checkpoint.as_ref(), origin.step).is_ok() {
            return Ok(());
        }
        let why = format!("the run would start again from {}, which has gone", origin.checkpoint);
        Err(refusal(why, "put it back, or begin a new run from another checkpoint"))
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
        source_of(&history.model).check_portions(&history.model, &named)?;
        let mut all_left_out = stored_left_out(run)?;
        named.retain(|portion| !all_left_out.contains(portion));
        all_left_out.extend_from_slice(&named);
        if is_live && !history.model.data.follow && !named.is_empty() {
            let why = "a run with epochs cannot change its files while it trains".into();
            return Err(refusal(why, "stop it first"));
        }

        let target = match self.to {
            Some(step) => history.check_target(step, &named)?,
            None => history.choose_target(&named)?,
        };
        let steps = history.checkpoints.iter().map(|own| own.manifest.step);
        let removed: Vec<_> = steps.filter(|&step| Some(step) > target).collect();
        if removed.is_empty() && self.without.is_empty() {
            let why = format!("{} has no later checkpoint than the one to go back to", run.root);
            return Err(refusal(why, "name an earlier one with --to, or bad data with --without"));
        }
        if target.is_none() {
            history.check_origin()?;
        }
        history.check_files(&removed, &all_left_out)?;
        let is_covered = |suspect: &Portion| all_left_out.iter().any(|own| own.overlaps(suspect));
        suspects.retain(|suspect| !is_covered(suspect));
        Ok(PlannedRollback { target, removed, left_out: named, spared: suspects })
    }
}

impl PlannedRollback {
    /// Returns what it has done, in words. After a crash at any point the same plan can be made again.
    pub fn carry_out(self, run: &RunFolder) -> Result<String, Error> {
        leave_out(run, &self.left_out)?;
        run.root.remove(SUMMARY)?;
        for &step in &self.removed {
            run.unpublish(step)?;
        }
        let mut text = match self.target {
            Some(step) => format!("{} is back at the checkpoint of step {step}", run.root),
            None => format!("{} is back at its start", run.root),
        };
        if !self.left_out.is_empty() {
            text += &format!("\nit goes on without:{}", listed(&self.left_out));
        }
        if !self.spared.is_empty() {
            text += &format!("\nthese suspects will be learnt again:{}", listed(&self.spared));
        }
        Ok(text)
    }
}
