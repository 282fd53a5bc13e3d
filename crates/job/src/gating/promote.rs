//! `xdl promote`: a checkpoint that is held back counts as one that has passed.

use xdl_checkpoint::{Checkpoint, RunFolder, Verdict};

use crate::error::Error;

/// A promotion that can be carried out.
pub(super) struct Promotion {
    promoted: Checkpoint,
    newest: Checkpoint,
}

/// Ends the hold of a run whose gate has been turned off.
pub(crate) fn release(run: &RunFolder) -> Result<(), Error> {
    match Promotion::plan(run, None) {
        Ok(promotion) => tracing::info!("the gate is off, so {}", promotion.carry_out(run)?),
        Err(error) if error.is_transient() => return Err(error),
        Err(_) => {}
    }
    Ok(())
}

impl Promotion {
    /// Without a `step`, it is of the checkpoint that the run would stand for if it had no gate.
    pub fn plan(run: &RunFolder, step: Option<u64>) -> Result<Promotion, Error> {
        let path = run.root.to_string();
        let newest = run.newest()?.ok_or(xdl_checkpoint::Error::NoCheckpoint { path })?;
        let last = &newest.manifest;
        let step = step.or(last.best_step.filter(|_| last.finished)).unwrap_or(last.step);
        let refusal = |why: &str| {
            let help =
                format!("`xdl inspect {}` lists its checkpoints and their verdicts", run.root);
            Error::Usage(format!("the checkpoint of step {step} {why}\n  help: {help}"))
        };
        let promoted = run.checkpoint(step)?.ok_or_else(|| refusal("is not there"))?;
        if !promoted.manifest.is_held() {
            return Err(refusal("is not held back"));
        }
        let passed_step = last.gate.as_ref().and_then(|judgement| judgement.passed_step);
        if passed_step > Some(step) && last.best_step != Some(step) {
            return Err(refusal("is older than one that has passed"));
        }
        Ok(Promotion { promoted, newest })
    }

    /// Returns what it has done, in words.
    pub fn carry_out(self, run: &RunFolder) -> Result<String, Error> {
        let Promotion { mut promoted, mut newest } = self;
        let step = promoted.manifest.step;
        if let Some(judgement) = &mut promoted.manifest.gate {
            judgement.verdict = Verdict::Promoted;
        }
        let as_judged = promoted.manifest.clone();
        xdl_gate::forgive(&mut promoted.manifest, &as_judged);
        // The promoted one comes last, so that a crash between the two leaves the request to be made again.
        if newest.manifest.step != step && newest.manifest.is_held() {
            xdl_gate::forgive(&mut newest.manifest, &as_judged);
            newest.manifest.write(&newest.folder)?;
        }
        promoted.manifest.write(&promoted.folder)?;
        Ok(format!("{} now stands for the checkpoint of step {step}", run.root))
    }
}
