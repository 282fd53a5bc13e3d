//! Ops on each row by itself, whether the rows are samples or a sequence's positions.

use std::ops::Range;

use serde::Serialize;

use crate::ids::{NodeId, ParameterId};
use crate::ops::activation::FusibleActivation;

/// `y = activation(W x + bias + addend)`. It has at most one of the last two.
#[derive(Clone, Debug, Serialize)]
pub struct Linear {
    pub input: NodeId,
    /// `[outputs, inputs]`.
    pub weight: ParameterId,
    /// In an op that has been split, the only columns of the weight that multiply `input`.
    pub columns: Option<Vec<Range<usize>>>,
    /// `[outputs]`.
    pub bias: Option<ParameterId>,
    /// In an op that has been split, the product with the weight's other columns.
    pub addend: Option<NodeId>,
    pub activation: FusibleActivation,
}

impl Linear {
    /// `y = W x`.
    pub(crate) fn new(input: NodeId, weight: ParameterId) -> Linear {
        let activation = FusibleActivation::Identity;
        Linear { input, weight, columns: None, bias: None, addend: None, activation }
    }
}

/// `y = input * factor + addend`.
///
/// With both, a warm start takes the columns of `y` to be those of `factor`, as in a cross layer.
#[derive(Clone, Debug, Serialize)]
pub struct MultiplyAdd {
    pub input: NodeId,
    pub factor: Option<NodeId>,
    pub addend: Option<NodeId>,
}

/// The sum of the fields that lie side by side in a row, each as wide as the output.
#[derive(Clone, Debug, Serialize)]
pub struct SumFields {
    pub input: NodeId,
    /// A logit for each field. With it, the fields are weighted by its softmax.
    pub gate: Option<NodeId>,
}

/// The dot products of all pairs of fields: for a row `X` of `[fields, dim]`, the part of `X X'`
/// below the diagonal, row by row.
#[derive(Clone, Debug, Serialize)]
pub struct DotInteraction {
    pub input: NodeId,
    pub fields: usize,
    pub dim: usize,
}

/// The sum of the dot products of all pairs of fields, each of which is `dim` wide.
#[derive(Clone, Debug, Serialize)]
pub struct Fm {
    pub input: NodeId,
    pub dim: usize,
}

/// Encodes each number by how much of each bin it has passed: `[1, ..., 1, t, 0, ..., 0]`.
#[derive(Clone, Debug, Serialize)]
pub struct PiecewiseLinear {
    pub input: NodeId,
    pub bin_starts: Vec<f32>,
    pub bin_widths: Vec<f32>,
}

/// Some neighbouring columns of its input.
#[derive(Clone, Debug, Serialize)]
pub struct Slice {
    pub input: NodeId,
    /// The first column. The node's width says how many there are.
    pub start: usize,
}

/// The logit of `sigmoid(given) * sigmoid(conditional)`. It is how ESMM gets the probability of a
/// click and a purchase from that of a click and that of a purchase after a click.
#[derive(Clone, Debug, Serialize)]
pub struct EsmmProduct {
    pub given: NodeId,
    pub conditional: NodeId,
}
