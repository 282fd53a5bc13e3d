//! The vectors that come from the user's own files, and not from a checkpoint or from training.

use std::sync::Arc;

use xdl_spec::Vectors;

use crate::{Error, LoadedContent};

/// Takes ids with their vectors, and returns the place of one that it has been given before.
pub type TakeVectors<'a> = dyn FnMut(&[u64], Vec<f32>) -> Result<Option<usize>, Error> + 'a;
type ReadVectors = dyn Fn(&Vectors, &mut TakeVectors) -> Result<(), Error> + Send + Sync;

/// What a model server has from the user's files, which it cannot read itself.
pub struct SideInputs {
    /// Each server tower's content.
    pub towers: Vec<Arc<LoadedContent>>,
    /// Reads those of a table's pretrained vectors that are this server's.
    pub read_vectors: Box<ReadVectors>,
}
