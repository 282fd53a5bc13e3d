//! Ops that work along each sample's sequence.

use serde::Serialize;
use xdl_spec::Pooling;

use crate::ids::{NodeId, ParameterId};
use crate::ops::activation::FusibleActivation;

/// Makes each sample's positions one vector, or zeros when it has none.
#[derive(Clone, Debug, Serialize)]
pub struct SequencePool {
    pub input: NodeId,
    pub pooling: Pooling,
    /// A sequence with one weight for each position. It goes with a sum only.
    pub weights: Option<NodeId>,
}

/// The softmax over each sample's positions, of a sequence that is one column wide.
#[derive(Clone, Debug, Serialize)]
pub struct SequenceSoftmax {
    pub input: NodeId,
}

/// The first layer of DIN's attention: `y = activation(W [q, k, q - k, q * k] + bias)`, for each
/// key `k` and its sample's query `q`. As one op, it lets an executor skip the concatenation.
#[derive(Clone, Debug, Serialize)]
pub struct DinLinear {
    /// A vector as wide as the keys.
    pub query: NodeId,
    pub keys: NodeId,
    /// `[units, 4 * width]`.
    pub weight: ParameterId,
    /// `[units]`.
    pub bias: ParameterId,
    pub activation: FusibleActivation,
}

/// A GRU with PyTorch's formulas, whose first state is zeros. It puts out each position's state.
#[derive(Clone, Debug, Serialize)]
pub struct Gru {
    /// The inputs' products for the reset, update and new gates: a sequence `3 * units` wide,
    /// which no other node may read.
    pub input: NodeId,
    /// A sequence with one factor for each position's update. With it the op is an AUGRU, and puts
    /// out only each sample's last state.
    pub attention: Option<NodeId>,
    /// `[3 * units, units]`, for the state.
    pub weight: ParameterId,
    /// `[3 * units]`.
    pub bias: ParameterId,
}

/// DIEN's auxiliary loss. Each position but a sample's last puts out its share of the batch's mean
/// of `-ln sigmoid(state . next positive) - ln(1 - sigmoid(state . next negative))`.
#[derive(Clone, Debug, Serialize)]
pub struct NextItemLoss {
    pub states: NodeId,
    pub positives: NodeId,
    pub negatives: NodeId,
}

/// Adds a trained vector for each position's distance from the end of its sequence.
#[derive(Clone, Debug, Serialize)]
pub struct PositionEmbedding {
    pub input: NodeId,
    /// `[distances, width]`. The last row stands for all greater distances too.
    pub embeddings: ParameterId,
}

/// `softmax(Q K' / sqrt(width / heads)) V` for each sample and head.
#[derive(Clone, Debug, Serialize)]
pub struct SelfAttention {
    /// A sequence of `[Q, K, V]`, `3 * width` wide, which no other node may read.
    pub input: NodeId,
    pub heads: usize,
}

/// Attention in which position `i` sees the positions `j <= i` of its sample. For each head:
///
/// ```text
/// s[i][j] = Q[i] . K[j] / sqrt(width / heads) + position_bias[head][i - j] + time_bias[bucket(i, j)]
/// y[i]    = sum over j of weighting(s[i])[j] * V[j]
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct CausalAttention {
    /// A sequence of `[Q, K, V]`, `3 * width` wide, which no other node may read.
    pub input: NodeId,
    pub heads: usize,
    pub weighting: Weighting,
    /// `[heads, distances]`. No sample has more positions than there are distances.
    pub position_bias: ParameterId,
    pub time_bias: Option<TimeBias>,
}

/// How attention makes weights of a position's scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Weighting {
    Softmax,
    /// `s * sigmoid(s)`, each by itself.
    Silu,
}

/// A trained bias for the time `t` between two positions. The buckets of `1 + t` begin at 1, 1.5, 2,
/// 3, 4, 6, 8 and so on, and the last has no end.
#[derive(Clone, Debug, Serialize)]
pub struct TimeBias {
    /// A vector, whose last columns are the times from each position's predecessor.
    pub gaps: NodeId,
    /// `[TIME_BUCKETS]`.
    pub bias: ParameterId,
}

/// They reach a century in seconds.
pub const TIME_BUCKETS: usize = 64;

/// Each sample's last position, or zeros when it has none.
#[derive(Clone, Debug, Serialize)]
pub struct LastPosition {
    pub input: NodeId,
}
