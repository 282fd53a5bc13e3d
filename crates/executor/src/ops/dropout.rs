//! In training, zeroes each value with probability `rate`, and scales the others up.
//!
//! ```text
//! x, y   [rows, width]
//! ```

use xdl_graph::NodeId;
use xdl_graph::ops::Dropout;
use xdl_kernels::Matrix;

use crate::chunk::Chunk;
use crate::context::{Backward, Context, CpuOp, Forward, Mode};

impl CpuOp for Dropout {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, .. } = args;
        context.isa.assign(values[self.input].view(), out.view_mut(), false);
        apply_mask(self, context, chunk, node, out);
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, node, d_out, mut d_inputs, .. } = args;
        apply_mask(self, context, chunk, node, d_out);
        d_inputs.add(self.input, d_out.view());
    }
}

/// The mask is a function of the batch's number and the row's place in it, so it is not stored.
fn apply_mask(op: &Dropout, context: Context, chunk: &Chunk, node: NodeId, values: &mut Matrix) {
    let Mode::Training { batch_number } = context.mode else { return };
    let first = match context.graph.nodes[node].axis {
        Some(axis) => context.segments(axis)[chunk.samples.start] as usize,
        None => chunk.samples.start,
    };
    let scale = 1.0 / (1.0 - op.rate);
    for row in 0..values.rows() {
        let mut random = op.random.fork(batch_number).fork((first + row) as u64);
        for x in values.row_mut(row) {
            *x *= f32::from(random.unit() >= op.rate) * scale;
        }
    }
}
