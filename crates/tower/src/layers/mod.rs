//! Layers, as compositions of ops.

mod conv2d;
mod din;
mod dot_interaction;
mod mlp;

use xdl_kernels::Pooling;
use xdl_spec::{Error, LayerKind};

use crate::compile::Builder;
use crate::ops::{self, Op};

/// Adds a layer's ops, and returns the node of its output.
pub(crate) fn build(builder: &mut Builder, layer: &LayerKind) -> Result<usize, Error> {
    match layer {
        LayerKind::Mlp(mlp) => mlp::build(builder, mlp),
        LayerKind::DinAttention(attention) => din::build(builder, attention),
        LayerKind::DotInteraction { fields } => dot_interaction::build(builder, fields),
        LayerKind::Conv2d(conv) => conv2d::build(builder, conv),
        LayerKind::Concat { inputs } => builder.concat("inputs", inputs),
        LayerKind::Pool { inputs, pooling: kind } => {
            let input = builder.sequence("inputs", inputs)?;
            let pool = ops::Pool { input, pooling: pooling(*kind), weights: None };
            Ok(builder.add(Op::Pool(pool), builder.width(input), None))
        }
    }
}

pub(crate) fn pooling(pooling: xdl_spec::Pooling) -> Pooling {
    match pooling {
        xdl_spec::Pooling::Sum => Pooling::Sum,
        xdl_spec::Pooling::Mean => Pooling::Mean,
        xdl_spec::Pooling::Sqrtn => Pooling::Sqrtn,
        xdl_spec::Pooling::Max => Pooling::Max,
    }
}
