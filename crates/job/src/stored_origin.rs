//! The origin of a warm start that has already begun.

use xdl_checkpoint::{Checkpoint, Origin, RunFolder, find_origin};
use xdl_spec::Model;

use crate::error::Error;

/// The checkpoint that a warm start began with, and not another in its place.
pub(crate) fn open_origin(origin: &Origin) -> Result<Checkpoint, Error> {
    find_origin(Some(origin))?.ok_or_else(|| {
        Error::Other(format!(
            "train.init_from: {} has gone or been replaced since the run began with it\n  help: put it back, or begin a new run",
            origin.checkpoint
        ))
    })
}

/// A run that is back at its start has no weights but its origin's.
pub(crate) fn refuse_dropped_origin(model: &Model, run: &RunFolder) -> Result<(), Error> {
    let Some(origin) = run.stand_in()?.filter(|_| model.train.init_from.is_none()) else {
        return Ok(());
    };
    Err(Error::Usage(format!(
        "{} is back at its start, which was a warm start\n  help: pass --init-from {}, with any --reset that it had",
        run.root, origin.checkpoint
    )))
}
