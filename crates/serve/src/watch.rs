//! `--watch`: takes up the checkpoint that a path stands for, whenever that is another one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use xdl_checkpoint::{Calibrations, Checkpoint};
use xdl_data::Input;
use xdl_inference::{Error, Network, Predictor};
use xdl_kernels::Pool;

use crate::server::{State, no_threads};
use crate::signature::Signature;

/// A checkpoint that failed to load is tried again after this many times as long as that took. Its
/// files may still be arriving, but trying must not take the server's time.
const REST: u32 = 10;

/// A checkpoint's step, its fingerprint and its calibration.
type Identity = (u64, String, Calibrations);

fn identity(checkpoint: &Checkpoint) -> Identity {
    let manifest = &checkpoint.manifest;
    (manifest.step, manifest.fingerprint(), manifest.calibration.clone())
}

struct Watch<'a> {
    state: &'a State,
    path: &'a Path,
    /// Loading beside requests takes only a few of the cores.
    loader: Pool,
    /// Those that could not be loaded, with why, and when to try them again.
    failed: Vec<(Identity, Error)>,
    rest_until: Instant,
    /// One of an earlier step, which the last look found in place of the one being served.
    earlier: Option<Identity>,
}

/// Returns only if it cannot begin.
pub(crate) fn follow(state: &State, path: &Path, every: Duration) -> Result<(), Error> {
    let loader = Pool::new(state.threads.div_ceil(4), state.pool.isa()).map_err(no_threads)?;
    let mut watch = Watch {
        state,
        path,
        loader,
        failed: Vec::new(),
        rest_until: Instant::now(),
        earlier: None,
    };
    let mut reported = Vec::new();
    loop {
        let (began, problems) = (Instant::now(), watch.look());
        for problem in problems.iter().filter(|problem| !reported.contains(*problem)) {
            match state.served() {
                Ok(served) => {
                    state.metrics.load_failures.inc();
                    tracing::warn!(
                        "still serving version {}, because {problem}",
                        served.signature.version
                    );
                }
                Err(_) => tracing::info!(
                    "waiting for a checkpoint: {}",
                    problem.lines().next().unwrap_or_default()
                ),
            }
        }
        reported = problems;
        std::thread::sleep(every.saturating_sub(began.elapsed()));
    }
}

impl Watch<'_> {
    /// Returns what stands in the way of a newer checkpoint.
    fn look(&mut self) -> Vec<String> {
        let candidates = match Checkpoint::candidates(self.path) {
            Ok(candidates) => candidates,
            Err(error) => return vec![error.to_string()],
        };
        let serving = self.state.served().ok().map(|served| identity(&served.predictor.checkpoint));
        let (mut problems, mut known, earlier) =
            (Vec::new(), std::mem::take(&mut self.failed), self.earlier.take());
        let (began, is_resting) = (Instant::now(), Instant::now() < self.rest_until);
        for candidate in candidates {
            let (found, checkpoint) = match candidate {
                Ok(checkpoint) => (identity(&checkpoint), checkpoint),
                Err(error) => {
                    problems.push(error.to_string());
                    continue;
                }
            };
            match &serving {
                Some(serving) if *serving == found => return problems,
                // Going back is right for a run's best, or after a removal. But a listing that has
                // raced with pruning looks the same, so it must be seen twice.
                Some((step, ..))
                    if found.0 < *step
                        && (!problems.is_empty() || earlier.as_ref() != Some(&found)) =>
                {
                    self.earlier = Some(found);
                    return problems;
                }
                _ => {}
            }
            if let Some(why) = self.break_of(&checkpoint) {
                problems.push(format!(
                    "{} would break clients: {why}\n  help: restart the server to serve it",
                    checkpoint.folder
                ));
                return problems;
            }
            let failure =
                match known.iter().position(|(other, _)| *other == found).filter(|_| is_resting) {
                    Some(at) => known.swap_remove(at),
                    None => {
                        let Err(error) = self.load(checkpoint, serving.is_some()) else {
                            return problems;
                        };
                        self.rest_until = Instant::now() + began.elapsed() * REST;
                        (found, error)
                    }
                };
            problems.push(failure.1.to_string());
            // An older one would fare no better, and may take long to find that out.
            let is_general = matches!(failure.1, Error::Store(_)) && !failure.1.is_damage();
            self.failed.push(failure);
            if is_general {
                break;
            }
        }
        if problems.is_empty() {
            problems.push(
                xdl_checkpoint::Error::NoCheckpoint { path: self.path.display().to_string() }
                    .to_string(),
            );
        }
        problems
    }

    /// From the manifest alone. One whose model does not read is left for loading to report.
    fn break_of(&self, checkpoint: &Checkpoint) -> Option<String> {
        let (served, network) = (
            self.state.served().ok()?,
            Network::for_scoring(checkpoint, self.state.layer.as_deref()).ok()?,
        );
        let inputs = Input::of(&network.model, &checkpoint.manifest.inputs);
        Signature::new(&network, inputs, checkpoint.manifest.step).break_from(&served.signature)
    }

    fn load(&self, checkpoint: Checkpoint, is_serving: bool) -> Result<(), Error> {
        let (pool, folder) = (&self.state.pool, checkpoint.folder.clone());
        let load = || {
            Predictor::new(
                &*self.state.tables,
                checkpoint,
                self.state.layer.as_deref(),
                if is_serving { &self.loader } else { pool },
                pool.clone(),
            )
        };
        let loaded = catch_unwind(AssertUnwindSafe(load))
            .map_err(|_| Error::Other(format!("loading {folder} has panicked")));
        loaded?.map(|predictor| self.state.take_up(predictor))
    }
}
