//! When to save. The run's end is saved without asking.

use std::io;
use std::time::Duration;

use xdl_coordinator::StepRecord;

use crate::hook::{Hook, Requests, Start};

pub(super) const NAME: &str = "checkpoint";

pub(super) struct CheckpointHook {
    settings: xdl_spec::Checkpoint,
    /// The training time at the first step after the last save, or at the first step that was seen.
    interval_began: Option<Duration>,
}

impl CheckpointHook {
    pub fn new(settings: &xdl_spec::Checkpoint) -> CheckpointHook {
        CheckpointHook { settings: settings.clone(), interval_began: None }
    }
}

impl Hook for CheckpointHook {
    fn name(&self) -> &str {
        NAME
    }

    fn begin(&mut self, _: &Start) -> io::Result<()> {
        self.interval_began = None;
        Ok(())
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        let began = *self.interval_began.get_or_insert(step.train_time);
        let seconds = step.train_time.saturating_sub(began).as_secs_f64();
        let save = self.settings.every_steps.is_some_and(|every| step.step.is_multiple_of(every))
            || self.settings.every_seconds.is_some_and(|every| seconds >= every);
        if save {
            // The interval starts after the save, or a slow one would be followed at once by another.
            self.interval_began = None;
        }
        Ok(Requests { save, ..Requests::default() })
    }
}
