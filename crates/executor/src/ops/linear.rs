//! `y = activation(x W' + b)`.
//!
//! ```text
//! x   [rows, inputs]
//! W   [outputs, inputs]
//! b   [outputs]
//! y   [rows, outputs]
//! ```

use xdl_graph::ops::Linear;
use xdl_kernels::{Epilogue, Rhs};

use crate::context::{Backward, CpuOp, Forward};
use crate::math::{kernel_activation, matrix_mut};
use crate::program::is_tiled;

impl CpuOp for Linear {
    fn forward(&self, args: Forward) {
        let Forward { context, node, values, out, .. } = args;
        let epilogue = Epilogue {
            accumulate: false,
            bias: self.bias.map(|bias| context.parameter(bias)),
            activation: kernel_activation(self.activation),
        };
        let weight = Rhs::Packed(&context.weights.packed(node).forward);
        context.isa.gemm(values[self.input].view(), weight, out.view_mut(), epilogue);
    }

    /// Leaves the gradient from before the activation in `d_out`, where a tiled weight finds it.
    fn backward(&self, args: Backward) {
        let Backward { context, node, values, d_out, mut d_inputs, mut d_parameters, .. } = args;
        let isa = context.isa;
        let x = &values[self.input];
        let activation = kernel_activation(self.activation);
        isa.activate_backward(activation, values[node].view(), d_out.view_mut());
        let dy = d_out.view();
        if let Some(bias) = self.bias {
            isa.add_column_sums(dy, d_parameters.of(bias));
        }
        if !is_tiled(context.graph, self) {
            let d_weight = matrix_mut(d_parameters.of(self.weight), x.cols());
            isa.gemm(dy.t(), Rhs::View(x.view()), d_weight, Epilogue::default());
        }
        if let Some(dx) = d_inputs.slot(self.input) {
            let weight = Rhs::Packed(&context.weights.packed(node).backward);
            isa.gemm(dy, weight, dx.gradient.view_mut(), Epilogue::accumulate(dx.accumulate));
        }
    }
}
