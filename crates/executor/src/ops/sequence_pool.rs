//! Each sample's positions as one vector, or zeros when it has none.
//!
//! ```text
//! x         [positions, width]
//! weights   [positions, 1]
//! y         [samples, width]
//! ```

use xdl_graph::ops::SequencePool;
use xdl_kernels::{Bags, Matrix, RowGradients};

use crate::context::{Backward, CpuOp, Forward};
use crate::math::kernel_pooling;

impl CpuOp for SequencePool {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, values, out, .. } = args;
        let bags = bags(self, chunk.bounds(context.graph, self.input), values);
        let pooling = kernel_pooling(self.pooling);
        context.isa.pool(pooling, bags, values[self.input].view(), out.view_mut());
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, values, d_out, mut d_inputs, scratch, .. } = args;
        let isa = context.isa;
        let x = &values[self.input];
        if let Some(dx) = d_inputs.accumulator(self.input) {
            let bags = bags(self, chunk.bounds(context.graph, self.input), values);
            let pooling = kernel_pooling(self.pooling);
            let dx = RowGradients { first_row: 0, values: dx.view_mut() };
            isa.pool_backward(pooling, bags, x.view(), d_out.view(), dx);
        }
        if let Some(weights) = self.weights {
            let [d_weights, ..] = scratch;
            d_weights.resize(x.rows(), 1);
            for (sample, span) in chunk.sequences(context.graph, self.input) {
                let positions = x.block(span.clone(), 0..x.cols());
                isa.row_dots(positions, d_out.row(sample), &mut d_weights.column_mut()[span]);
            }
            d_inputs.add(weights, d_weights.view());
        }
    }
}

/// One bag for each sample, of its own positions.
fn bags<'a>(op: &SequencePool, bounds: &'a [u32], values: &'a [Matrix]) -> Bags<'a> {
    let weights = op.weights.map_or(&[][..], |weights| values[weights].column());
    Bags { bounds: Some(bounds), slots: None, weights }
}
