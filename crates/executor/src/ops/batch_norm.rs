//! `y = (x - mean) / sqrt(variance + eps)`, column by column.
//!
//! ```text
//! x, y             [rows, width]
//! mean, variance   [width]          the whole batch's in training, and otherwise the running ones
//! ```

use xdl_graph::ops::BatchNorm;

use crate::context::{Backward, CpuOp, Forward, Mode};
use crate::math::scale_and_shift;

impl CpuOp for BatchNorm {
    fn forward(&self, args: Forward) {
        let Forward { context, node, values, out, .. } = args;
        let moments = match context.mode {
            Mode::Training { .. } => &context.moments[node],
            _ => &context.weights.packed(self.running_mean).running,
        };
        scale_and_shift(context.isa, &values[self.input], &moments.scales, &moments.shifts, out);
    }

    /// `dx = (dy - mean(dy) - y * mean(dy * y)) / sqrt(variance + eps)`.
    fn backward(&self, args: Backward) {
        let Backward { context, node, values, d_out, mut d_inputs, .. } = args;
        let moments = &context.moments[node];
        for row in 0..d_out.rows() {
            let columns = d_out.row_mut(row).iter_mut().zip(values[node].row(row));
            let means = moments.gradient_means.iter().zip(&moments.gradient_product_means);
            for ((g, y), ((mean, product_mean), scale)) in columns.zip(means.zip(&moments.scales)) {
                *g = (*g - mean - y * product_mean) * scale;
            }
        }
        d_inputs.add(self.input, d_out.view());
    }
}
