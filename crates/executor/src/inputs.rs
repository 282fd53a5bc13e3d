//! What goes into the executor for one batch, and the gradients that come out.

use xdl_batch::{Batch, Shared, Unique};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub batch: &'a Batch,
    pub unique: &'a Unique,
    /// For each table, the rows of its distinct ids: `[distinct ids, dim]`.
    pub rows: &'a [Vec<f32>],
    /// Which features the batch holds only once for each request.
    pub shared: Option<&'a Shared>,
}

impl<'a> Inputs<'a> {
    pub(crate) fn is_shared(&self, sparse_feature: usize) -> bool {
        self.shared.is_some_and(|shared| shared.sparse[sparse_feature])
    }

    /// For each row, its request.
    pub(crate) fn requests(&self) -> &'a [u32] {
        &self.shared.expect("the batch shares features").groups
    }
}

/// The gradient of one batch's mean loss.
#[derive(Clone, Debug, Default)]
pub struct Gradients {
    /// It has the layout of the dense weights.
    pub dense: Vec<f32>,
    /// Each has the shape of its table's [`Inputs::rows`].
    pub tables: Vec<Vec<f32>>,
}
