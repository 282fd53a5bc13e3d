//! Opens a run's folder: to start, to resume, or to find the run finished.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, Checkpoint, FeatureStats, Folder, Lock, Origin, RunFolder};
use xdl_coordinator::Ending;
use xdl_data::Plan;
use xdl_kernels::Pool;
use xdl_predictor::Network;
use xdl_spec::{Change, Model};

use crate::follow::{has_news, sample_files};
use crate::hooks::METRICS;
use crate::summary::{REPORT, SUMMARY};
use crate::{Error, Job, Summary};

const MODEL: &str = "model.toml";
const PLAN: &str = "data.json";

/// Keys that say how long a run goes on.
const LENGTH_KEYS: [&str; 4] = [
    "train.epochs",
    "train.max_steps",
    "train.early_stopping.patience",
    "train.early_stopping.min_delta",
];
/// Keys that leave the weights alone. `data.train` may name the same files in a new place.
const HARMLESS_KEYS: [&str; 8] = [
    "train.max_idle_seconds",
    "train.memory_limit_mib",
    "name",
    "checkpoint",
    "data.train",
    "train.log_every_steps",
    "train.lease_seconds",
    "train.peer_timeout_seconds",
];
/// Keys that the steps still to come can follow.
const TUNING_KEYS: [&str; 15] = [
    "train.precision",
    "train.wire_precision",
    "train.mode",
    "train.max_staleness",
    "train.merge_every",
    "train.ako_partitions",
    "train.replicas_to_aggregate",
    "optimizer.clip_norm",
    "optimizer.dense.lr",
    "optimizer.dense.l2",
    "optimizer.dense.schedule",
    "optimizer.sparse.lr",
    "optimizer.sparse.l2",
    "optimizer.sparse.schedule",
    "train.eval_every_steps",
];

/// Those of a table.
const TABLE_TUNING_KEYS: [&str; 3] = ["admit_after", "expire_after_steps", "max_rows"];

/// A folder that this process alone may write to.
pub struct Opened {
    pub run: RunFolder,
    /// With the list of files that the run began with.
    pub job: Job,
    /// If the run has nothing left to do.
    pub finished: Option<Summary>,
    pub(crate) lock: Option<Lock>,
}

/// Makes `runs/NAME-1`, or the next number that is free.
pub fn new_run_folder(name: &str) -> Result<PathBuf, Error> {
    let failed = |error| {
        Error::Other(format!(
            "cannot create a folder in runs: {error}\n  help: choose one with --output"
        ))
    };
    std::fs::create_dir_all("runs").map_err(failed)?;
    let number = |entry: std::fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(name)?.strip_prefix('-')?.parse::<u32>().ok()
    };
    let mut last = u64::from(
        std::fs::read_dir("runs").map_err(failed)?.flatten().filter_map(number).max().unwrap_or(0),
    );
    loop {
        last += 1;
        let path = Path::new("runs").join(format!("{name}-{last}"));
        match std::fs::create_dir(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| path).map_err(failed),
        }
    }
}

impl Opened {
    pub fn new(job: Job, run: RunFolder) -> Result<Opened, Error> {
        Opened::with(job, run, None, Duration::ZERO)
    }

    /// `address` is that of a cluster's server 0. Another job that holds the folder gets `patience`
    /// to let go of it.
    pub fn with(
        mut job: Job,
        run: RunFolder,
        address: Option<&str>,
        patience: Duration,
    ) -> Result<Opened, Error> {
        let (files, folders) = run.root.list()?;
        let is_ours = |name: &String| {
            [MODEL, PLAN, SUMMARY, METRICS, REPORT, "manifest.json", "checkpoints"]
                .contains(&&**name)
        };
        if let Some(name) = files.into_iter().chain(folders).find(is_ours)
            && run.generation()? == 0
        {
            return Err(Error::Other(format!(
                "{} is not a run's folder, and its {name} would be overwritten\n  help: choose a new or empty --output",
                run.root
            )));
        }
        let lock = Some(lock(&run, address, patience)?);
        let Some(newest) = newest_checkpoint(&run)? else {
            // After a crash, workers that outlived it still hold the list of files that was stored.
            let is_restart = Summary::read(&run)?.is_none()
                && run.root.read(MODEL)?.is_some_and(|stored| stored == job.model().to_toml());
            let job =
                is_restart.then(|| with_stored_plan(&job, &run).ok()).flatten().unwrap_or(job);
            return Ok(Opened { run, job: job.with_origin()?, finished: None, lock });
        };
        let (stored, manifest) = (Network::stored_model(&newest)?, &newest.manifest);
        let changes = job.model().changes_since(&stored);
        let goes_on = !manifest.finished
            || changes.iter().any(|change| is_any(change, &LENGTH_KEYS))
            || has_news(job.model(), manifest);
        check_changes(job.model(), &changes, goes_on, &run)?;
        job = Job { origin: manifest.origin.clone(), ..with_stored_plan(&job, &run)? };
        if goes_on {
            changes.iter().for_each(|change| tracing::info!("{} {change}", change.key));
        } else if let Some(damage) = best_damage(&run, &newest)? {
            return Err(damage.into());
        } else if let Some(damage) = newest.verify().into_iter().next() {
            tracing::warn!("the run had finished, but {damage}");
        } else {
            let summary =
                Summary::new(&run, Some(manifest), &Ending::Finished, manifest.generation)?;
            if Summary::read(&run)?.as_ref() != Some(&summary) {
                run.prune(stored.checkpoint.keep, manifest)?;
                run.sweep(run.generation()?)?;
                summary.write(&run)?;
            }
            return Ok(Opened { run, job, finished: Some(summary), lock });
        }
        Ok(Opened { run, job, finished: None, lock })
    }

    /// Stores the model and the list of files, once a generation has been claimed.
    pub(crate) fn describe(&self) -> Result<(), Error> {
        self.run.root.write(MODEL, self.job.model().to_toml())?;
        let plans = Plans {
            train: (*self.job.train).clone(),
            eval: self.job.eval.as_deref().cloned(),
            origin: self.job.origin.clone(),
            features: self.job.features.clone(),
        };
        self.run.root.write_json(PLAN, &plans)?;
        Ok(self.run.root.remove(SUMMARY)?)
    }
}

fn lock(run: &RunFolder, address: Option<&str>, patience: Duration) -> Result<Lock, Error> {
    let (began, mut has_said) = (Instant::now(), false);
    loop {
        match run.lock(address) {
            Err(xdl_checkpoint::Error::InUse { path }) if began.elapsed() < patience => {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::info!("waiting up to {patience:?} for the job that is using {path}");
                }
                std::thread::sleep(Duration::from_millis(200));
            }
            locked => return Ok(locked?),
        }
    }
}

/// The model file that the run's coordinator has stored.
fn described_model(run: &RunFolder) -> Result<Model, Error> {
    let bytes =
        run.root.read(MODEL)?.ok_or_else(|| run.root.damaged(MODEL, "the file is missing"))?;
    Ok(Model::parse(&String::from_utf8_lossy(&bytes), &run.root.path(MODEL), &[])?)
}

/// The newest checkpoint whose manifest is sound. Those whose manifest is not are set aside.
pub(crate) fn newest_checkpoint(run: &RunFolder) -> Result<Option<Checkpoint>, Error> {
    for step in run.steps()?.into_iter().rev() {
        match run.checkpoint(step).map_err(Error::from) {
            Ok(None) => {}
            Err(error) if error.is_damage() => set_aside(run, step, &error.to_string())?,
            found => return found,
        }
    }
    Ok(None)
}

pub(crate) fn set_aside(run: &RunFolder, step: u64, damage: &str) -> Result<(), Error> {
    let aside = run.set_aside(step, run.generation()?)?;
    let damage = damage.lines().next().unwrap_or_default();
    tracing::warn!(
        "{damage}; the checkpoint is now in {aside}, and the run goes back to before it"
    );
    Ok(())
}

/// Training on cannot bring back a best checkpoint that lies behind the newest.
fn best_damage(
    run: &RunFolder,
    newest: &Checkpoint,
) -> Result<Option<xdl_checkpoint::Error>, Error> {
    let best = newest.manifest.best_step.filter(|&best| best != newest.manifest.step);
    Ok(best.map(|best| run.required(best)).transpose()?.and_then(|best| {
        best.chain(None).map_or_else(Some, |chain| chain.iter().flat_map(Checkpoint::verify).next())
    }))
}

fn is_any(change: &Change, keys: &[&str]) -> bool {
    keys.iter().any(|key| change.is_within(key))
}

fn check_changes(
    model: &Model,
    changes: &[Change],
    goes_on: bool,
    run: &RunFolder,
) -> Result<(), Error> {
    // Early stopping compares evaluations, which must then be of the same rows.
    let is_tuning = |change: &Change| {
        is_any(change, &TUNING_KEYS)
            || change.table_setting().is_some_and(|keys| match keys {
                [key, inner, ..] if key == "optimizer" => {
                    ["lr", "l2", "schedule"].contains(&&**inner)
                }
                _ => keys.first().is_some_and(|key| TABLE_TUNING_KEYS.contains(&&**key)),
            })
            || (change.is_within("data.eval") && model.train.early_stopping.is_none())
    };
    // Followed files are known by their paths. Where a run began matters no more once it has a checkpoint.
    let is_harmless = |change: &Change| {
        (is_any(change, &HARMLESS_KEYS) && !(model.data.follow && change.is_within("data.train")))
            || (is_any(change, &["train.init_from", "train.reset"]) && change.is_removal())
    };
    let is_refused = |change: &&Change| {
        !(is_any(change, &LENGTH_KEYS) || is_harmless(change) || (goes_on && is_tuning(change)))
    };
    let Some(change) = changes.iter().find(is_refused) else { return Ok(()) };
    let (why, mend) = if is_tuning(change) {
        ("has finished", "raise `train.epochs` too")
    } else {
        ("cannot follow that", "put it back")
    };
    let error = model.error(&change.key, format!("{change}, and the run in {} {why}", run.root));
    Err(error.help(format!("{mend}, or choose a new --output")).into())
}

/// `data.json`.
#[derive(Serialize, Deserialize)]
struct Plans {
    /// As the run began with it.
    train: Plan,
    eval: Option<Plan>,
    #[serde(default)]
    origin: Option<Origin>,
    #[serde(default)]
    features: BTreeMap<String, FeatureStats>,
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
fn take_widths(model: &mut Model, stored: &Model) {
    for dense in stored.vectors() {
        if model.vectors().any(|own| own.key == dense.key && own.width.is_none()) {
            model.set_dense_width(&dense.key, dense.width.unwrap_or(1));
        }
    }
}

fn changes_before_data(model: &Model, stored: &Model) -> Vec<Change> {
    let mut model = model.clone();
    take_widths(&mut model, stored);
    model.changes_since(stored)
}

/// How `model` differs from the one that the run's coordinator has, in words.
pub fn first_difference(run: &RunFolder, model: &Model) -> Option<String> {
    let change = changes_before_data(model, &described_model(run).ok()?).into_iter().next()?;
    Some(format!("against server 0's model, {} {change}", change.key))
}

/// How the run ended, for a process that cannot ask the coordinator. `generation` is the last that
/// it took part in, or 0: an earlier job's end counts only if it leaves this `model` nothing to do.
pub fn stored_ending(
    run: &RunFolder,
    model: &Model,
    generation: u64,
) -> Result<Option<Ending>, Error> {
    let Some(summary) = Summary::read(run)? else { return Ok(None) };
    if generation > 0 && summary.generation >= generation {
        return Ok(Some(summary.ending()));
    } else if summary.status != "finished" {
        return Ok(None);
    }
    let last = run.required(summary.steps)?;
    let changes = changes_before_data(model, &Network::stored_model(&last)?);
    let goes_on = changes.iter().any(|change| is_any(change, &LENGTH_KEYS))
        || has_news(model, &last.manifest);
    check_changes(model, &changes, goes_on, run)?;
    Ok((!goes_on).then(|| summary.ending()))
}

/// The job with the stored plan, and its files where they are now. Each must be as it was, unless
/// bad data failed the run: then only their numbers of rows must be.
fn with_stored_plan(job: &Job, run: &RunFolder) -> Result<Job, Error> {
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
    let may_be_mended = Summary::read(run)?.is_some_and(|summary| summary.failed_on_data);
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
