//! `y = x * P(N(0, 1) < x)`.
//!
//! ```text
//! x, y   [rows, width]
//! ```

use xdl_graph::ops::Gelu;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for Gelu {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, .. } = args;
        context.isa.gelu(values[self.input].view(), out.view_mut());
    }

    fn backward(&self, args: Backward) {
        let Backward { context, values, d_out, mut d_inputs, .. } = args;
        context.isa.gelu_backward(values[self.input].view(), d_out.view_mut());
        d_inputs.add(self.input, d_out.view());
    }
}
