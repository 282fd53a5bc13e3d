//! The checkpoint that a run goes on from.

use xdl_checkpoint::{Checkpoint, RunFolder};

use crate::error::Error;

/// The newest checkpoint whose manifest is sound. Newer ones are quarantined.
pub fn newest_checkpoint(run: &RunFolder) -> Result<Option<Checkpoint>, Error> {
    for step in run.steps()?.into_iter().rev() {
        match run.checkpoint(step).map_err(Error::from) {
            Ok(None) => {}
            Err(error) if error.is_damage() => quarantine(run, step, &error.to_string())?,
            found => return found,
        }
    }
    Ok(None)
}

/// Moves a damaged checkpoint out of the run's way, and says so.
pub fn quarantine(run: &RunFolder, step: u64, damage: &str) -> Result<(), Error> {
    let folder = run.quarantine(step, run.generation()?)?;
    let damage = damage.lines().next().unwrap_or_default();
    tracing::warn!(
        "{damage}; the checkpoint is now in {folder}, and the run goes back to before it"
    );
    Ok(())
}

/// Fails if the best checkpoint lies behind the newest and is damaged: training on cannot bring it back.
pub(crate) fn verify_best(run: &RunFolder, newest: &Checkpoint) -> Result<(), Error> {
    let best_step = newest.manifest.best_step.filter(|&best| best != newest.manifest.step);
    let Some(best_step) = best_step else { return Ok(()) };
    let chain = run.required(best_step)?.chain(None)?;
    match chain.iter().flat_map(Checkpoint::verify).next() {
        Some(damage) => Err(damage.into()),
        None => Ok(()),
    }
}
