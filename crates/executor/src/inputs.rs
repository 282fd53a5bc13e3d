//! What goes into the executor for one batch, and the gradients that come out.

use xdl_batch::{Batch, Unique};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub batch: &'a Batch,
    pub unique: &'a Unique,
    /// For each table, the rows of its distinct ids: `[distinct ids, dim]`.
    pub rows: &'a [Vec<f32>],
}

/// The gradient of one batch's mean loss.
#[derive(Clone, Debug, Default)]
pub struct Gradients {
    /// It has the layout of the dense weights.
    pub dense: Vec<f32>,
    /// Each has the shape of its table's [`Inputs::rows`].
    pub tables: Vec<Vec<f32>>,
}
