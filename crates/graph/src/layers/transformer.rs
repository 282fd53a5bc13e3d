//! A transformer's encoder, as in Chen et al., "Behavior Sequence Transformer for E-commerce
//! Recommendation in Alibaba", 2019.
//!
//! ```text
//! x = inputs + position
//! for each of depth:  x = layer_norm(x + dropout(self_attention(x)))
//!                     x = layer_norm(x + dropout(mlp(x)))
//! ```

use xdl_spec::{Error, Transformer};

use super::attention::{check_heads, check_positions, projection_of_attention};
use crate::blocks::{affine, dropout, hidden_layers, linear};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::layout::Initializer;
use crate::ops::{LayerNorm, Op, PositionEmbedding, SelfAttention};

/// How many positions get an embedding of their own in a sequence with no `max_length`.
const DEFAULT_POSITIONS: usize = 128;

pub(super) fn build(builder: &mut Builder, layer: &Transformer) -> Result<NodeId, Error> {
    let input = builder.sequence("inputs", &layer.inputs)?;
    let width = builder.width(input);
    check_heads(builder, layer.heads, width)?;
    let default_units = [4 * width];
    let units = if layer.units.is_empty() { &default_units[..] } else { &layer.units };

    let mut x = add_positions(builder, input)?;
    for level in 0..layer.depth {
        let name = format!("{level}.attention");
        let attended = self_attention(builder, &name, x, layer.heads)?;
        x = add_and_norm(builder, &name, x, attended, layer.dropout)?;

        let name = format!("{level}.mlp");
        let hidden = hidden_layers(builder, &name, x, units, layer.activation)?;
        let output = linear(builder, &format!("{name}.output"), hidden, width)?;
        x = add_and_norm(builder, &name, x, output, layer.dropout)?;
    }
    Ok(x)
}

fn add_positions(builder: &mut Builder, input: NodeId) -> Result<NodeId, Error> {
    let axis = builder.axis(input).expect("a sequence");
    let positions = builder.max_length(axis).unwrap_or(DEFAULT_POSITIONS);
    check_positions(builder, positions)?;
    let shape = [positions, builder.width(input)];
    let embeddings = builder.parameter("positions", &shape, Initializer::Constant(0.0))?;
    Ok(builder.add_like(input, Op::PositionEmbedding(PositionEmbedding { input, embeddings })))
}

/// Multi-head attention with its two projections, initialised as PyTorch's is.
fn self_attention(
    builder: &mut Builder,
    name: &str,
    x: NodeId,
    heads: usize,
) -> Result<NodeId, Error> {
    let width = builder.width(x);
    let input = projection_of_attention(builder, &format!("{name}.input"), x, 3 * width, 1.5)?;
    let attended = builder.add_like(x, Op::SelfAttention(SelfAttention { input, heads }));
    projection_of_attention(builder, &format!("{name}.output"), attended, width, 1.0)
}

/// `layer_norm(x + dropout(residual))`.
fn add_and_norm(
    builder: &mut Builder,
    name: &str,
    x: NodeId,
    residual: NodeId,
    dropout_rate: f32,
) -> Result<NodeId, Error> {
    let addend = Some(dropout(builder, name, residual, dropout_rate));
    let normalized = builder.add_like(x, Op::LayerNorm(LayerNorm { input: x, addend }));
    affine(builder, &format!("{name}.norm"), normalized)
}
