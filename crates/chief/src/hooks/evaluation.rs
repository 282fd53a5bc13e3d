//! When to evaluate: every `eval_every_steps`, or else at each epoch's end. The run's end is
//! evaluated without asking.

use std::io;

use xdl_coordinator::StepRecord;
use xdl_job::Job;

use crate::hook::{Hook, Requests};

pub(super) const NAME: &str = "evaluation";

pub(super) struct EvaluationHook {
    every_steps: Option<u64>,
    /// An online source ends an epoch with every few files, which is too often.
    after_each_epoch: bool,
}

impl EvaluationHook {
    pub fn new(job: &Job) -> EvaluationHook {
        EvaluationHook {
            every_steps: job.model().train.eval_every_steps,
            after_each_epoch: !job.source.is_online(),
        }
    }
}

impl Hook for EvaluationHook {
    fn name(&self) -> &str {
        NAME
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        let evaluate = match self.every_steps {
            Some(every) => step.step.is_multiple_of(every),
            None => step.ends_epoch && self.after_each_epoch,
        };
        Ok(Requests { evaluate, ..Requests::default() })
    }
}
