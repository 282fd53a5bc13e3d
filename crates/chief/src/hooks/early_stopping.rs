//! Keeps the best checkpoint, and stops when a metric no longer improves.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xdl_checkpoint::Metrics;

use crate::hook::{Hook, Requests, Start};

pub(super) const NAME: &str = "early_stopping";

pub(super) struct EarlyStopping {
    settings: xdl_spec::EarlyStopping,
    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    best: Option<f64>,
    /// The evaluations since one that improved on the best by more than `min_delta`.
    misses: u64,
    /// So that an evaluation that is seen twice, by two chiefs, counts once.
    last_step: u64,
}

impl EarlyStopping {
    pub fn new(settings: xdl_spec::EarlyStopping) -> EarlyStopping {
        EarlyStopping { settings, state: State::default() }
    }
}

impl Hook for EarlyStopping {
    fn name(&self) -> &str {
        NAME
    }

    fn begin(&mut self, start: &Start) -> io::Result<()> {
        self.state = start.state.map(State::deserialize).transpose()?.unwrap_or_default();
        Ok(())
    }

    fn after_evaluation(&mut self, step: u64, metrics: &Metrics) -> io::Result<Requests> {
        let task = &self.settings.task;
        let metric = self.settings.metric.name();
        let Some(value) = metrics.get(task).and_then(|task| *task.get(&metric)?) else {
            tracing::warn!(
                "early stopping cannot judge step {step}: {task}.{metric} is undefined on this data"
            );
            return Ok(Requests::default());
        };
        let goodness = |value| self.settings.metric.goodness(value);
        let gain = self.state.best.map_or(f64::INFINITY, |best| goodness(value) - goodness(best));
        if step > self.state.last_step {
            let misses = if gain > self.settings.min_delta { 0 } else { self.state.misses + 1 };
            self.state = State {
                best: if gain > 0.0 { Some(value) } else { self.state.best },
                misses,
                last_step: step,
            };
        }
        let stop = self.state.misses >= self.settings.patience;
        if stop {
            tracing::info!("{task}.{metric} has not improved in {} evaluations", self.state.misses);
        }
        Ok(Requests { keep_as_best: gain > 0.0, stop, ..Requests::default() })
    }

    fn state(&self) -> Option<Value> {
        serde_json::to_value(&self.state).ok()
    }
}
