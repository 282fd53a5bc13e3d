//! What a node computes. Each op is a struct of its inputs, its parameters and its attributes.
//!
//! An op's formula is that of one row, unless it says otherwise. `W'` is the transpose of `W`, and
//! `*` between vectors goes element by element.

mod activation;
mod concat;
mod image;
mod module;
mod normalization;
mod repeats;
mod sequence;
mod vector;

use serde::Serialize;

pub use self::activation::*;
pub use self::concat::*;
pub use self::image::*;
pub use self::module::*;
pub use self::normalization::*;
pub use self::repeats::*;
pub use self::sequence::*;
pub use self::vector::*;
use crate::ids::NodeId;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type")]
pub enum Op {
    Activate(Activate),
    Affine(Affine),
    BatchNorm(BatchNorm),
    CausalAttention(CausalAttention),
    Concat(Concat),
    Convolution(Convolution),
    Dice(Dice),
    DinLinear(DinLinear),
    DotInteraction(DotInteraction),
    Dropout(Dropout),
    EsmmProduct(EsmmProduct),
    Fm(Fm),
    Gelu(Gelu),
    Gru(Gru),
    IdProducts(IdProducts),
    L2Normalize(L2Normalize),
    LastPosition(LastPosition),
    LayerNorm(LayerNorm),
    Linear(Linear),
    MaxPool(MaxPool),
    Module(Module),
    MultiplyAdd(MultiplyAdd),
    NextItemLoss(NextItemLoss),
    PiecewiseLinear(PiecewiseLinear),
    PositionEmbedding(PositionEmbedding),
    Prelu(Prelu),
    Rescale(Rescale),
    SelfAttention(SelfAttention),
    SequencePool(SequencePool),
    SequenceSoftmax(SequenceSoftmax),
    Slice(Slice),
    Spread(Spread),
    SumFields(SumFields),
}

/// Lists references to the fields of an op that name other nodes. It is a macro so that one list
/// serves both `&Op` and `&mut Op`.
macro_rules! input_fields {
    ($op:expr) => {
        match $op {
            Op::Activate(Activate { input, .. })
            | Op::Affine(Affine { input, .. })
            | Op::BatchNorm(BatchNorm { input, .. })
            | Op::Convolution(Convolution { input, .. })
            | Op::DotInteraction(DotInteraction { input, .. })
            | Op::Dropout(Dropout { input, .. })
            | Op::Fm(Fm { input, .. })
            | Op::Gelu(Gelu { input })
            | Op::L2Normalize(L2Normalize { input })
            | Op::LastPosition(LastPosition { input })
            | Op::MaxPool(MaxPool { input, .. })
            | Op::PiecewiseLinear(PiecewiseLinear { input, .. })
            | Op::PositionEmbedding(PositionEmbedding { input, .. })
            | Op::Prelu(Prelu { input, .. })
            | Op::Rescale(Rescale { input, .. })
            | Op::SelfAttention(SelfAttention { input, .. })
            | Op::SequenceSoftmax(SequenceSoftmax { input })
            | Op::Slice(Slice { input, .. })
            | Op::Spread(Spread { input }) => vec![input],
            Op::IdProducts(IdProducts { addend, .. }) => addend.into_iter().collect(),
            Op::Module(Module { inputs, .. }) => inputs.into_iter().collect(),
            Op::Dice(Dice { input, normalized, .. }) => vec![input, normalized],
            Op::DinLinear(DinLinear { query, keys, .. }) => vec![query, keys],
            Op::EsmmProduct(EsmmProduct { given, conditional }) => vec![given, conditional],
            Op::CausalAttention(CausalAttention { input, time_bias, .. }) => {
                let gaps = time_bias.into_iter().map(|TimeBias { gaps, .. }| gaps);
                std::iter::once(input).chain(gaps).collect()
            }
            Op::NextItemLoss(NextItemLoss { states, positives, negatives }) => {
                vec![states, positives, negatives]
            }
            Op::Gru(Gru { input, attention: optional, .. })
            | Op::LayerNorm(LayerNorm { input, addend: optional })
            | Op::Linear(Linear { input, addend: optional, .. })
            | Op::SequencePool(SequencePool { input, weights: optional, .. })
            | Op::SumFields(SumFields { input, gate: optional }) => {
                std::iter::once(input).chain(optional).collect()
            }
            Op::MultiplyAdd(MultiplyAdd { input, factor, addend }) => {
                std::iter::once(input).chain(factor).chain(addend).collect()
            }
            Op::Concat(Concat { parts, .. }) => {
                let mut nodes = Vec::new();
                for part in parts {
                    if let ConcatPart { operand: Operand::Node(node), .. } = part {
                        nodes.push(node);
                    }
                }
                nodes
            }
        }
    };
}

impl Op {
    /// The nodes that it reads.
    pub fn inputs(&self) -> Vec<NodeId> {
        let fields: Vec<&NodeId> = input_fields!(self);
        fields.into_iter().copied().collect()
    }

    /// The nodes that it reads, for a pass to point it at others.
    pub(crate) fn inputs_mut(&mut self) -> Vec<&mut NodeId> {
        input_fields!(self)
    }

    /// Whether each position attends to others, at a cost of the square of their number.
    pub fn is_attention(&self) -> bool {
        matches!(self, Op::CausalAttention(_) | Op::SelfAttention(_))
    }

    /// Whether the op itself reads an embedding or a trained parameter.
    pub fn is_trained(&self) -> bool {
        match self {
            Op::Concat(concat) => concat.reads_tables(),
            Op::Affine(_)
            | Op::CausalAttention(_)
            | Op::Convolution(_)
            | Op::Dice(_)
            | Op::DinLinear(_)
            | Op::Gru(_)
            | Op::IdProducts(_)
            | Op::Linear(_)
            | Op::Module(_)
            | Op::PositionEmbedding(_)
            | Op::Prelu(_) => true,
            Op::Activate(_)
            | Op::BatchNorm(_)
            | Op::DotInteraction(_)
            | Op::Dropout(_)
            | Op::EsmmProduct(_)
            | Op::Fm(_)
            | Op::Gelu(_)
            | Op::L2Normalize(_)
            | Op::LastPosition(_)
            | Op::LayerNorm(_)
            | Op::MaxPool(_)
            | Op::MultiplyAdd(_)
            | Op::NextItemLoss(_)
            | Op::PiecewiseLinear(_)
            | Op::Rescale(_)
            | Op::SelfAttention(_)
            | Op::SequencePool(_)
            | Op::SequenceSoftmax(_)
            | Op::Slice(_)
            | Op::Spread(_)
            | Op::SumFields(_) => false,
        }
    }
}
