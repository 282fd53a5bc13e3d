//! Opens a run's folder: to start, to resume, or to find the run finished.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use xdl_checkpoint::{Checked, Checkpoint, Lock, Retention, RunFolder, SUMMARY};
use xdl_coordinator::Ending;
use xdl_inference::Network;
use xdl_spec::{Change, Model};

use crate::follow::why_no_news;
use crate::hooks::METRICS;
use crate::stored_job::{PLAN, Plans, take_widths, with_stored_plan};
use crate::summary::REPORT;
use crate::{Error, Job, Summary};

const MODEL: &str = "model.toml";

/// Keys that say how long a run goes on.
const LENGTH_KEYS: [&str; 4] = [
    "train.epochs",
    "train.max_steps",
    "train.early_stopping.patience",
    "train.early_stopping.min_delta",
];
/// Keys that leave the weights alone. `data.train` may name the same files in a new place.
const HARMLESS_KEYS: [&str; 10] = [
    "data.test",
    "data.negatives_kept.test",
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
const TUNING_KEYS: [&str; 17] = [
    "data.calibrate",
    "optimizer.average_steps",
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
const TABLE_TUNING_KEYS: [&str; 4] = ["l2", "admit_after", "expire_after_steps", "max_rows"];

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

/// The run's files would be read as data, unless a name between the two hides them.
pub fn refuse_inside_data(model: &Model, output: &Path) -> Result<(), Error> {
    let whole = if xdl_storage::is_url(output) {
        output.into()
    } else {
        std::path::absolute(output).unwrap_or_default()
    };
    let is_seen =
        |rest: &Path| rest.iter().all(|name| !name.to_string_lossy().starts_with(['_', '.']));
    match model
        .data
        .train
        .iter()
        .chain(&model.data.eval)
        .chain(&model.data.test)
        .find(|data| whole.strip_prefix(data).is_ok_and(is_seen))
    {
        Some(data) => Err(Error::Usage(format!(
            "--output would be read as data of {data}\n  help: choose a folder outside it"
        ))),
        None => Ok(()),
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
                "{} is not a run's folder, and its {name} would be overwritten\n  help: choose a new or empty --output; if it is a run's copy, copy `generations` too",
                run.root
            )));
        }
        let lock = Some(lock(&run, address, patience)?);
        match run.check_last() {
            Err(xdl_checkpoint::Error::LastMissing { path }) => {
                tracing::warn!("{path} is missing, so the run goes back to before it")
            }
            checked => checked?,
        }
        let Some(newest) = newest_checkpoint(&run)? else {
            // After a crash, workers that outlived it still hold the list of files that was stored.
            let is_restart = crate::stored_summary(&run)?.is_none()
                && run.root.read(MODEL)?.is_some_and(|stored| stored == job.model().to_toml());
            let job = is_restart
                .then(|| with_stored_plan(&job, &run, job.model()).ok())
                .flatten()
                .unwrap_or(job);
            return Ok(Opened { run, job: job.with_origin()?, finished: None, lock });
        };
        let (stored, manifest) = (Network::stored_model(&newest)?, &newest.manifest);
        job = job.with_defaults_of(&stored)?;
        let changes = job.model().changes_since(&stored);
        let rest = why_at_rest(job.model(), &changes, &newest)?;
        let goes_on = rest.is_none();
        check_changes(job.model(), &changes, goes_on, &run)?;
        // The last start may have stored other files, and have ended before its first checkpoint.
        let described = described_model(&run).unwrap_or_else(|_| stored.clone());
        let columns = manifest.spellings.keys().map(|column| (column, column));
        job = with_stored_plan(&job, &run, &described)?.with_spellings_of(manifest, columns);
        job.origin.clone_from(&manifest.origin);
        if goes_on {
            changes.iter().for_each(|change| tracing::info!("{} {change}", change.key));
        } else if let Some(damage) = best_damage(&run, &newest)? {
            return Err(damage.into());
        } else if let Some(damage) = newest.verify().into_iter().next() {
            tracing::warn!("the run had finished, but {damage}");
        } else {
            let summary =
                Summary::new(&run, Some(manifest), &Ending::Finished, manifest.generation)?;
            if crate::stored_summary(&run)?.as_ref() != Some(&summary) {
                Retention::default().prune(&run, stored.checkpoint.keep, manifest)?;
                run.sweep(run.generation()?)?;
                summary.write(&run)?;
            }
            tracing::info!(
                "the run in {} is already finished; {}",
                run.root,
                rest.unwrap_or_default()
            );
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
pub(crate) fn described_model(run: &RunFolder) -> Result<Model, Error> {
    let bytes =
        run.root.read(MODEL)?.ok_or_else(|| run.root.damaged(MODEL, "the file is missing"))?;
    Ok(Model::parse_stored(&String::from_utf8_lossy(&bytes), &run.root.path(MODEL))?)
}

/// The newest checkpoint whose manifest is sound. Those whose manifest is not are set aside.
pub(crate) fn newest_checkpoint(run: &RunFolder) -> Result<Option<Checkpoint>, Error> {
    for step in run.steps()?.into_iter().rev() {
        match run.checkpoint(step).map_err(Error::from) {
            Ok(None) => {}
            Err(error) if error.is_damage() => quarantine(run, step, &error.to_string())?,
            found => return found,
        }
    }
    Ok(None)
}

pub(crate) fn quarantine(run: &RunFolder, step: u64, damage: &str) -> Result<(), Error> {
    let aside = run.quarantine(step, run.generation()?)?;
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

/// Why a run has nothing left to do, if it has not.
fn why_at_rest(
    model: &Model,
    changes: &[Change],
    last: &Checkpoint,
) -> Result<Option<String>, Error> {
    let has_only_paths = last.manifest.followed.as_ref().is_some_and(|own| !own.taken.is_empty());
    if has_only_paths && changes.iter().any(|change| change.is_within("data.train")) {
        let error = model.error("data.train", "the run knows its files only by their paths");
        return Err(error
            .help("start the run once with its old `data.train`, and then change it")
            .into());
    }
    if !last.manifest.finished || changes.iter().any(|change| is_any(change, &LENGTH_KEYS)) {
        Ok(None)
    } else if model.data.follow {
        why_no_news(model, last)
    } else {
        Ok(Some("raise `train.epochs` to go on".into()))
    }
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
    // Where a run began matters no more once it has a checkpoint.
    let is_harmless = |change: &Change| {
        is_any(change, &HARMLESS_KEYS)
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

fn changes_before_data(model: &Model, stored: &Model) -> Vec<Change> {
    let mut model = model.clone();
    take_widths(&mut model, stored);
    model.keep_defaults_of(stored);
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
    let Some(summary) = crate::stored_summary(run)? else { return Ok(None) };
    if generation > 0 && summary.generation >= generation {
        return Ok(Some(summary.ending()));
    } else if summary.status != "finished" {
        return Ok(None);
    }
    // Server 0 goes back to an earlier checkpoint if this one has gone.
    let Some(last) = run.checkpoint(summary.steps)? else { return Ok(None) };
    let changes = changes_before_data(model, &Network::stored_model(&last)?);
    let goes_on = why_at_rest(model, &changes, &last)?.is_none();
    check_changes(model, &changes, goes_on, run)?;
    Ok((!goes_on).then(|| summary.ending()))
}
