//! The softmax over each sample's positions.
//!
//! ```text
//! x, y   [positions, 1]
//! ```

use xdl_graph::ops::SequenceSoftmax;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for SequenceSoftmax {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, .. } = args;
        for (_, span) in chunk.sequences(context.graph, node) {
            let x = &values[self.input].column()[span.clone()];
            context.isa.softmax(x, &mut out.column_mut()[span]);
        }
    }

    /// `dx = y * (dy - dot(y, dy))`.
    fn backward(&self, args: Backward) {
        let Backward { context, chunk, node, values, d_out, mut d_inputs, .. } = args;
        for (_, span) in chunk.sequences(context.graph, node) {
            let y = &values[node].column()[span.clone()];
            let dy = &mut d_out.column_mut()[span];
            let dot: f32 = y.iter().zip(&*dy).map(|(y, dy)| y * dy).sum();
            for (g, y) in dy.iter_mut().zip(y) {
                *g = y * (*g - dot);
            }
        }
        d_inputs.add(self.input, d_out.view());
    }
}
