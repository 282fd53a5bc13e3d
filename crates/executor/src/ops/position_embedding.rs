//! `y = x + embeddings[distance from the sequence's end]`.
//!
//! ```text
//! x, y         [positions, width]
//! embeddings   [distances, width]    the last row stands for all greater distances too
//! ```

use std::ops::Range;

use xdl_graph::ops::PositionEmbedding;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for PositionEmbedding {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, .. } = args;
        let embeddings = context.parameter(self.embeddings);
        let width = out.cols();
        for (_, span) in chunk.sequences(context.graph, node) {
            for (distance, position) in span.rev().enumerate() {
                let embedding = &embeddings[row_for(distance, width, embeddings.len())];
                let terms = values[self.input].row(position).iter().zip(embedding);
                for (y, (x, addend)) in out.row_mut(position).iter_mut().zip(terms) {
                    *y = x + addend;
                }
            }
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, node, d_out, mut d_inputs, mut d_parameters, .. } = args;
        let d_embeddings = d_parameters.of(self.embeddings);
        let floats = d_embeddings.len();
        for (_, span) in chunk.sequences(context.graph, node) {
            for (distance, position) in span.rev().enumerate() {
                let d_embedding = &mut d_embeddings[row_for(distance, d_out.cols(), floats)];
                for (sum, dy) in d_embedding.iter_mut().zip(d_out.row(position)) {
                    *sum += dy;
                }
            }
        }
        d_inputs.add(self.input, d_out.view());
    }
}

/// Where a distance's embedding lies among all their `floats`.
fn row_for(distance: usize, width: usize, floats: usize) -> Range<usize> {
    let start = (distance * width).min(floats - width);
    start..start + width
}
