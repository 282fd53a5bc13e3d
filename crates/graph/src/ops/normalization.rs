//! Ops that normalise or rescale. Each has the shape of its input.

use serde::Serialize;

use crate::ids::{NodeId, ParameterId};

/// `y = (x - mean) / sqrt(variance + eps)`, column by column. An [`Affine`] may follow it.
///
/// Training uses the batch's own mean and variance, and scoring the running ones. So does a batch
/// with fewer than two rows, whose own would erase its input and with it its gradient.
#[derive(Clone, Debug, Serialize)]
pub struct BatchNorm {
    pub input: NodeId,
    /// `[width]`.
    pub running_mean: ParameterId,
    /// `[width]`. It follows the batches' unbiased variance.
    pub running_variance: ParameterId,
    pub eps: f64,
}

/// `y = (x - mean(x)) / sqrt(variance(x) + 1e-5)` within each row, where `x = input + addend`.
/// An [`Affine`] follows it.
#[derive(Clone, Debug, Serialize)]
pub struct LayerNorm {
    pub input: NodeId,
    pub addend: Option<NodeId>,
}

/// `y = x / max(|x|, 1e-12)`.
#[derive(Clone, Debug, Serialize)]
pub struct L2Normalize {
    pub input: NodeId,
}

/// `y = x * scale + shift`, with a trained pair for each column.
#[derive(Clone, Debug, Serialize)]
pub struct Affine {
    pub input: NodeId,
    /// `[width]`.
    pub scale: ParameterId,
    /// `[width]`.
    pub shift: ParameterId,
}

/// `y = x * scale + offset`, with two constants.
#[derive(Clone, Debug, Serialize)]
pub struct Rescale {
    pub input: NodeId,
    pub scale: f32,
    pub offset: f32,
}
