//! `y = activation(x)`, where no product could take the activation in.
//!
//! ```text
//! x, y   [rows, width]
//! ```

use xdl_graph::ops::Activate;

use crate::context::{Backward, CpuOp, Forward};
use crate::math::kernel_activation;

impl CpuOp for Activate {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, .. } = args;
        let activation = kernel_activation(self.activation);
        context.isa.activate(activation, values[self.input].view(), out.view_mut());
    }

    fn backward(&self, args: Backward) {
        let Backward { context, node, values, d_out, mut d_inputs, .. } = args;
        let activation = kernel_activation(self.activation);
        context.isa.activate_backward(activation, values[node].view(), d_out.view_mut());
        d_inputs.add(self.input, d_out.view());
    }
}
