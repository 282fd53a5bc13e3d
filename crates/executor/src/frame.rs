//! One chunk's buffers. They are kept from batch to batch, so a steady state allocates none.

use xdl_kernels::Matrix;

use crate::chunk::Chunk;
use crate::moments::ColumnSums;

#[derive(Default)]
pub(crate) struct Frame {
    pub chunk: Chunk,
    /// For each node, its value: `[samples or positions, width]`.
    pub values: Vec<Matrix>,
    /// For each node, the gradient of its value.
    pub gradients: Vec<Matrix>,
    /// For each node, whether this backward pass has written to its gradient yet.
    pub has_gradient: Vec<bool>,
    /// For each node, what its forward pass has saved for its backward pass.
    pub saved: Vec<Matrix>,
    /// The chunk's own gradient of the layout's small parameters.
    pub d_parameters: Vec<f32>,
    /// The chunk's share of the sums that the next batch norm needs.
    pub sums: ColumnSums,
    /// The chunk's share of each task's loss, and then of each auxiliary loss.
    pub losses: Vec<f64>,
}
