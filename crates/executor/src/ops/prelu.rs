//! `y = x` where that is positive, and otherwise `slope * x`.
//!
//! ```text
//! x, y    [rows, width]
//! slope   [1]
//! ```

use xdl_graph::ops::Prelu;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for Prelu {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, .. } = args;
        let slope = context.parameter(self.slope)[0];
        context.isa.prelu(slope, values[self.input].view(), out.view_mut());
    }

    fn backward(&self, args: Backward) {
        let Backward { context, values, d_out, mut d_inputs, mut d_parameters, .. } = args;
        let slope = context.parameter(self.slope)[0];
        let d_slope =
            context.isa.prelu_backward(slope, values[self.input].view(), d_out.view_mut());
        d_parameters.of(self.slope)[0] = d_slope;
        d_inputs.add(self.input, d_out.view());
    }
}
