//! Layers, as compositions of ops.

mod conv2d;
mod cross;
mod dien;
mod din;
mod experts;
mod fields;
mod final_mlp;
mod mlp;
mod piecewise;
mod transformer;

use xdl_kernels::Pooling;
use xdl_spec::{Error, LayerKind};

use crate::builder::Builder;
use crate::ops::{self, Op};

/// Adds a layer's ops, and returns the node of its output.
pub(crate) fn build(builder: &mut Builder, layer: &LayerKind) -> Result<usize, Error> {
    match layer {
        LayerKind::Mlp(mlp) => mlp::build(builder, mlp),
        LayerKind::DinAttention(attention) => din::build(builder, attention),
        LayerKind::DotInteraction { fields } => fields::dot_interaction(builder, fields),
        LayerKind::Fm { fields } => fields::fm(builder, fields),
        LayerKind::Add { fields } => fields::add(builder, fields),
        LayerKind::Multiply { fields } => fields::multiply(builder, fields),
        LayerKind::CrossNet { inputs, depth, rank } => cross::build(builder, inputs, *depth, *rank),
        LayerKind::PiecewiseLinear { inputs, boundaries, dim } => {
            piecewise::build(builder, inputs, boundaries, *dim)
        }
        LayerKind::FeatureGate { inputs, context, units } => {
            final_mlp::feature_gate(builder, inputs, context, units)
        }
        LayerKind::Bilinear { left, right, heads } => {
            final_mlp::bilinear(builder, left, right, *heads)
        }
        LayerKind::Gru { inputs, units, aux_loss } => {
            dien::gru(builder, inputs, units, *aux_loss > 0.0)
        }
        LayerKind::Augru { attention, units } => dien::augru(builder, attention, *units),
        LayerKind::Transformer(layer) => transformer::build(builder, layer),
        LayerKind::Experts(layer) => experts::build(builder, layer),
        LayerKind::Gate { layer, gate } => experts::gate(builder, *layer, *gate),
        LayerKind::Sum { inputs } => {
            let input = builder.concat("inputs", inputs)?;
            Ok(builder.add(Op::Mix(ops::Mix { input, gate: None }), 1, builder.axis(input)))
        }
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
