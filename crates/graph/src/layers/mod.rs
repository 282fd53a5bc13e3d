//! The layers of the model file, one to a file. A layer only composes ops and blocks.

mod add;
mod attention;
mod augru;
mod bilinear;
mod conv2d;
mod cross;
mod din;
mod dot_interaction;
mod experts;
mod feature_gate;
mod fm;
mod gru;
mod hstu;
mod mlp;
mod module;
mod multiply;
mod piecewise_linear;
mod pool;
mod sasrec;
mod sum;
mod transformer;

use xdl_spec::{Error, LayerKind};

use crate::builder::Builder;
use crate::ids::NodeId;

/// Adds a layer's ops, and returns the node of its output.
pub(crate) fn build(builder: &mut Builder, layer: &LayerKind) -> Result<NodeId, Error> {
    match layer {
        LayerKind::Add { fields } => add::build(builder, fields),
        LayerKind::Augru { attention, units } => augru::build(builder, attention, *units),
        LayerKind::Bilinear { left, right, heads } => bilinear::build(builder, left, right, *heads),
        LayerKind::Concat { inputs } => builder.concat("inputs", inputs),
        LayerKind::Conv2d(layer) => conv2d::build(builder, layer),
        LayerKind::CrossNet { inputs, depth, rank } => cross::build(builder, inputs, *depth, *rank),
        LayerKind::DinAttention(attention) => din::build(builder, attention),
        LayerKind::DotInteraction { fields } => dot_interaction::build(builder, fields),
        LayerKind::Experts(layer) => experts::build(builder, layer),
        LayerKind::FeatureGate { inputs, context, units } => {
            feature_gate::build(builder, inputs, context, units)
        }
        LayerKind::Fm { fields } => fm::build(builder, fields),
        LayerKind::Gate { layer, gate } => experts::gate_output(builder, *layer, *gate),
        LayerKind::Gru { inputs, units, aux_loss } => {
            gru::build(builder, inputs, units, *aux_loss > 0.0)
        }
        LayerKind::Hstu { blocks, times } => hstu::build(builder, blocks, *times),
        LayerKind::Mlp(layer) => mlp::build(builder, layer),
        LayerKind::Module(layer) => module::build(builder, layer),
        LayerKind::Multiply { fields } => multiply::build(builder, fields),
        LayerKind::PiecewiseLinear { inputs, boundaries, dim } => {
            piecewise_linear::build(builder, inputs, boundaries, *dim)
        }
        LayerKind::Pool { inputs, pooling } => pool::build(builder, inputs, *pooling),
        LayerKind::Sasrec { blocks, units } => sasrec::build(builder, blocks, units),
        LayerKind::Sum { inputs } => sum::build(builder, inputs),
        LayerKind::Transformer(layer) => transformer::build(builder, layer),
    }
}
