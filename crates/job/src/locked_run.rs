//! A run's folder that this process alone may write to.

use std::time::{Duration, Instant};

use xdl_checkpoint::{Checked, Lock, RunFolder, SUMMARY};

use crate::error::Error;
use crate::job::Job;
use crate::run_files::{METRICS, MODEL, PLANS, Plans, REPORT};

const LOCK_RETRY_PAUSE: Duration = Duration::from_millis(200);

/// [`open_run`](crate::open_run) gives one.
pub struct LockedRun {
    pub run: RunFolder,
    /// It has the list of files that the run began with.
    pub job: Job,
    lock: Option<Lock>,
}

impl LockedRun {
    /// `address` is that of a cluster's server 0. Another job that holds the folder gets `timeout`
    /// to let go of it.
    pub(crate) fn acquire(
        job: Job,
        run: RunFolder,
        address: Option<&str>,
        timeout: Duration,
    ) -> Result<LockedRun, Error> {
        refuse_foreign_folder(&run)?;
        let began = Instant::now();
        let mut has_said = false;
        loop {
            match run.lock(address) {
                Err(xdl_checkpoint::Error::InUse { path }) if began.elapsed() < timeout => {
                    if !has_said {
                        tracing::info!(
                            "waiting up to {timeout:?} for the job that is using {path}"
                        );
                        has_said = true;
                    }
                    std::thread::sleep(LOCK_RETRY_PAUSE);
                }
                lock => return Ok(LockedRun { lock: Some(lock?), run, job }),
            }
        }
    }

    /// Stores the model and the list of files, once a generation has been claimed.
    pub fn store_job(&self) -> Result<(), Error> {
        let job = &self.job;
        self.run.root.write(MODEL, job.model().to_toml())?;
        let plans = Plans {
            train: (*job.train).clone(),
            eval: job.eval.as_deref().cloned(),
            origin: job.origin.clone(),
            features: job.features.clone(),
            lookups: job.stored_tables.clone(),
            catalogue: job.stored_catalogue.clone(),
        };
        self.run.root.write_json(PLANS, &plans)?;
        Ok(self.run.root.remove(SUMMARY)?)
    }

    /// Gives the folder up before this value is dropped.
    pub fn unlock(&mut self) {
        drop(self.lock.take());
    }
}

/// A folder that no run has claimed must not lose files to one.
fn refuse_foreign_folder(run: &RunFolder) -> Result<(), Error> {
    let own_names = [MODEL, PLANS, SUMMARY, METRICS, REPORT, "manifest.json", "checkpoints"];
    let (files, folders) = run.root.list()?;
    let clash = files.into_iter().chain(folders).find(|name| own_names.contains(&name.as_str()));
    if let Some(name) = clash
        && run.generation()? == 0
    {
        return Err(Error::Other(format!(
            "{} is not a run's folder, and its {name} would be overwritten\n  help: choose a new or empty --output; if it is a run's copy, copy `generations` too",
            run.root
        )));
    }
    Ok(())
}
