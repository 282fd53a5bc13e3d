//! `y = activation(x W' + b)`, with `x: [rows, inputs]` and `W: [outputs, inputs]`.

use xdl_kernels::{Activation, Epilogue, Rhs};

use super::{Backward, Forward, matrix_mut};
use crate::Graph;
use crate::graph::Role;

pub(crate) struct Linear {
    pub input: usize,
    pub weight: usize,
    pub bias: Option<usize>,
    pub activation: Activation,
}

impl Linear {
    /// Whether the weight's gradient waits until all chunks are done.
    pub fn is_tiled(&self, graph: &Graph) -> bool {
        graph.parameters[self.weight].role == Role::SummedByTile
    }

    pub fn forward(&self, Forward { pass, node, values, out, .. }: Forward) {
        let epilogue = Epilogue {
            accumulate: false,
            bias: self.bias.map(|bias| pass.parameter(bias)),
            activation: self.activation,
        };
        let weight = Rhs::Packed(&pass.weights.prepared[node].forward);
        pass.isa.gemm(values[self.input].view(), weight, out.view_mut(), epilogue);
    }

    /// Leaves the gradient from before the activation in `d_out`, where a tiled weight finds it.
    pub fn backward(
        &self,
        Backward { pass, node, values, d_out, mut d_inputs, mut d_parameters, .. }: Backward,
    ) {
        let (isa, x) = (pass.isa, &values[self.input]);
        isa.activate_backward(self.activation, values[node].view(), d_out.view_mut());
        self.bias.inspect(|&bias| isa.add_column_sums(d_out.view(), d_parameters.of(bias)));
        if !self.is_tiled(pass.graph) {
            let d_weight = matrix_mut(d_parameters.of(self.weight), x.cols());
            isa.gemm(d_out.view().t(), Rhs::View(x.view()), d_weight, Epilogue::default());
        }
        if let Some((dx, begun)) = d_inputs.target(self.input) {
            let weight = Rhs::Packed(&pass.weights.prepared[node].backward);
            isa.gemm(d_out.view(), weight, dx.view_mut(), Epilogue::accumulate(begun));
        }
    }
}
