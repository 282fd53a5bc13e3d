//! Training in the caller's process.

use std::path::PathBuf;

use xdl_chief::{Hook, check_hook_names};
use xdl_job::{OpenOptions, Summary, check_backend, open_run};
use xdl_kernels::Isa;
use xdl_spec::{Model, limits};
use xdl_trainer::{LocalRun, cores, start_pool};

use crate::error::Error;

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
        Trainer {
            model: model.into(),
            output: output.into(),
            overrides: Vec::new(),
            threads: cores(),
            workers: 1,
            hooks: Vec::new(),
        }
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
        self.run().map_err(Error::new)
    }

    fn run(self) -> Result<Summary, xdl_job::Error> {
        if !(1..=limits::WORKERS).contains(&self.workers) {
            return Err(xdl_job::Error::Usage(format!(
                "`workers` must be from 1 to {}",
                limits::WORKERS
            )));
        }
        xdl_kafka::install();
        check_hook_names(&self.hooks)?;
        let pool = start_pool(self.threads, Isa::best())?;
        let model = Model::load(&self.model, &self.overrides)?;
        check_backend(&model, pool.isa())?;
        let opened = open_run(model, &pool, &OpenOptions::new(self.output, self.workers))?;
        match opened.finished {
            Some(summary) => Ok(summary),
            None => LocalRun::new(opened.locked, pool, self.workers)?.train(self.hooks),
        }
    }
}
