//! Kang and McAuley, "Self-Attentive Sequential Recommendation", 2018.
//!
//! ```text
//! x = dropout(layer_norm(inputs))
//! for each of depth:  x = x + dropout(causal_attention(layer_norm(x)))
//!                     x = x + dropout(mlp(layer_norm(x)))
//! output = layer_norm(x)
//! ```
//!
//! The paper adds an embedding of each position's distance from the end, which tells a position how
//! many follow it. Here each head has a bias for the distance between two positions, as in T5.

use xdl_spec::{Activation, CausalBlocks, Error};

use super::attention::{CausalInput, causal_input, projection_of_attention};
use crate::blocks::{dropout, hidden_layers, layer_norm, linear, sum};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::layout::Initializer;
use crate::ops::{CausalAttention, Op, Weighting};

pub(super) fn build(
    builder: &mut Builder,
    blocks: &CausalBlocks,
    units: &[usize],
) -> Result<NodeId, Error> {
    let CausalInput { mut x, positions } = causal_input(builder, blocks)?;
    let width = builder.width(x);
    let default_units = [2 * width];
    let units = if units.is_empty() { &default_units[..] } else { units };
    for level in 0..blocks.depth {
        let name = format!("{level}.attention");
        let normalized = layer_norm(builder, &format!("{name}.norm"), x)?;
        let attended = attention(builder, &name, normalized, blocks.heads, positions)?;
        let attended = dropout(builder, &name, attended, blocks.dropout);
        x = sum(builder, x, attended);

        let name = format!("{level}.mlp");
        let normalized = layer_norm(builder, &format!("{name}.norm"), x)?;
        let hidden = hidden_layers(builder, &name, normalized, units, Activation::Relu)?;
        let output = linear(builder, &format!("{name}.output"), hidden, width)?;
        let output = dropout(builder, &name, output, blocks.dropout);
        x = sum(builder, x, output);
    }
    layer_norm(builder, "norm", x)
}

/// Multi-head attention with its two projections. It starts out by looking at the latest items.
fn attention(
    builder: &mut Builder,
    name: &str,
    x: NodeId,
    heads: usize,
    positions: usize,
) -> Result<NodeId, Error> {
    let width = builder.width(x);
    let input = projection_of_attention(builder, &format!("{name}.input"), x, 3 * width, 1.5)?;
    let recency = Initializer::Recency { slope: 1.5 };
    let position_bias =
        builder.parameter(&format!("{name}.position_bias"), &[heads, positions], recency)?;
    let weighting = Weighting::Softmax;
    let op = CausalAttention { input, heads, weighting, position_bias, time_bias: None };
    let attended = builder.add_like(x, Op::CausalAttention(op));
    projection_of_attention(builder, &format!("{name}.output"), attended, width, 1.0)
}
