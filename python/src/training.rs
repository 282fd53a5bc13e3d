//! One call of `xdl.train`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use xdl_chief::{Hook, check_hook_names};
use xdl_cli::{Bar, ProgressHook};
use xdl_job::{Error, OpenOptions, OpenedRun, Summary, check_backend, open_run};
use xdl_kernels::Isa;
use xdl_spec::Model;
use xdl_trainer::{LocalRun, cores, start_pool};

use crate::errors::raise;
use crate::hook::PythonHook;
use crate::progress::Progress;

#[pyclass(frozen, module = "xdl._native")]
pub struct Training {
    model: Model,
    output: Option<PathBuf>,
    threads: usize,
    workers: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_interrupted: bool,
    running: Option<Arc<LocalRun>>,
}

/// How a run has ended.
#[derive(IntoPyObject)]
pub struct Outcome {
    output: String,
    /// As JSON.
    summary: String,
    /// What the command line would print.
    lines: Vec<String>,
}

#[pymethods]
impl Training {
    /// The model file is read from `path`, unless its `text` is given.
    #[new]
    fn new(
        path: PathBuf,
        text: Option<&str>,
        overrides: Vec<String>,
        output: Option<PathBuf>,
        threads: Option<usize>,
        workers: usize,
    ) -> PyResult<Training> {
        let model = match text {
            Some(text) => Model::parse(text, &path, &overrides),
            None => Model::load(&path, &overrides),
        };
        let threads = threads.unwrap_or_else(cores);
        Ok(Training {
            model: model.map_err(raise)?,
            output,
            threads,
            workers,
            state: Mutex::default(),
        })
    }

    /// `None` if it was interrupted before it began. Without a `bar`, progress is logged.
    fn run(
        &self,
        py: Python,
        hooks: Vec<Bound<PyAny>>,
        bar: Option<&Progress>,
    ) -> PyResult<Option<Outcome>> {
        let hooks = hooks.iter().map(PythonHook::new).collect::<PyResult<_>>()?;
        let bar = bar.map(|bar| Box::new(bar.clone()) as Box<dyn Bar>);
        let ended = py.detach(|| self.open_and_train(hooks, bar)).map_err(raise)?;
        Ok(ended.map(|(output, summary)| Outcome {
            lines: if summary.is_finished() {
                xdl_cli::result_lines(&output, &summary)
            } else {
                Vec::new()
            },
            output: output.display().to_string(),
            summary: serde_json::json!(summary).to_string(),
        }))
    }

    /// Makes the run save and end. Returns whether it has begun, so that there is anything to wait for.
    fn interrupt(&self, py: Python) -> bool {
        py.detach(|| {
            let mut state = self.state();
            state.is_interrupted = true;
            state.running.as_ref().inspect(|run| run.interrupt()).is_some()
        })
    }
}

impl Training {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open_and_train(
        &self,
        hooks: Vec<PythonHook>,
        bar: Option<Box<dyn Bar>>,
    ) -> Result<Option<(PathBuf, Summary)>, Error> {
        // Each worker keeps a few dozen data files open.
        xdl_net::raise_open_file_limit();
        let pool = start_pool(self.threads, Isa::best())?;
        check_backend(&self.model, pool.isa())?;
        let options =
            OpenOptions { output: self.output.clone(), ..OpenOptions::new("", self.workers) };
        let OpenedRun { output, locked, finished } = open_run(self.model.clone(), &pool, &options)?;
        if let Some(summary) = finished {
            return Ok(Some((output, summary)));
        }

        let model = locked.job.model();
        let mut all: Vec<Box<dyn Hook>> = vec![Box::new(ProgressHook::with_bar(model, bar))];
        for hook in hooks {
            all.push(Box::new(hook.for_run(model, &output)));
        }
        check_hook_names(&all)?;
        if self.state().is_interrupted {
            return Ok(None);
        }
        let run = Arc::new(LocalRun::new(locked, pool, self.workers)?);
        self.begin(&run);
        let summary = run.train(all);
        // The tables are freed now, and not when Python lets go of this object.
        self.state().running = None;
        Ok(Some((output, summary?)))
    }

    fn begin(&self, run: &Arc<LocalRun>) {
        let mut state = self.state();
        if state.is_interrupted {
            run.interrupt();
        }
        state.running = Some(run.clone());
    }
}
