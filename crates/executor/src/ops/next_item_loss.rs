//! DIEN's auxiliary loss: each position's share of the batch's mean of
//! `-ln sigmoid(state . next positive) - ln(1 - sigmoid(state . next negative))`.
//!
//! ```text
//! states, positives, negatives   [positions, width]
//! slopes                         [positions, 2]      of the two dot products; they are saved
//! y                              [positions, 1]      0 at a sample's last position
//! ```

use xdl_graph::NodeId;
use xdl_graph::ops::NextItemLoss;

use crate::context::{Backward, CpuOp, Forward};
use crate::math::dot;

/// A column of the slopes, and what its dot product is with.
struct Term {
    column: usize,
    items: NodeId,
    /// The loss rises with `sign` times the dot product.
    sign: f32,
}

fn terms(op: &NextItemLoss) -> [Term; 2] {
    [
        Term { column: 0, items: op.positives, sign: -1.0 },
        Term { column: 1, items: op.negatives, sign: 1.0 },
    ]
}

impl CpuOp for NextItemLoss {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, saved: slopes, .. } = args;
        let feature = context.graph.nodes[node].axis.expect("a sequence");
        let bounds = context.segments(feature).windows(2);
        let pairs: u32 = bounds.map(|pair| (pair[1] - pair[0]).saturating_sub(1)).sum();
        let pairs = pairs as f32;
        out.resize_zeroed(out.rows(), 1);
        slopes.resize(out.rows(), 2);
        for (_, span) in chunk.sequences(context.graph, node) {
            for position in span.start..span.end - 1 {
                let state = values[self.states].row(position);
                // Each term is `max(z, 0) + ln(1 + e^-|z|)`, and the two share one logarithm.
                let mut product = 1.0;
                for Term { column, items, sign } in terms(self) {
                    let z = sign * dot(state, values[items].row(position + 1));
                    let e = (-z.abs()).exp();
                    let numerator = if z > 0.0 { 1.0 } else { e };
                    slopes.row_mut(position)[column] = sign * numerator / (1.0 + e) / pairs;
                    out.column_mut()[position] += z.max(0.0) / pairs;
                    product *= 1.0 + e;
                }
                out.column_mut()[position] += product.ln() / pairs;
            }
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, node, values, d_out, saved: slopes, mut d_inputs, .. } =
            args;
        for Term { column, items, .. } in terms(self) {
            // A state meets the item one position ahead of it.
            for (this, ahead, other) in [(self.states, 0, items), (items, 1, self.states)] {
                let Some(gradient) = d_inputs.accumulator(this) else { continue };
                context.isa.vectorize(
                    #[inline(always)]
                    || {
                        for (_, span) in chunk.sequences(context.graph, node) {
                            for position in span.start..span.end - 1 {
                                let slope = d_out.column()[position] * slopes.row(position)[column];
                                let x = values[other].row(position + 1 - ahead);
                                let sums = gradient.row_mut(position + ahead);
                                for (sum, x) in sums.iter_mut().zip(x) {
                                    *sum += slope * x;
                                }
                            }
                        }
                    },
                );
            }
        }
    }
}
