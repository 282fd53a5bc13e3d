//! `--watch`: loads the checkpoint that a path stands for, whenever that is another one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use xdl_checkpoint::{Calibrations, Checkpoint, SideTableCopies};
use xdl_data::Input;
use xdl_inference::{Error, Network, Predictor};
use xdl_kernels::Pool;

use crate::loader::Loader;
use crate::signature::Signature;
use crate::watch_side_tables::{LoadedTables, SideTableWatcher};

/// A checkpoint that failed to load is tried again after this many times as long as that took. Its
/// files may still be arriving, but trying must not take the server's time.
const RETRY_FACTOR: u32 = 10;

/// What tells one checkpoint from another.
#[derive(PartialEq)]
struct CheckpointId {
    step: u64,
    fingerprint: String,
    calibration: Calibrations,
    side_tables: SideTableCopies,
}

impl CheckpointId {
    fn of(checkpoint: &Checkpoint) -> CheckpointId {
        let manifest = &checkpoint.manifest;
        CheckpointId {
            step: manifest.step,
            fingerprint: manifest.fingerprint(),
            calibration: manifest.calibration.clone(),
            side_tables: manifest.lookups.clone(),
        }
    }
}

struct FailedLoad {
    id: CheckpointId,
    error: Error,
}

pub(crate) struct Watcher<'a> {
    loader: &'a Loader,
    path: &'a Path,
    /// The threads that load a checkpoint while another is being served.
    reload_pool: Pool,
    failed: Vec<FailedLoad>,
    /// When the checkpoints that have failed may be tried again.
    retry_at: Instant,
    /// Whether the last look found a checkpoint of an earlier step than the one being served.
    is_earlier: bool,
    side_tables: SideTableWatcher,
    is_held: bool,
}

impl<'a> Watcher<'a> {
    pub fn new(loader: &'a Loader, path: &'a Path, reload_pool: Pool) -> Watcher<'a> {
        let retry_at = Instant::now();
        Watcher {
            loader,
            path,
            reload_pool,
            failed: Vec::new(),
            retry_at,
            is_earlier: false,
            side_tables: SideTableWatcher::default(),
            is_held: false,
        }
    }

    /// Looks once in each `interval`, and logs a problem when it first appears.
    pub fn run(mut self, interval: Duration) -> ! {
        let mut reported = Vec::new();
        loop {
            let began = Instant::now();
            let mut problems = self.look();
            let look = AssertUnwindSafe(|| self.side_tables.look(self.loader));
            let panicked = |_| Some("loading a side table has panicked".to_owned());
            problems.extend(catch_unwind(look).unwrap_or_else(panicked));
            for problem in &problems {
                if !reported.contains(problem) {
                    self.report(problem);
                }
            }
            reported = problems;
            self.note_hold();
            std::thread::sleep(interval.saturating_sub(began.elapsed()));
        }
    }

    /// Shows whether the gate keeps a newer checkpoint from being served.
    fn note_hold(&mut self) {
        let Ok(held) = Checkpoint::held_back_at(self.path) else { return };
        if let Some(held) = &held
            && !self.is_held
        {
            tracing::info!("the gate holds back step {}\n{}", held.step, held.grounds());
        }
        // The watcher of a ranking model counts in the same gauge.
        self.loader.metrics.held_back.inc_by(i64::from(held.is_some()) - i64::from(self.is_held));
        self.is_held = held.is_some();
    }

    fn report(&self, problem: &str) {
        if let Ok(model) = self.loader.model.get() {
            self.loader.metrics.load_failures.inc();
            let verb = self.loader.role.verb();
            tracing::warn!("still {verb} version {}, because {problem}", model.signature.version);
        } else {
            let first_line = problem.lines().next().unwrap_or_default();
            tracing::info!("waiting for a checkpoint: {first_line}");
        }
    }

    /// Loads the best checkpoint that it can, unless that is being served. Returns what stands in the
    /// way of a better one.
    fn look(&mut self) -> Vec<String> {
        let candidates = match Checkpoint::candidates(self.path) {
            Ok(candidates) => candidates,
            Err(error) => return vec![error.to_string()],
        };
        let serving =
            self.loader.model.get().ok().map(|model| CheckpointId::of(&model.predictor.checkpoint));
        let mut failed_before = std::mem::take(&mut self.failed);
        let was_earlier = std::mem::take(&mut self.is_earlier);
        let began = Instant::now();
        let may_retry = began >= self.retry_at;
        let mut problems = Vec::new();
        for candidate in candidates {
            let checkpoint = match candidate {
                Ok(checkpoint) => checkpoint,
                Err(error) => {
                    problems.push(error.to_string());
                    continue;
                }
            };
            let id = CheckpointId::of(&checkpoint);
            if let Some(serving) = &serving {
                if id == *serving {
                    return problems;
                }
                // Going back is right for a run's best, or after a rollback. But a listing that has
                // raced with pruning looks the same, so it must be seen twice.
                let is_confirmed = problems.is_empty() && was_earlier;
                if id.step < serving.step && !is_confirmed {
                    self.is_earlier = true;
                    return problems;
                }
            }
            if let Some(why) = self.breaking_change(&checkpoint) {
                problems.push(format!(
                    "{} would break clients: {why}\n  help: restart the server to serve it",
                    checkpoint.folder
                ));
                return problems;
            }
            let failure = match failed_before.iter().position(|failure| failure.id == id) {
                Some(at) if !may_retry => failed_before.swap_remove(at),
                _ => {
                    let Err(error) = self.load(checkpoint, serving.is_some()) else {
                        return problems;
                    };
                    self.retry_at = Instant::now() + began.elapsed() * RETRY_FACTOR;
                    FailedLoad { id, error }
                }
            };
            problems.push(failure.error.to_string());
            // An older one would fare no better, and may take long to find that out.
            let is_general =
                matches!(failure.error, Error::Weights(_)) && !failure.error.is_damage();
            self.failed.push(failure);
            if is_general {
                break;
            }
        }
        if problems.is_empty() {
            let path = self.path.display().to_string();
            problems.push(xdl_checkpoint::Error::NoCheckpoint { path }.to_string());
        }
        problems
    }

    /// Says from its manifest alone why a checkpoint could fail requests that succeed now. One whose
    /// model does not read is left for loading to report.
    fn breaking_change(&self, checkpoint: &Checkpoint) -> Option<String> {
        let current = self.loader.model.get().ok()?;
        let network =
            Network::for_scoring(checkpoint, self.loader.options.layer.as_deref()).ok()?;
        let inputs = Input::of(&network.model, &checkpoint.manifest.inputs);
        Signature::new(&network, inputs, checkpoint.manifest.step).break_from(&current.signature)
    }

    fn load(&mut self, checkpoint: Checkpoint, is_serving: bool) -> Result<(), Error> {
        let Loader { tables, options, pool, .. } = self.loader;
        let folder = checkpoint.folder.clone();
        let loading_pool = if is_serving { &self.reload_pool } else { pool };
        let load = || Predictor::new(&**tables, checkpoint, options, loading_pool, pool.clone());
        let panicked = || Error::Other(format!("loading {folder} has panicked"));
        let predictor = catch_unwind(AssertUnwindSafe(load)).map_err(|_| panicked())??;
        let serving = self.loader.model.get().ok().map(|model| model.encoder.joins.clone());
        let LoadedTables { encoder, followed } =
            self.side_tables.load_for(&predictor, serving.as_deref()).map_err(Error::Data)?;
        drop(serving);
        let install = AssertUnwindSafe(|| self.loader.install(predictor, encoder));
        catch_unwind(install).unwrap_or_else(|_| Err(panicked()))?;
        self.side_tables.note_served(followed);
        Ok(())
    }
}
