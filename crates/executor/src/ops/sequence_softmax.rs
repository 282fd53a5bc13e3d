//! The softmax over each sample's positions. A merged position counts once for each of its copies.
//!
//! ```text
//! x, y   [positions, 1]
//! ```

use xdl_graph::ops::SequenceSoftmax;

use crate::context::{Backward, CpuOp, Forward};
use crate::math::dot;

impl CpuOp for SequenceSoftmax {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, .. } = args;
        let counts = chunk.counts(context.graph, node);
        for (_, span) in chunk.sequences(context.graph, node) {
            let y = &mut out.column_mut()[span.clone()];
            context.isa.softmax(&values[self.input].column()[span.clone()], y);
            if let Some(counts) = counts {
                let scale = dot(y, &counts[span]).recip();
                for y in y {
                    *y *= scale;
                }
            }
        }
    }

    /// `dx = y * (dy - count * dot(y, dy))`.
    fn backward(&self, args: Backward) {
        let Backward { context, chunk, node, values, d_out, mut d_inputs, .. } = args;
        let counts = chunk.counts(context.graph, node);
        for (_, span) in chunk.sequences(context.graph, node) {
            let y = &values[node].column()[span.clone()];
            let dy = &mut d_out.column_mut()[span.clone()];
            let mean = dot(y, dy);
            for ((g, y), position) in dy.iter_mut().zip(y).zip(span) {
                let count = counts.map_or(1.0, |counts| counts[position]);
                *g = y * (*g - count * mean);
            }
        }
        d_inputs.add(self.input, d_out.view());
    }
}
