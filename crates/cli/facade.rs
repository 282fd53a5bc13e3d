//! The library's interface.

use std::fmt;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use xdl_checkpoint::{Folder, RunFolder};
use xdl_kernels::Isa;
use xdl_spec::{Model, limits};
use xdl_worker::{Job, LocalRun, Opened};

use crate::{Hook, Summary};

/// What went wrong, with the file, key or column and how to mend it.
#[derive(Debug)]
pub struct Error(xdl_worker::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}

/// A checkpoint's weights, ready to score. Any number of threads may use one at once.
pub struct Predictor(xdl_inference::Predictor);

impl Predictor {
    /// Loads a run's folder, one checkpoint's or an export, to score on all cores.
    pub fn load(checkpoint: impl AsRef<Path>) -> Result<Predictor, Error> {
        Predictor::load_with_threads(checkpoint, crate::cores())
    }

    /// Each call then uses its own thread, and up to `threads - 1` that all calls share.
    pub fn load_with_threads(
        checkpoint: impl AsRef<Path>,
        threads: usize,
    ) -> Result<Predictor, Error> {
        let pool = crate::pool(threads, Isa::best()).map_err(Error)?;
        xdl_inference::Predictor::load(checkpoint.as_ref(), None, pool)
            .map(Predictor)
            .map_err(Error)
    }

    /// The checkpoint's step, which `xdl serve` calls the model's version.
    pub fn step(&self) -> u64 {
        self.0.checkpoint.manifest.step
    }

    /// Scores rows that have the raw columns that training read. The result is what `xdl predict`
    /// writes: one row for each, with a column named after each task.
    pub fn predict(&self, rows: &RecordBatch) -> Result<RecordBatch, Error> {
        self.0.score_arrow(rows, None).map_err(Error)
    }

    /// Like [`Predictor::predict`], with the columns that hold for all `candidates` in the one row
    /// of `shared`. Whatever depends only on those is computed once.
    pub fn rank(
        &self,
        shared: &RecordBatch,
        candidates: &RecordBatch,
    ) -> Result<RecordBatch, Error> {
        self.0.score_arrow(candidates, Some(shared)).map_err(Error)
    }
}

impl fmt::Debug for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Predictor({})", self.0.checkpoint.folder)
    }
}

/// Trains a model file in this process, as `xdl-train` does.
///
/// ```no_run
/// use xdl::{Hook, Requests, StepRecord, Trainer};
///
/// struct StopBelow(f64);
///
/// impl Hook for StopBelow {
///     fn name(&self) -> &str {
///         "stop_below"
///     }
///
///     fn after_step(&mut self, step: &StepRecord) -> std::io::Result<Requests> {
///         Ok(if step.losses[0] < self.0 { Requests::STOP } else { Requests::default() })
///     }
/// }
///
/// let trainer = Trainer::new("models/din.toml", "runs/din").set("train.epochs=3");
/// let summary = trainer.hook(StopBelow(0.5)).train()?;
/// println!("{:?} after {} steps", summary.eval["click"]["auc"], summary.steps);
/// # Ok::<(), xdl::Error>(())
/// ```
#[must_use = "nothing happens until `train` is called"]
pub struct Trainer {
    model: PathBuf,
    output: PathBuf,
    overrides: Vec<String>,
    threads: usize,
    workers: usize,
    hooks: Vec<Box<dyn Hook>>,
}

impl Trainer {
    /// `output` is the run's folder. A run that is already there is resumed.
    pub fn new(model: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Trainer {
        let (model, output, threads) = (model.into(), output.into(), crate::cores());
        Trainer { model, output, overrides: Vec::new(), threads, workers: 1, hooks: Vec::new() }
    }

    /// Replaces a key of the model file, as `--set KEY=VALUE` does.
    pub fn set(mut self, key_and_value: impl Into<String>) -> Trainer {
        self.overrides.push(key_and_value.into());
        self
    }

    /// By default, the cores that this process may use.
    pub fn threads(self, threads: usize) -> Trainer {
        Trainer { threads, ..self }
    }

    /// By default, one.
    pub fn workers(self, workers: usize) -> Trainer {
        Trainer { workers, ..self }
    }

    /// Hooks run in the order of their adding, after those that the model file asks for.
    pub fn hook(mut self, hook: impl Hook + 'static) -> Trainer {
        self.hooks.push(Box::new(hook));
        self
    }

    /// Trains to the end, or returns the summary of a run that has already finished.
    pub fn train(self) -> Result<Summary, Error> {
        let train = || {
            if !(1..=limits::WORKERS).contains(&self.workers) {
                return Err(xdl_worker::Error::Usage(format!(
                    "`workers` must be from 1 to {}",
                    limits::WORKERS
                )));
            }
            xdl_worker::check_hook_names(&self.hooks)?;
            let pool = crate::pool(self.threads, Isa::best())?;
            let model = Model::load(&self.model, &self.overrides)?;
            xdl_worker::refuse_inside_data(&model, &self.output)?;
            xdl_worker::check_cpu(&model, pool.isa())?;
            xdl_worker::wait_for_files(&model);
            let job = Job::for_run(model, &pool, Folder::open(&self.output).ok())?;
            let opened = Opened::new(job, RunFolder::new(Folder::create(&self.output)?))?;
            match opened.finished {
                Some(summary) => xdl_worker::close(&opened.job, &opened.run, summary, &pool),
                None => LocalRun::new(opened, pool, self.workers)?.train(self.hooks),
            }
        };
        train().map_err(Error)
    }
}
