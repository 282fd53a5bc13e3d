//! Ops on images. A sample's row is `[height, width, channels]`, flattened.

use serde::Serialize;

use crate::ids::{NodeId, ParameterId};
use crate::ops::activation::FusibleActivation;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct ImageShape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl ImageShape {
    pub fn pixels(&self) -> usize {
        self.height * self.width
    }

    pub fn floats(&self) -> usize {
        self.pixels() * self.channels
    }
}

/// `y = activation(conv(x) + bias)`, with a stride of 1 and zero padding that keeps the image's
/// size. An even kernel reaches further after a pixel than before it, as PyTorch's does.
#[derive(Clone, Debug, Serialize)]
pub struct Convolution {
    pub input: NodeId,
    /// The shape of the input.
    pub image: ImageShape,
    pub kernel: usize,
    /// `[filters, kernel, kernel, channels]`.
    pub weight: ParameterId,
    /// `[filters]`.
    pub bias: ParameterId,
    pub activation: FusibleActivation,
}

/// The greatest of each square of `side` by `side` pixels. Pixels that fill no square are dropped.
#[derive(Clone, Debug, Serialize)]
pub struct MaxPool {
    pub input: NodeId,
    /// The shape of the input.
    pub image: ImageShape,
    pub side: usize,
}
