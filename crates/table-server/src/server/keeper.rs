//! The thread that loads the versions that are wanted, one at a time, and frees the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xdl_checkpoint::Checkpoint;
use xdl_inference::{Network, ServingTables, Tables};
use xdl_kernels::Pool;
use xdl_rpc::ServerPlace;
use xdl_rpc::proto::CheckpointId;

use super::error::Error;
use super::holdings::{Failure, Holdings, LoadedVersion};
use super::sibling::Sibling;

/// A version that has failed to load is tried again after this many times as long as that took, within
/// the bounds below.
const RETRY_FACTOR: u32 = 10;
const SOONEST_RETRY: Duration = Duration::from_secs(1);
const LATEST_RETRY: Duration = Duration::from_secs(30);

pub(super) struct Keeper {
    /// A run's folder, or one checkpoint.
    path: PathBuf,
    pool: Arc<Pool>,
    tables: ServingTables,
    siblings: Vec<Sibling>,
    /// The problem that was last logged.
    reported: String,
}

impl Keeper {
    pub fn new(
        path: PathBuf,
        place: ServerPlace,
        pool: Arc<Pool>,
        siblings: Vec<Sibling>,
    ) -> Keeper {
        let tables = ServingTables::new(place.partitions());
        Keeper { path, pool, tables, siblings, reported: String::new() }
    }

    pub fn run(mut self, holdings: &Holdings) -> ! {
        loop {
            holdings.drop_unwanted();
            if let Err(error) = self.tables.tidy() {
                self.report(error.to_string());
            }
            if let Some(wanted) = holdings.next_to_load() {
                self.try_to_load(holdings, wanted);
            }
        }
    }

    fn report(&mut self, problem: String) {
        if problem != self.reported {
            tracing::warn!("{problem}");
            self.reported = problem;
        }
    }

    fn try_to_load(&mut self, holdings: &Holdings, wanted: CheckpointId) {
        let began = Instant::now();
        let load = AssertUnwindSafe(|| self.load(holdings, &wanted));
        match catch_unwind(load).unwrap_or(Err(Error::Panicked)) {
            Ok((version, loaded)) => holdings.add(version, loaded),
            Err(error) => {
                self.report(format!("cannot load version {}: {error}", wanted.step));
                let pause = (began.elapsed() * RETRY_FACTOR).clamp(SOONEST_RETRY, LATEST_RETRY);
                let failure = Failure { refusal: error.into(), retry_at: Instant::now() + pause };
                holdings.add_failure(wanted, failure);
            }
        }
    }

    /// Storage comes first, since the other replicas are answering for this one meanwhile. If that
    /// fails, one of them gives the version that is served by now. That may be a later one, where
    /// a run prunes its checkpoints faster than they can be read.
    fn load(
        &self,
        holdings: &Holdings,
        wanted: &CheckpointId,
    ) -> Result<(CheckpointId, LoadedVersion), Error> {
        let unread = match self.read_checkpoint(wanted) {
            Ok(loaded) => return Ok((wanted.clone(), loaded)),
            Err(error) => error,
        };
        let Some(served) = holdings.served_and_lacking(wanted) else { return Err(unread) };
        let mut uncopied = Vec::new();
        for sibling in &self.siblings {
            match sibling.copy(&self.tables, self.pool.isa(), &served) {
                Ok(loaded) => {
                    let reason = unread.to_string();
                    tracing::info!(
                        "holding its share of version {}, copied from {}, because {}",
                        served.step,
                        sibling.name(),
                        reason.lines().next().unwrap_or_default()
                    );
                    return Ok((served, loaded));
                }
                Err(error) => uncopied.push(error),
            }
        }
        match uncopied.pop() {
            Some(uncopied) => Err(Error::Uncopied { unread: Box::new(unread), uncopied }),
            None => Err(unread),
        }
    }

    fn read_checkpoint(&self, version: &CheckpointId) -> Result<LoadedVersion, Error> {
        let checkpoint = Checkpoint::at(&self.path, version.step)?;
        if checkpoint.manifest.fingerprint() != version.fingerprint {
            return Err(Error::OtherWeights(checkpoint.folder.to_string()));
        }
        let model = Network::stored_model(&checkpoint)?;
        let rows = self.tables.load(&self.pool, &model, &checkpoint)?;
        tracing::info!("holding its share of {}", checkpoint.folder);
        Ok(LoadedVersion { model, model_text: checkpoint.manifest.model, rows })
    }
}
