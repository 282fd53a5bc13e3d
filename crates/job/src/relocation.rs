//! A resumed run reads the rows that it began with: its stored plan, with the files where they are now.

use std::collections::HashMap;
use std::sync::Arc;

use xdl_checkpoint::RunFolder;
use xdl_data::{DataFile, Plan, finished_rows, natural_order};
use xdl_spec::Model;

use crate::error::Error;
use crate::job::Job;
use crate::run_files::{Plans, stored_plans};
use crate::summary::stored_summary;

/// Finds a stored plan's files among those that are there now.
struct Search<'a> {
    model: &'a Model,
    run: &'a RunFolder,
    /// Bad data has failed the run, so only the files' numbers of rows must be as they were.
    may_be_mended: bool,
}

fn in_natural_order(plan: &Plan) -> Vec<usize> {
    let mut places: Vec<_> = (0..plan.files.len()).collect();
    places.sort_by(|&a, &b| natural_order(&plan.files[a].path, &plan.files[b].path));
    places
}

impl Search<'_> {
    /// Gives each of the plan's files its place of today, and returns how many of `now` are new.
    fn relocate(&self, key: &str, plan: &mut Plan, now: &Plan) -> Result<usize, Error> {
        let by_path: HashMap<_, _> = now.files.iter().map(|file| &file.path).zip(0..).collect();
        let mut places: Vec<_> =
            plan.files.iter().map(|file| by_path.get(&file.path).copied()).collect();
        if now.files.len() == plan.files.len() && places.iter().all(Option::is_none) {
            for (then, moved) in in_natural_order(plan).into_iter().zip(in_natural_order(now)) {
                places[then] = Some(moved);
            }
        }
        let found = places.iter().flatten().count();
        for (at, place) in places.into_iter().enumerate() {
            let then = &plan.files[at];
            let Some(place) = place else {
                // Checkpoint format 1 took in leftovers and second names, whose rows are in its batches.
                if then.stamp.is_of_format_1() && finished_rows(&plan.listed(at)).is_ok() {
                    continue;
                }
                return Err(self.refusal(key, then, "is no longer among its files"));
            };
            let file = &now.files[place];
            if file.rows != then.rows {
                let had = then.rows;
                let has = file.rows;
                let problem = format!("had {had} rows, and {} has {has}", file.path.display());
                return Err(self.refusal(key, then, &problem));
            }
            if !file.has_rows_of(then) && self.may_be_mended {
                tracing::info!(
                    "{} has changed since the run failed, and is read as it is now",
                    file.path.display()
                );
            } else if !file.has_rows_of(then) && file.path == then.path {
                return Err(self.refusal(key, then, "has changed since"));
            } else if !file.has_rows_of(then) {
                let problem = format!("differs from {}", file.path.display());
                return Err(self.refusal(key, then, &problem));
            }
            plan.replace_file(at, now, place);
        }
        Ok(now.files.len() - found)
    }

    fn refusal(&self, key: &str, file: &DataFile, problem: &str) -> Error {
        let root = &self.run.root;
        let path = file.path.display();
        let error =
            self.model.error(key, format!("the run in {root} began with {path}, which {problem}"));
        let may_change = key == "data.eval" && self.model.train.early_stopping.is_none();
        let other = if may_change { " give the new rows another path in `data.eval`," } else { "" };
        error.help(format!("put the data back as it was,{other} or choose a new --output")).into()
    }

    fn refuse_trained(&self, key: &str, train: &Plan, eval: &Plan) -> Result<(), Error> {
        let Some(&(_, file)) = train.copies_of(eval, self.model).first() else { return Ok(()) };
        let root = &self.run.root;
        let path = eval.files[file].path.display();
        let error = self.model.error(key, format!("the run in {root} trains on {path}"));
        Err(error.help("evaluate on other files, or choose a new --output").into())
    }
}

fn say_left_out(key: &str, files: usize) {
    if files > 0 {
        tracing::warn!(
            "{key} has {files} files that the run did not begin with; they are left out"
        );
    }
}

/// The job with the stored plan, and its files where they are now. Each must be as it was. `stored`
/// is the model that the plan was made for.
pub(crate) fn with_stored_plan(job: &Job, run: &RunFolder, stored: &Model) -> Result<Job, Error> {
    let Plans { mut train, eval: stored_eval, origin, .. } = stored_plans(run)?;
    let model = job.model();
    if train.files.is_empty() != job.train.files.is_empty() {
        let message = format!("the run in {} cannot change between files and a command", run.root);
        let help = "put it back, or choose a new --output and pass --init-from";
        return Err(model.error("data.train", message).help(help).into());
    }
    let may_be_mended = stored_summary(run)?.is_some_and(|summary| summary.failed_on_data);
    let search = Search { model, run, may_be_mended };
    if !job.source.has_fixed_rows() {
        let spellings = train.spellings;
        train = Plan::clone(&job.train);
        train.spellings = spellings;
    } else {
        if let Some(eval) = &job.eval
            && model.data.holdout.is_none()
        {
            search.refuse_trained("data.eval", &train, eval)?;
        }
        if let Some(test) = &job.test {
            search.refuse_trained("data.test", &train, test)?;
        }
        say_left_out("data.train", search.relocate("data.train", &mut train, &job.train)?);
    }

    let mut eval = job.eval.clone();
    match stored_eval.zip(job.eval.as_ref()) {
        // A holdout is cut from the training files, and must stay the rows that were never trained on.
        Some((mut held, _)) if model.data.holdout.is_some() => {
            held.files.clone_from(&train.files);
            held.tables.clone_from(&train.tables);
            eval = Some(Arc::new(held));
        }
        Some((mut plan, now)) if stored.data.eval == model.data.eval => {
            let new = search.relocate("data.eval", &mut plan, now)?;
            // Early stopping compares evaluations, which must then be of the same rows.
            if model.train.early_stopping.is_some() {
                say_left_out("data.eval", new);
                eval = Some(Arc::new(plan));
            }
        }
        _ => {}
    }
    Ok(Job { train: Arc::new(train), eval, origin, ..job.clone() }.with_plan_spellings())
}
