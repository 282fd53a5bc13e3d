//! The logit of `sigmoid(a) * sigmoid(b)`, which is `y = -ln(e^-a + e^-b + e^(-a - b))`.
//!
//! ```text
//! a (given), b (conditional), y   [samples, outputs]
//! ```

use xdl_graph::ops::EsmmProduct;

use crate::context::{Backward, CpuOp, Forward};
use crate::scores::log_sum_exp;

impl CpuOp for EsmmProduct {
    fn forward(&self, args: Forward) {
        let Forward { values, out, .. } = args;
        for row in 0..out.rows() {
            let pairs = values[self.given].row(row).iter().zip(values[self.conditional].row(row));
            for (y, (a, b)) in out.row_mut(row).iter_mut().zip(pairs) {
                *y = -log_sum_exp(&[-a, -b, -a - b]);
            }
        }
    }

    /// `da = dy * (1 - e^(y - b))`, and the same with `a` and `b` swapped.
    fn backward(&self, args: Backward) {
        let Backward { node, values, d_out, mut d_inputs, .. } = args;
        for (a, b) in [(self.given, self.conditional), (self.conditional, self.given)] {
            let Some(d_a) = d_inputs.accumulator(a) else { continue };
            for row in 0..d_out.rows() {
                let gradients = d_a.row_mut(row).iter_mut().zip(d_out.row(row));
                let logits = values[node].row(row).iter().zip(values[b].row(row));
                for ((da, dy), (y, b)) in gradients.zip(logits) {
                    let slope = -(y - b).exp_m1();
                    *da += dy * slope;
                }
            }
        }
    }
}
