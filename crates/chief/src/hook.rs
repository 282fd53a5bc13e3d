//! What a hook sees, and what it may ask for.

use std::io;
use std::ops::{BitOr, BitOrAssign};

use serde_json::Value;
use xdl_checkpoint::{Judgement, Metrics};
use xdl_coordinator::StepRecord;
use xdl_protocol::Ending;

/// Watches a run from the chief. Every method has a default that does nothing.
///
/// An error from a hook fails the run, after a last checkpoint.
#[allow(unused_variables)]
pub trait Hook: Send {
    /// The key of its state in a checkpoint.
    fn name(&self) -> &str;

    /// Called before the first step, and again whenever the run has gone back to a checkpoint.
    fn begin(&mut self, start: &Start) -> io::Result<()> {
        Ok(())
    }

    /// The chief is about to train on the weights that `step` steps have made.
    fn before_step(&mut self, step: u64) {}

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        Ok(Requests::default())
    }

    fn after_evaluation(&mut self, step: u64, metrics: &Metrics) -> io::Result<Requests> {
        Ok(Requests::default())
    }

    /// The gate has judged the weights that are about to be saved.
    fn after_verdict(&mut self, judgement: &Judgement) -> io::Result<()> {
        Ok(())
    }

    /// Called before [`Hook::state`]. What the hook has written so far should now be stored for good,
    /// since the steps behind it will not be shown again.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// What [`Start::state`] should hand back after a resume.
    fn state(&self) -> Option<Value> {
        None
    }

    fn end(&mut self, ending: &Ending) {}
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Start<'a> {
    /// The steps that have been taken already.
    pub step: u64,
    pub total_steps: u64,
    pub state: Option<&'a Value>,
}

/// With one worker they are met before the next step; with several, as soon as all can stand still.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requests {
    pub save: bool,
    pub evaluate: bool,
    /// Evaluate, save and finish.
    pub stop: bool,
    /// Save, and make this the checkpoint that the finished run stands for.
    pub keep_as_best: bool,
}

impl Requests {
    const NONE: Requests =
        Requests { save: false, evaluate: false, stop: false, keep_as_best: false };
    pub const SAVE: Requests = Requests { save: true, ..Requests::NONE };
    pub const EVALUATE: Requests = Requests { evaluate: true, ..Requests::NONE };
    pub const STOP: Requests = Requests { stop: true, ..Requests::NONE };
    pub const KEEP_AS_BEST: Requests = Requests { keep_as_best: true, ..Requests::NONE };
}

impl BitOr for Requests {
    type Output = Requests;

    fn bitor(mut self, other: Requests) -> Requests {
        self |= other;
        self
    }
}

impl BitOrAssign for Requests {
    fn bitor_assign(&mut self, other: Requests) {
        self.save |= other.save;
        self.evaluate |= other.evaluate;
        self.stop |= other.stop;
        self.keep_as_best |= other.keep_as_best;
    }
}
