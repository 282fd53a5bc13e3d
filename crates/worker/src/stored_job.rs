//! The job that a run began with, as its folder holds it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, FeatureStats, Folder, Origin, RunFolder};
use xdl_data::Plan;
use xdl_kernels::Pool;
use xdl_predictor::Network;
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

fn stored_plans(run: &RunFolder) -> Result<Plans, Error> {
    let plans =
        run.root.read_json(PLAN)?.ok_or_else(|| run.root.damaged(PLAN, "the file is missing"))?;
    let is_sound = |plans: &Plans| {
        (plans.train.rows() > 0 || plans.train.files.is_empty())
            && plans.eval.iter().chain([&plans.train]).all(Plan::is_consistent)
    };
    Ok(Some(plans)
        .filter(is_sound)
        .ok_or_else(|| run.root.damaged(PLAN, "its rows lie outside its files"))?)
}

impl Job {
    /// The job for a run's folder, if there is one yet. All the files that it has followed may be gone.
    pub fn for_run(model: Model, pool: &Pool, folder: Option<Folder>) -> Result<Job, Error> {
        match folder.filter(|_| model.data.follow && sample_files(&model).is_err()) {
            Some(folder) if folder.read(PLAN)?.is_some() => {
                Job::stored(model, &RunFolder::new(folder))
            }
            _ => Job::new(model, pool),
        }
    }

    /// The job that the coordinator has stored in `run`, so that no other process lists the data.
    pub fn stored(mut model: Model, run: &RunFolder) -> Result<Job, Error> {
        take_widths(&mut model, &described_model(run)?);
        let Plans { train, eval, origin, features } = stored_plans(run)?;
        Ok(Job {
            network: Network::compile(model)?,
            train: Arc::new(train),
            eval: eval.map(Arc::new),
            origin,
            features,
        })
    }
}

/// Gives the dense features the widths that the data has shown to whoever made `stored`.
pub(crate) fn take_widths(model: &mut Model, stored: &Model) {
    for dense in stored.vectors() {
        if model.vectors().any(|own| own.key == dense.key && own.width.is_none()) {
            model.set_dense_width(&dense.key, dense.width.unwrap_or(1));
        }
    }
}

/// The job with the stored plan, and its files where they are now. Each must be as it was, unless
/// bad data failed the run: then only their numbers of rows must be.
pub(crate) fn with_stored_plan(job: &Job, run: &RunFolder) -> Result<Job, Error> {
    let (Plans { train: mut plan, eval, origin, .. }, now) = (stored_plans(run)?, &job.train.files);
    if plan.files.is_empty() != job.model().data.command.is_some() {
        let error = job.model().error(
            "data.train",
            format!("the run in {} cannot change between files and a command", run.root),
        );
        return Err(error
            .help("put it back, or choose a new --output and pass --init-from")
            .into());
    } else if job.model().data.follow || plan.files.is_empty() {
        return Ok(Job { origin, ..job.clone() });
    }
    let may_be_mended = crate::stored_summary(run)?.is_some_and(|summary| summary.failed_on_data);
    let by_path: HashMap<_, _> = now.iter().map(|file| (&file.path, file)).collect();
    let has_moved = now.len() == plan.files.len()
        && plan.files.iter().all(|file| !by_path.contains_key(&file.path));
    for (at, then) in plan.files.iter_mut().enumerate() {
        let found = if has_moved { Some(&now[at]) } else { by_path.get(&then.path).copied() };
        let problem = match found {
            None => "is no longer among its files".to_owned(),
            Some(file) if file.rows != then.rows => {
                format!("had {} rows, and {} has {}", then.rows, file.path.display(), file.rows)
            }
            Some(file)
                if (file.bytes, &file.fingerprint) != (then.bytes, &then.fingerprint)
                    && !may_be_mended =>
            {
                if has_moved {
                    format!("differs from {}", file.path.display())
                } else {
                    "has changed since".to_owned()
                }
            }
            Some(file) => {
                if file.fingerprint != then.fingerprint {
                    tracing::warn!(
                        "{} has changed since the run failed, and is read as it is now",
                        file.path.display()
                    );
                }
                *then = file.clone();
                continue;
            }
        };
        let error = job.model().error(
            "data.train",
            format!("the run in {} began with {}, which {problem}", run.root, then.path.display()),
        );
        return Err(error.help("put the data back as it was, or choose a new --output").into());
    }
    if now.len() > plan.files.len() {
        tracing::warn!(
            "data.train has {} files that the run did not begin with; they are left out",
            now.len() - plan.files.len()
        );
    }
    // A holdout is cut from the training files, and must stay the rows that were never trained on.
    let held_out = eval.filter(|_| job.model().data.holdout.is_some()).map(|mut eval| {
        eval.files.clone_from(&plan.files);
        Arc::new(eval)
    });
    Ok(Job {
        network: job.network.clone(),
        train: Arc::new(plan),
        eval: held_out.or(job.eval.clone()),
        features: job.features.clone(),
        origin,
    })
}
