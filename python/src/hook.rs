//! A Python object as one of the chief's hooks.

use std::io;
use std::path::Path;

use pyo3::prelude::*;
use serde_json::{Value, json};
use xdl_checkpoint::Metrics;
use xdl_chief::{Hook, Requests, Start};
use xdl_coordinator::StepRecord;
use xdl_spec::Model;

use crate::errors::lower;

/// It talks to a `HookBridge` of `xdl/_bridge.py`, which takes a method's name and its arguments.
/// Python calls `end` itself, once the run has been closed.
pub struct PythonHook {
    bridge: Py<PyAny>,
    name: String,
    /// A hook that has no `after_step` costs a step nothing.
    watches_steps: bool,
    /// What `begin` is told besides the [`Start`].
    model: String,
    output: String,
    loss_names: Vec<String>,
    /// It is asked for as the hook is flushed, where a failure can be reported.
    state: Option<Value>,
}

impl PythonHook {
    pub fn new(bridge: &Bound<PyAny>) -> PyResult<PythonHook> {
        Ok(PythonHook {
            name: bridge.getattr("name")?.extract()?,
            watches_steps: bridge.getattr("watches_steps")?.extract()?,
            bridge: bridge.clone().unbind(),
            model: String::new(),
            output: String::new(),
            loss_names: Vec::new(),
            state: None,
        })
    }

    pub fn for_run(self, model: &Model, output: &Path) -> PythonHook {
        PythonHook {
            model: model.to_toml(),
            output: output.display().to_string(),
            loss_names: model.losses().into_iter().map(|(name, _)| name).collect(),
            ..self
        }
    }

    fn call(&self, method: &str, arguments: Value) -> io::Result<Value> {
        let answer: String = Python::attach(|py| {
            let answer = self.bridge.call1(py, (method, arguments.to_string()));
            let answer = answer.and_then(|answer| answer.extract(py));
            answer.map_err(|error| io::Error::other(lower(py, &error).to_string()))
        })?;
        Ok(serde_json::from_str(&answer)?)
    }

    fn ask(&self, method: &str, arguments: Value) -> io::Result<Requests> {
        let names = self.call(method, arguments)?;
        let mut requests = Requests::default();
        for name in names.as_array().into_iter().flatten() {
            requests |= match name.as_str() {
                Some("SAVE") => Requests::SAVE,
                Some("EVALUATE") => Requests::EVALUATE,
                Some("STOP") => Requests::STOP,
                Some("KEEP_AS_BEST") => Requests::KEEP_AS_BEST,
                _ => return Err(io::Error::other(format!("{name} is no request"))),
            };
        }
        Ok(requests)
    }
}

impl Hook for PythonHook {
    fn name(&self) -> &str {
        &self.name
    }

    fn begin(&mut self, start: &Start) -> io::Result<()> {
        self.state = start.state.cloned();
        let arguments = json!({
            "step": start.step,
            "total_steps": (start.total_steps != u64::MAX).then_some(start.total_steps),
            "state": start.state,
            "model": self.model,
            "output": self.output,
        });
        self.call("begin", arguments).map(drop)
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        if !self.watches_steps {
            return Ok(Requests::default());
        }
        let losses =
            self.loss_names.iter().cloned().zip(step.losses.iter().map(|&loss| json!(loss)));
        let readings = step.readings.as_ref();
        let arguments = json!({
            "step": step.step,
            "epoch": step.epoch,
            "ends_epoch": step.ends_epoch,
            "samples": step.samples,
            "total_samples": step.total_samples,
            "losses": Value::Object(losses.collect()),
            "train_seconds": step.train_time.as_secs_f64(),
            "is_log_point": readings.is_some(),
            "gradient_norm": readings.and_then(|readings| readings.gradient_norm),
            "running": step.running,
        });
        self.ask("after_step", arguments)
    }

    fn after_evaluation(&mut self, step: u64, metrics: &Metrics) -> io::Result<Requests> {
        self.ask("after_evaluation", json!({ "step": step, "metrics": metrics }))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.state = Some(self.call("state", json!({}))?).filter(|state| !state.is_null());
        Ok(())
    }

    fn state(&self) -> Option<Value> {
        self.state.clone()
    }
}
