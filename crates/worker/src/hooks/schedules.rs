//! When to save, and when to evaluate. The run's end gets both without asking.

use std::io;
use std::time::Duration;

use xdl_coordinator::StepRecord;

use crate::{Hook, Requests, Start};

pub(super) struct CheckpointHook {
    settings: xdl_spec::Checkpoint,
    /// The training time at the last save, or at the first step that was seen.
    saved_at: Option<Duration>,
}

impl CheckpointHook {
    pub fn new(settings: &xdl_spec::Checkpoint) -> CheckpointHook {
        CheckpointHook { settings: settings.clone(), saved_at: None }
    }
}

impl Hook for CheckpointHook {
    fn name(&self) -> &str {
        "checkpoint"
    }

    fn begin(&mut self, _: &Start) -> io::Result<()> {
        self.saved_at = None;
        Ok(())
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        let since = step.train_time.saturating_sub(*self.saved_at.get_or_insert(step.train_time));
        let save = self.settings.every_steps.is_some_and(|every| step.step.is_multiple_of(every))
            || self.settings.every_seconds.is_some_and(|every| since.as_secs_f64() >= every);
        if save {
            // The interval starts after the save, or a slow one would be followed at once by another.
            self.saved_at = None;
        }
        Ok(Requests { save, ..Requests::default() })
    }
}

/// Without `every_steps`, at each epoch's end.
pub(super) struct EvaluationHook {
    pub every_steps: Option<u64>,
    /// A round of followed files is none.
    pub has_epochs: bool,
}

impl Hook for EvaluationHook {
    fn name(&self) -> &str {
        "evaluation"
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        let evaluate = self
            .every_steps
            .map_or(step.ends_epoch && self.has_epochs, |every| step.step.is_multiple_of(every));
        Ok(Requests { evaluate, ..Requests::default() })
    }
}
