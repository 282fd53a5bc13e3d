//! The ops, each a forward and a backward pass over one chunk of the batch.

mod assemble;
mod combine;
mod elementwise;
mod fold;
mod image;
mod interaction;
mod linear;
mod normalize;
mod piecewise;
mod recurrent;
mod rescale;
mod sequence;
mod slice;
mod transformer;

use ndarray::ArrayView1;
use xdl_kernels::{Isa, Matrix, View, ViewMut};

pub(crate) use self::assemble::{Assemble, Part, Source};
pub(crate) use self::combine::{Both, Combine, Mix};
pub(crate) use self::elementwise::{Activate, Affine, Dice, Dropout, Function, L2Normalize};
pub(crate) use self::fold::{Fold, Folded};
pub(crate) use self::image::{Conv, Image, MaxPool};
pub(crate) use self::interaction::{Fm, Interaction};
pub(crate) use self::linear::Linear;
pub(crate) use self::normalize::{Moments, Normalize};
pub(crate) use self::piecewise::PiecewiseLinear;
pub(crate) use self::recurrent::{Gru, NextLoss};
pub(crate) use self::rescale::Rescale;
pub(crate) use self::sequence::{Pool, Softmax};
pub(crate) use self::slice::Slice;
pub(crate) use self::transformer::{Positions, SelfAttention, Standardize};
use crate::chunk::Chunk;
use crate::retrieval::InBatch;
use crate::sharing::Sharing;
use crate::{Graph, Inputs, Weights};

/// Inputs are numbers of earlier nodes, and weights are numbers of parameters.
pub(crate) enum Op {
    Assemble(Assemble),
    Linear(Linear),
    Fold(Fold),
    Activate(Activate),
    Normalize(Normalize),
    Affine(Affine),
    Dice(Dice),
    Dropout(Dropout),
    L2Normalize(L2Normalize),
    Softmax(Softmax),
    Pool(Pool),
    Interaction(Interaction),
    Conv(Conv),
    MaxPool(MaxPool),
    Combine(Combine),
    Mix(Mix),
    Both(Both),
    Fm(Fm),
    Gru(Gru),
    NextLoss(NextLoss),
    Positions(Positions),
    Standardize(Standardize),
    SelfAttention(SelfAttention),
    PiecewiseLinear(PiecewiseLinear),
    Slice(Slice),
    Rescale(Rescale),
}

macro_rules! for_any {
    ($self:ident, $op:ident => $call:expr) => {
        for_any!($self, $op => $call, Assemble Linear Fold Activate Normalize Affine Dice Dropout L2Normalize Softmax Pool Interaction Conv MaxPool
            Combine Mix Both Fm Gru NextLoss Positions Standardize SelfAttention PiecewiseLinear Slice Rescale)
    };
    ($self:ident, $op:ident => $call:expr, $($kind:ident)*) => {
        match $self { $(Op::$kind($op) => $call,)* }
    };
}

impl Op {
    /// Fills `cx.out`, which has its shape already.
    pub fn forward(&self, cx: Forward) {
        for_any!(self, op => op.forward(cx))
    }

    /// Adds to the gradients of the inputs and parameters. It may overwrite `cx.d_out`.
    pub fn backward(&self, cx: Backward) {
        for_any!(self, op => op.backward(cx))
    }

    pub fn inputs(&self) -> Vec<usize> {
        match self {
            Op::Assemble(op) => op.nodes().map(|(node, _)| node).collect(),
            Op::Fold(op) => vec![op.query, op.keys],
            Op::Dice(op) => vec![op.input, op.normalized],
            Op::Pool(op) => op.weights.into_iter().chain([op.input]).collect(),
            Op::Combine(op) => [op.input].into_iter().chain(op.factor).chain(op.addend).collect(),
            Op::Mix(Mix { input, gate: other }) | Op::Gru(Gru { input, attention: other, .. }) => {
                other.iter().copied().chain([*input]).collect()
            }
            Op::Both(Both { logits: pair }) | Op::Standardize(Standardize { terms: pair }) => {
                pair.to_vec()
            }
            Op::NextLoss(op) => op.items.into_iter().chain([op.states]).collect(),
            Op::Fm(Fm { input, .. })
            | Op::PiecewiseLinear(PiecewiseLinear { input, .. })
            | Op::Rescale(Rescale { input, .. })
            | Op::Slice(Slice { input, .. })
            | Op::Positions(Positions { input, .. })
            | Op::SelfAttention(SelfAttention { input, .. })
            | Op::Linear(Linear { input, .. })
            | Op::Activate(Activate { input, .. })
            | Op::Normalize(Normalize { input, .. })
            | Op::Affine(Affine { input, .. })
            | Op::Dropout(Dropout { input, .. })
            | Op::L2Normalize(L2Normalize { input })
            | Op::Softmax(Softmax { input })
            | Op::Conv(Conv { input, .. })
            | Op::MaxPool(MaxPool { input, .. })
            | Op::Interaction(Interaction { input, .. }) => vec![*input],
        }
    }

    /// Whether it reads an embedding or a trained parameter.
    pub fn trains(&self) -> bool {
        match self {
            Op::Assemble(op) => op.reads_tables(),
            Op::Activate(op) => matches!(op.function, Function::Prelu { .. }),
            Op::Linear(_)
            | Op::Fold(_)
            | Op::Conv(_)
            | Op::Affine(_)
            | Op::Dice(_)
            | Op::Gru(_)
            | Op::Positions(_) => true,
            _ => false,
        }
    }
}

/// What all chunks share while one batch goes through.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub isa: Isa,
    pub graph: &'a Graph,
    pub weights: &'a Weights,
    pub inputs: Inputs<'a>,
    /// The batch's number in the run, when training.
    pub training: Option<u64>,
    /// By node.
    pub moments: &'a [Moments],
    /// By task.
    pub in_batch: &'a [InBatch],
    pub sharing: Option<Sharing<'a>>,
}

impl<'a> Pass<'a> {
    pub fn parameter(&self, parameter: usize) -> &'a [f32] {
        &self.weights.flat[self.graph.parameters[parameter].range.clone()]
    }

    /// The pulled rows of one table.
    pub fn rows(&self, table: usize) -> View<'a> {
        matrix(&self.inputs.rows[table], self.graph.table_dims[table])
    }
}

pub(crate) type Temporaries = [Matrix; 6];

pub(crate) struct Forward<'a> {
    pub pass: Pass<'a>,
    pub chunk: &'a Chunk,
    pub node: usize,
    /// Of the nodes before this one.
    pub values: &'a [Matrix],
    pub out: &'a mut Matrix,
    /// The node's own, for what its way back needs.
    pub memory: &'a mut Matrix,
    pub temporaries: &'a mut Temporaries,
}

pub(crate) struct Backward<'a> {
    pub pass: Pass<'a>,
    pub chunk: &'a Chunk,
    pub node: usize,
    pub values: &'a [Matrix],
    pub d_out: &'a mut Matrix,
    pub memory: &'a mut Matrix,
    pub d_inputs: NodeGradients<'a>,
    pub d_parameters: ParameterGradients<'a>,
    pub temporaries: &'a mut Temporaries,
}

/// The gradients of a chunk's values. The first consumer to reach one overwrites it.
pub(crate) struct NodeGradients<'a> {
    pub isa: Isa,
    pub graph: &'a Graph,
    pub values: &'a [Matrix],
    pub gradients: &'a mut [Matrix],
    pub begun: &'a mut [bool],
}

impl NodeGradients<'_> {
    /// A node's gradient, if it needs one, and whether to add to it rather than overwrite it.
    pub fn target(&mut self, node: usize) -> Option<(&mut Matrix, bool)> {
        self.graph.nodes[node].needs_gradient.then(|| {
            let begun = std::mem::replace(&mut self.begun[node], true);
            if !begun {
                self.gradients[node].resize(self.values[node].rows(), self.values[node].cols());
            }
            (&mut self.gradients[node], begun)
        })
    }

    /// A node's gradient to add to, if it needs one.
    pub fn sum(&mut self, node: usize) -> Option<&mut Matrix> {
        let (gradient, begun) = self.target(node)?;
        if !begun {
            gradient.resize_zeroed(gradient.rows(), gradient.cols());
        }
        Some(gradient)
    }

    pub fn add(&mut self, node: usize, gradient: View) {
        let isa = self.isa;
        if let Some((target, begun)) = self.target(node) {
            isa.assign(gradient, target.view_mut(), begun);
        }
    }
}

/// A chunk's own gradients of the small parameters.
pub(crate) struct ParameterGradients<'a> {
    pub graph: &'a Graph,
    pub flat: &'a mut [f32],
}

impl ParameterGradients<'_> {
    pub fn of(&mut self, parameter: usize) -> &mut [f32] {
        &mut self.flat[self.graph.parameters[parameter].range.clone()]
    }
}

pub(crate) fn matrix(values: &[f32], cols: usize) -> View<'_> {
    View::from_shape((values.len() / cols, cols), values).expect("whole rows")
}

pub(crate) fn matrix_mut(values: &mut [f32], cols: usize) -> ViewMut<'_> {
    ViewMut::from_shape((values.len() / cols, cols), values).expect("whole rows")
}

/// `out[r] = shift + x[r] * scales`.
fn scale_and_shift(isa: Isa, x: &Matrix, scales: &[f32], shift: &[f32], out: &mut Matrix) {
    let shift = ArrayView1::from(shift);
    let shifts = shift.broadcast((x.rows(), x.cols())).expect("one shift for each column");
    isa.add_scaled_columns(shifts, x.view(), scales, out.view_mut());
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    ArrayView1::from(a).dot(&ArrayView1::from(b))
}
