//! The one way to open a run: to start it, to resume it, or to find it finished.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use xdl_checkpoint::{Checkpoint, Folder, Retention, RunFolder};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_protocol::Ending;
use xdl_spec::Model;

use crate::changes::{check_changes, why_finished};
use crate::checkpoints::{newest_checkpoint, verify_best};
use crate::closing::close_run;
use crate::error::Error;
use crate::gating::{carry_out_request, inherit_left_out, release};
use crate::job::{Job, StoredColumn};
use crate::locked_run::LockedRun;
use crate::relocation::with_stored_plan;
use crate::run_files::{MODEL, stored_model_file};
use crate::stored_job::wait_for_sample;
use crate::stored_origin::refuse_dropped_origin;
use crate::summary::{Summary, stored_summary};

#[derive(Clone, Debug)]
pub struct OpenOptions {
    /// The run's folder. Without one, `runs/NAME-1` or the next free number is made.
    pub output: Option<PathBuf>,
    pub workers: usize,
    /// In a cluster, the address of server 0. The lock names it.
    pub address: Option<String>,
    /// How long to wait for another job to let go of the folder.
    pub lock_timeout: Duration,
}

impl OpenOptions {
    /// For one process, which does not wait for the lock.
    pub fn new(output: impl Into<PathBuf>, workers: usize) -> OpenOptions {
        OpenOptions {
            output: Some(output.into()),
            workers,
            address: None,
            lock_timeout: Duration::ZERO,
        }
    }
}

pub struct OpenedRun {
    /// The run's folder, as it was given or chosen.
    pub output: PathBuf,
    pub locked: LockedRun,
    /// Set if the run has nothing left to do.
    pub finished: Option<Summary>,
}

/// Checks the model against its data and against what the folder holds, and locks that. A mistake
/// in the model or the data is found before any folder is made.
pub fn open_run(
    mut model: Model,
    pool: &Arc<Pool>,
    options: &OpenOptions,
) -> Result<OpenedRun, Error> {
    if let Some(output) = &options.output {
        refuse_inside_data(&model, output)?;
    }
    wait_for_sample(&mut model, options.output.as_deref());
    let job = match options.output.as_deref().and_then(|output| Folder::open(output).ok()) {
        Some(folder) => Job::for_run(model, pool, &RunFolder::new(folder))?,
        None => {
            let job = Job::new(model, pool)?.with_origin()?;
            job.check_workers(options.workers)?;
            job
        }
    };
    let output = match &options.output {
        Some(output) => output.clone(),
        None => new_run_folder(&job.model().name)?,
    };
    let run = RunFolder::new(Folder::create(&output)?);
    let mut locked =
        LockedRun::acquire(job, run, options.address.as_deref(), options.lock_timeout)?;
    if let Some(done) = carry_out_request(&locked.run, false)? {
        tracing::info!("{done}");
    }
    if !locked.job.model().gate.enabled {
        release(&locked.run)?;
    }
    let mut finished = None;
    if let Some(summary) = resume(&mut locked)? {
        finished = Some(close_run(&locked.job, &locked.run, summary, pool)?);
    } else {
        locked.job.check_workers(options.workers)?;
        locked.job.load_side_tables()?;
        locked.job.store_catalogue(&locked.run)?;
        locked.job.store_side_tables(&locked.run)?;
    }
    Ok(OpenedRun { output, locked, finished })
}

/// Makes the job the one that the folder holds. It returns the summary of a run that has finished.
fn resume(locked: &mut LockedRun) -> Result<Option<Summary>, Error> {
    let run = &locked.run;
    match run.check_last() {
        Err(xdl_checkpoint::Error::LastMissing { path }) => {
            tracing::warn!("{path} is missing, so the run goes back to before it")
        }
        checked => checked?,
    }
    let Some(newest) = newest_checkpoint(run)? else {
        locked.job = job_without_checkpoint(&locked.job, run)?;
        inherit_left_out(&locked.job, run)?;
        return Ok(None);
    };
    let stored = Network::stored_model(&newest)?;
    let job = locked.job.with_defaults_of(&stored)?;
    let changes = job.model().changes_since(&stored);
    let reason = why_finished(job.model(), &changes, &newest)?;
    check_changes(job.model(), &changes, reason.is_none(), run)?;
    locked.job = job_at_checkpoint(&job, run, &newest, &stored)?;

    let Some(reason) = reason else {
        for change in &changes {
            tracing::info!("{} {change}", change.key);
        }
        return Ok(None);
    };
    verify_best(run, &newest)?;
    if let Some(damage) = newest.verify().into_iter().next() {
        tracing::warn!("the run had finished, but {damage}");
        return Ok(None);
    }
    let manifest = &newest.manifest;
    let summary = Summary::new(run, Some(manifest), &Ending::Finished, manifest.generation)?;
    // The run may have been killed between its last checkpoint and its summary.
    if stored_summary(run)?.as_ref() != Some(&summary) {
        Retention::default().prune(run, stored.checkpoint.keep, manifest)?;
        run.sweep(run.generation()?)?;
        summary.write(run)?;
    }
    tracing::info!("the run in {} is already finished; {reason}", run.root);
    Ok(Some(summary))
}

fn job_without_checkpoint(job: &Job, run: &RunFolder) -> Result<Job, Error> {
    refuse_dropped_origin(job.model(), run)?;
    // After a crash, workers that outlived it still hold the list of files that was stored.
    let is_restart = stored_summary(run)?.is_none()
        && run.root.read(MODEL)?.is_some_and(|stored| stored == job.model().to_toml());
    if is_restart && let Ok(stored) = with_stored_plan(job, run, job.model()) {
        return stored.with_origin();
    }
    job.clone().with_origin()
}

/// `stored` is the checkpoint's model.
fn job_at_checkpoint(
    job: &Job,
    run: &RunFolder,
    newest: &Checkpoint,
    stored: &Model,
) -> Result<Job, Error> {
    let manifest = &newest.manifest;
    // The last start may have stored other files, and have ended before its first checkpoint.
    let planned_for = stored_model_file(run).unwrap_or_else(|_| stored.clone());
    let columns = manifest.spellings.keys().map(|name| StoredColumn { name, stored_name: name });
    let mut job = with_stored_plan(job, run, &planned_for)?.with_spellings_of(manifest, columns);
    job.origin.clone_from(&manifest.origin);
    Ok(job)
}

/// Makes `runs/NAME-1`, or the next number that is free.
fn new_run_folder(name: &str) -> Result<PathBuf, Error> {
    let failed = |error| {
        Error::Other(format!(
            "cannot create a folder in runs: {error}\n  help: choose one with --output"
        ))
    };
    std::fs::create_dir_all("runs").map_err(failed)?;
    let number_of = |entry: std::fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(name)?.strip_prefix('-')?.parse::<u32>().ok()
    };
    let entries = std::fs::read_dir("runs").map_err(failed)?;
    let mut number = u64::from(entries.flatten().filter_map(number_of).max().unwrap_or(0));
    loop {
        number += 1;
        let path = Path::new("runs").join(format!("{name}-{number}"));
        match std::fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(failed(error)),
        }
    }
}

/// The run's files would be read as data, unless a name between the two hides them.
pub fn refuse_inside_data(model: &Model, output: &Path) -> Result<(), Error> {
    let output = if xdl_storage::is_url(output) {
        output.into()
    } else {
        std::path::absolute(output).unwrap_or_default()
    };
    let is_listed =
        |rest: &Path| rest.iter().all(|name| !name.to_string_lossy().starts_with(['_', '.']));
    let data = &model.data;
    for path in data.train.iter().chain(&data.eval).chain(&data.test) {
        if output.strip_prefix(path).is_ok_and(is_listed) {
            return Err(Error::Usage(format!(
                "--output would be read as data of {path}\n  help: choose a folder outside it"
            )));
        }
    }
    Ok(())
}
