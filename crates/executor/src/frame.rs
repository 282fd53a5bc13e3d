//! One chunk's buffers. They are kept from batch to batch, so a steady state allocates none.

use xdl_graph::{Node, NodeId};
use xdl_kernels::{Matrix, NonZeros};

use crate::chunk::Chunk;
use crate::moments::ColumnSums;

#[derive(Default)]
pub(crate) struct Frame {
    pub chunk: Chunk,
    /// For each node, its value: `[samples or positions, width]`.
    pub values: Vec<Matrix>,
    /// For each node, the gradient of its value.
    pub gradients: Vec<Matrix>,
    /// For each linear op that looks for them, the non-zeros of its gradient's transpose.
    pub gradients_by_column: Vec<NonZeros>,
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

/// All chunks of a batch, in order.
#[derive(Clone, Copy)]
pub(crate) struct Frames<'a> {
    pub rows: &'a [Frame],
    /// There are none unless the batch shares features.
    pub requests: &'a [Frame],
}

impl<'a> Frames<'a> {
    /// Those that hold a node.
    pub fn of(&self, node: &Node) -> &'a [Frame] {
        if node.is_per_request { self.requests } else { self.rows }
    }

    /// For each row of the batch, its gradient of a node.
    pub fn gradient_rows(&self, node: NodeId) -> Vec<&'a [f32]> {
        let mut rows = Vec::new();
        for gradient in self.rows.iter().map(|frame| &frame.gradients[node]) {
            rows.extend((0..gradient.rows()).map(|row| gradient.row(row)));
        }
        rows
    }
}

/// The frame whose chunk has this sample.
pub(crate) fn frame_of(frames: &[Frame], sample: usize) -> &Frame {
    &frames[frames.partition_point(|frame| frame.chunk.samples.end <= sample)]
}
