//! Activations and dropout. Each has the shape of its input.

use serde::Serialize;
use xdl_batch::Random;

use crate::ids::{NodeId, ParameterId};

/// An activation whose derivative follows from its output. A matrix product can therefore apply it
/// as its last step, and need not keep the value from before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FusibleActivation {
    Identity,
    Relu,
    Sigmoid,
    Tanh,
}

/// `y = activation(x)`.
#[derive(Clone, Debug, Serialize)]
pub struct Activate {
    pub input: NodeId,
    pub activation: FusibleActivation,
}

/// `y = x * P(N(0, 1) < x)`.
#[derive(Clone, Debug, Serialize)]
pub struct Gelu {
    pub input: NodeId,
}

/// `y = x` where that is positive, and otherwise `slope * x`.
#[derive(Clone, Debug, Serialize)]
pub struct Prelu {
    pub input: NodeId,
    /// `[1]`.
    pub slope: ParameterId,
}

/// `y = x * (p + (1 - p) * alpha)`, where `p = sigmoid(normalized)`.
#[derive(Clone, Debug, Serialize)]
pub struct Dice {
    pub input: NodeId,
    /// The batch norm of `input`.
    pub normalized: NodeId,
    /// `[width]`.
    pub alpha: ParameterId,
}

/// In training, zeroes each value with probability `rate`, and divides the others by `1 - rate`.
#[derive(Clone, Debug, Serialize)]
pub struct Dropout {
    pub input: NodeId,
    pub rate: f32,
    /// A row's draws come from this stream, forked by the batch's number and then by the row's.
    #[serde(skip)]
    pub random: Random,
}
