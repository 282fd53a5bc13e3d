//! Whether the files that a rollback takes out of the weights are there to be learnt again.

use std::collections::HashMap;

use xdl_checkpoint::{Checkpoint, Portion};
use xdl_data::{Stamp, list_files};
use xdl_spec::Model;

use crate::error::Error;

/// What a rollback would undo.
pub struct Undone<'a> {
    /// The checkpoint that it goes back to. `None` is the run's start.
    pub target: Option<&'a Checkpoint>,
    /// The checkpoint that a warm start takes its weights from, if it goes back to its start.
    pub origin: Option<&'a Checkpoint>,
    /// What the later checkpoints say that they have learnt.
    pub learnt: &'a [Portion],
    /// All that is not to be learnt again.
    pub left_out: &'a [Portion],
    /// The part of that which this rollback adds.
    pub named: &'a [Portion],
}

/// A file that is still at its path will do even if it has been mended, and so will one that has moved.
pub(super) fn check_files(model: &Model, undone: &Undone) -> Result<(), Error> {
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    for file in list_files(&model.data.train).unwrap_or_default() {
        namesakes.entry(file.path.file_name().map(ToOwned::to_owned)).or_default().push(file.path);
    }
    let mut gone = String::new();
    for portion in undone.learnt.iter().filter(|portion| !undone.left_out.contains(portion)) {
        let Some(path) = portion.path() else { continue };
        let others = namesakes.get(&path.file_name().map(ToOwned::to_owned));
        let has_moved = || {
            others.into_iter().flatten().any(|other| {
                Stamp::fingerprint_of(other).is_ok_and(|own| portion.is_file(other, &own))
            })
        };
        if Stamp::fingerprint_of(path).is_err() && !has_moved() {
            gone += &format!("\n  {portion}");
        }
    }
    if gone.is_empty() {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "these files would have to be learnt again, and have gone:{gone}\n  help: put them back, or name them in --without too"
    )))
}
