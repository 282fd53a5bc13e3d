//! The job that a run began with, as its folder holds it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, FeatureStats, Folder, Origin, RunFolder};
use xdl_data::{
    DataFile, DeltaTable, Plan, finished_rows, inherit_classes, inherit_list_forms, natural_order,
};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::follow::sample_files;
use crate::resume::described_model;
use crate::{Error, Job};

pub(crate) const PLAN: &str = "data.json";

/// `data.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Plans {
    /// As the run began with it.
    pub train: Plan,
    pub eval: Option<Plan>,
    #[serde(default)]
    pub origin: Option<Origin>,
    #[serde(default)]
    pub features: BTreeMap<String, FeatureStats>,
}

pub(crate) fn stored_plans(run: &RunFolder) -> Result<Plans, xdl_checkpoint::Error> {
    let plans =
        run.root.read_json(PLAN)?.ok_or_else(|| run.root.damaged(PLAN, "the file is missing"))?;
    let is_sound = |plans: &Plans| {
        (plans.train.rows() > 0 || plans.train.files.is_empty())
            && plans.eval.iter().chain([&plans.train]).all(Plan::is_consistent)
    };
    Some(plans)
        .filter(is_sound)
        .ok_or_else(|| run.root.damaged(PLAN, "its rows lie outside its files"))
}

/// Fails if the list of the run's data, which a resume needs, does not read.
pub fn verify_plans(run: &RunFolder) -> Result<(), xdl_checkpoint::Error> {
    stored_plans(run).map(drop)
}

/// The Delta tables that a run has begun with, unless it has failed with nothing to go on from.
fn pinned_tables(run: &RunFolder) -> Result<Vec<Arc<DeltaTable>>, Error> {
    if run.steps()?.is_empty() && crate::stored_summary(run)?.is_some() {
        return Ok(Vec::new());
    }
    let Plans { train, eval, .. } = stored_plans(run)?;
    Ok([train].into_iter().chain(eval).flat_map(|plan| plan.tables).collect())
}

impl Job {
    /// The job for a run's folder, if there is one yet. All the files that it has followed may be gone.
    pub fn for_run(model: Model, pool: &Pool, folder: Option<Folder>) -> Result<Job, Error> {
        let Some(run) = folder.map(RunFolder::new) else { return Job::new(model, pool) };
        if model.data.follow && sample_files(&model).is_err() && run.root.read(PLAN)?.is_some() {
            return Job::stored(model, &run);
        }
        // What is wrong with the folder is reported once it has been locked.
        let pinned = pinned_tables(&run).unwrap_or_default();
        let has_begun = run.steps().is_ok_and(|steps| !steps.is_empty());
        let resumed = has_begun.then(|| described_model(&run).ok()).flatten();
        Job::of_versions(model, pool, &pinned, resumed.as_ref())
    }

    /// The job that the coordinator has stored in `run`, so that no other process lists the data.
    pub fn stored(mut model: Model, run: &RunFolder) -> Result<Job, Error> {
        let described = described_model(run)?;
        take_widths(&mut model, &described);
        model.keep_defaults_of(&described);
        let Plans { train, eval, origin, features } = stored_plans(run)?;
        model.set_spellings(&train.spellings);
        Ok(Job {
            network: Network::compile(model)?,
            train: Arc::new(train),
            eval: eval.map(Arc::new),
            test: None,
            origin,
            features,
        })
    }

    /// Under the defaults that the run of `stored` began with.
    pub(crate) fn with_defaults_of(self, stored: &Model) -> Result<Job, Error> {
        let mut model = self.model().clone();
        model.keep_defaults_of(stored);
        Ok(Job { network: Network::compile(model)?, ..self })
    }
}

/// Gives the model the widths, lists and labels that the data has shown to whoever made `stored`.
pub(crate) fn take_widths(model: &mut Model, stored: &Model) {
    inherit_list_forms(model, stored);
    inherit_classes(model, stored);
    for dense in stored.vectors() {
        if model.vectors().any(|own| own.key == dense.key && own.width.is_none()) {
            model.set_dense_width(&dense.key, dense.width.unwrap_or(1));
        }
    }
}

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
            } else if !file.has_rows_of(then) && self.may_be_mended {
                tracing::info!(
                    "{} has changed since the run failed, and is read as it is now",
                    file.path.display()
                );
            } else if !file.has_rows_of(then) && file.path == then.path {
                return Err(self.refusal(key, then, "has changed since"));
            } else if !file.has_rows_of(then) {
                return Err(self.refusal(
                    key,
                    then,
                    &format!("differs from {}", file.path.display()),
                ));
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
    if train.files.is_empty() != model.data.command.is_some() {
        let message = format!("the run in {} cannot change between files and a command", run.root);
        let help = "put it back, or choose a new --output and pass --init-from";
        return Err(model.error("data.train", message).help(help).into());
    }
    let may_be_mended = crate::stored_summary(run)?.is_some_and(|summary| summary.failed_on_data);
    let search = Search { model, run, may_be_mended };
    if model.data.follow || train.files.is_empty() {
        let spellings = train.spellings;
        train = Plan::clone(&job.train);
        train.spellings = spellings;
    } else {
        if let Some(eval) = job.eval.as_ref().filter(|_| model.data.holdout.is_none()) {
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
