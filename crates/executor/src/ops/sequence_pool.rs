//! Each sample's positions as one vector, or zeros when it has none. A merged position counts once
//! for each of its copies.
//!
//! ```text
//! x         [positions, width]
//! weights   [positions, 1]
//! y         [samples, width]
//! ```

use xdl_graph::Graph;
use xdl_graph::ops::SequencePool;
use xdl_kernels::{Bags, Matrix, RowGradients};

use crate::chunk::Chunk;
use crate::context::{Backward, CpuOp, Forward};
use crate::math::{kernel_pooling, multiply};

impl CpuOp for SequencePool {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, values, out, scratch: [products, ..], .. } = args;
        let bags = bags(self, context.graph, chunk, values, products);
        let pooling = kernel_pooling(self.pooling);
        context.isa.pool(pooling, bags, values[self.input].view(), out.view_mut());
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, values, d_out, mut d_inputs, scratch, .. } = args;
        let [products, d_weights, ..] = scratch;
        let isa = context.isa;
        let x = &values[self.input];
        if let Some(dx) = d_inputs.accumulator(self.input) {
            let bags = bags(self, context.graph, chunk, values, products);
            let dx = RowGradients { first_row: 0, values: dx.view_mut() };
            isa.pool_backward(kernel_pooling(self.pooling), bags, x.view(), d_out.view(), dx);
        }
        if let Some(weights) = self.weights {
            d_weights.resize(x.rows(), 1);
            for (sample, span) in chunk.sequences(context.graph, self.input) {
                let positions = x.block(span.clone(), 0..x.cols());
                isa.row_dots(positions, d_out.row(sample), &mut d_weights.column_mut()[span]);
            }
            if let Some(counts) = chunk.counts(context.graph, self.input) {
                multiply(d_weights.column_mut(), counts);
            }
            d_inputs.add(weights, d_weights.view());
        }
    }
}

/// One bag for each sample, of its own positions. `products` is room for weights times counts.
fn bags<'a>(
    op: &SequencePool,
    graph: &Graph,
    chunk: &'a Chunk,
    values: &'a [Matrix],
    products: &'a mut Matrix,
) -> Bags<'a> {
    let weights = op.weights.map(|weights| values[weights].column());
    let weights = match (weights, chunk.counts(graph, op.input)) {
        (Some(weights), Some(counts)) => {
            products.resize(weights.len(), 1);
            products.column_mut().copy_from_slice(weights);
            multiply(products.column_mut(), counts);
            products.column()
        }
        (weights, counts) => weights.or(counts).unwrap_or_default(),
    };
    Bags { bounds: Some(chunk.bounds(graph, op.input)), slots: None, weights }
}
