//! `y = x * (p + (1 - p) * alpha)`, where `p = sigmoid(normalized)`.
//!
//! ```text
//! x, normalized, y   [rows, width]
//! alpha              [width]
//! ```

use ndarray::{ArrayView1, Zip};
use xdl_graph::ops::Dice;
use xdl_kernels::Activation::Sigmoid;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for Dice {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, .. } = args;
        context.isa.activate(Sigmoid, values[self.normalized].view(), out.view_mut());
        Zip::from(out.view_mut())
            .and(values[self.input].view())
            .and_broadcast(ArrayView1::from(context.parameter(self.alpha)))
            .for_each(|p, x, alpha| *p = x * (*p + (1.0 - *p) * alpha));
    }

    fn backward(&self, args: Backward) {
        let Backward { context, values, d_out, mut d_inputs, mut d_parameters, .. } = args;
        // It holds `p` at first, and each element then becomes the gradient of `normalized`.
        let [gates, ..] = args.scratch;
        gates.resize(d_out.rows(), d_out.cols());
        context.isa.activate(Sigmoid, values[self.normalized].view(), gates.view_mut());
        let alphas = context.parameter(self.alpha);
        let d_alphas = d_parameters.of(self.alpha);
        for row in 0..d_out.rows() {
            let x = values[self.input].row(row);
            let columns = d_out.row_mut(row).iter_mut().zip(gates.row_mut(row)).zip(x);
            let parameters = alphas.iter().zip(&mut *d_alphas);
            for (((g, gate), x), (alpha, d_alpha)) in columns.zip(parameters) {
                let p = *gate;
                *d_alpha += *g * x * (1.0 - p);
                *gate = *g * x * (1.0 - alpha) * p * (1.0 - p);
                *g *= p + (1.0 - p) * alpha;
            }
        }
        d_inputs.add(self.input, d_out.view());
        d_inputs.add(self.normalized, gates.view());
    }
}
