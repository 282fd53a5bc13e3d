//! `y = activation(x W' + b + addend)`.
//!
//! ```text
//! x           [rows, inputs]
//! W           [outputs, inputs]
//! b           [outputs]
//! addend, y   [rows, outputs]
//! ```
//!
//! A ReLU leaves zeros in its value, which the next layer's forward product skips, and in its
//! gradient, which both of its own backward products skip. Either way gives the same numbers.

use xdl_graph::ops::{FusibleActivation, Linear};
use xdl_graph::{Graph, NodeId, Op};
use xdl_kernels::{Bags, Epilogue, Isa, NonZeros, Packed, Pooling, Rhs, View, ViewMut};

use crate::context::{Backward, Context, CpuOp, Forward};
use crate::math::{kernel_activation, matrix_mut};
use crate::program::is_tiled;

impl CpuOp for Linear {
    fn forward(&self, args: Forward) {
        let Forward { context, node, values, out, non_zeros, .. } = args;
        let isa = context.isa;
        if out.cols() == 1 && self.activation == FusibleActivation::Identity {
            return dot_products(self, context, values[self.input].view(), out.column_mut());
        }
        if let Some(addend) = self.addend {
            isa.assign(values[addend].view(), out.view_mut(), false);
        }
        let epilogue = Epilogue {
            accumulate: self.addend.is_some(),
            bias: self.bias.map(|bias| context.parameter(bias)),
            activation: kernel_activation(self.activation),
        };
        let x = values[self.input].view();
        let weight = &context.weights.of_linear(node, self).forward;
        let may_skip = has_zeros(context.graph, self.input) && could_skip(isa, weight.cols());
        if may_skip {
            non_zeros.find(isa, x);
        }
        multiply(isa, x, may_skip.then_some(non_zeros), weight, out.view_mut(), epilogue);
    }

    /// Leaves the gradient from before the activation in `d_out`, or with the addend, where a tiled
    /// weight finds it.
    fn backward(&self, args: Backward) {
        let Backward { context, node, values, d_out, mut d_inputs, mut d_parameters, .. } = args;
        let Backward { non_zeros, d_out_by_column, .. } = args;
        let isa = context.isa;
        let x = &values[self.input];
        let activation = kernel_activation(self.activation);
        isa.activate_backward(activation, values[node].view(), d_out.view_mut());
        let dy = d_out.view();
        if let Some(bias) = self.bias {
            isa.add_column_sums(dy, d_parameters.of(bias));
        }
        let may_skip = finds_gradient_zeros(context, self);
        if may_skip {
            non_zeros.find(isa, dy);
            // The whole batch decides, so a chunk that is a little too full must not rule it out.
            if isa.gains_from_skipping(non_zeros.count() * 3 / 4, dy.len(), x.cols()) {
                d_out_by_column.transpose(non_zeros);
            } else {
                d_out_by_column.clear();
            }
        }
        if d_out.cols() == 1 && !is_tiled(context.graph, self) {
            let bounds = [0, x.rows() as u32];
            let bags = Bags { bounds: Some(&bounds), slots: None, weights: d_out.column() };
            let d_weight = matrix_mut(d_parameters.of(self.weight), x.cols());
            isa.pool(Pooling::Sum, bags, x.view(), d_weight);
        } else if !is_tiled(context.graph, self) {
            let d_weight = matrix_mut(d_parameters.of(self.weight), x.cols());
            isa.gemm(dy.t(), Rhs::View(x.view()), d_weight, Epilogue::default());
        }
        if let Some(dx) = d_inputs.slot(self.input) {
            let weight = &context.weights.of_linear(node, self).backward;
            let epilogue = Epilogue::accumulate(dx.accumulate);
            let non_zeros = may_skip.then_some(&*non_zeros);
            multiply(isa, dy, non_zeros, weight, dx.gradient.view_mut(), epilogue);
        }
        if let Some(addend) = self.addend {
            d_inputs.hand_over(addend, d_out);
        }
    }
}

/// The forward pass for one output, which would leave all but one lane of a matrix product idle.
fn dot_products(linear: &Linear, context: Context, x: View, y: &mut [f32]) {
    context.isa.row_dots(x, context.parameter(linear.weight), y);
    if let Some(bias) = linear.bias {
        let bias = context.parameter(bias)[0];
        for y in y {
            *y += bias;
        }
    }
}

/// Whether the op's backward pass leaves the non-zeros of its gradient, by column, in the frame. It
/// leaves none if they are too many.
pub(crate) fn finds_gradient_zeros(context: Context, linear: &Linear) -> bool {
    let Context { isa, graph, .. } = context;
    linear.activation == FusibleActivation::Relu
        && is_tiled(graph, linear)
        && could_skip(isa, graph.nodes[linear.input].width)
}

/// Whether a node's value comes out of a ReLU.
fn has_zeros(graph: &Graph, node: NodeId) -> bool {
    match &graph.nodes[node].op {
        Op::Linear(op) => op.activation == FusibleActivation::Relu,
        Op::DinLinear(op) => op.activation == FusibleActivation::Relu,
        Op::Activate(op) => op.activation == FusibleActivation::Relu,
        Op::Dropout(op) => has_zeros(graph, op.input),
        _ => false,
    }
}

/// Whether it is worth looking for zeros: a product with so many columns would gain if a quarter of
/// the numbers were left.
fn could_skip(isa: Isa, cols: usize) -> bool {
    const NUMBERS: usize = 1024;
    isa.gains_from_skipping(NUMBERS / 4, NUMBERS, cols)
}

fn multiply(
    isa: Isa,
    a: View,
    non_zeros: Option<&NonZeros>,
    weight: &Packed,
    c: ViewMut,
    epilogue: Epilogue,
) {
    if let Some(non_zeros) = non_zeros
        && !weight.is_bf16()
        && isa.gains_from_skipping(non_zeros.count(), a.len(), c.ncols())
    {
        isa.gemm_skipping_zeros(a, non_zeros, weight, c, epilogue);
    } else {
        isa.gemm(a, Rhs::Packed(weight), c, epilogue);
    }
}
