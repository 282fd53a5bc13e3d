//! What the layers that attend along a sequence have in common.

use xdl_spec::{CausalBlocks, Error, limits};

use crate::blocks::{LinearInitializers, dropout, layer_norm, linear_with};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::layout::Initializer;

pub(super) fn check_heads(builder: &Builder, heads: usize, width: usize) -> Result<(), Error> {
    if !width.is_multiple_of(heads) {
        let message = format!("is {heads}, and `inputs` is {width} wide");
        return Err(builder.error("heads", message).help("choose a number that divides the width"));
    }
    Ok(())
}

pub(super) fn check_positions(builder: &Builder, positions: usize) -> Result<(), Error> {
    if positions > limits::ATTENDED_POSITIONS {
        let limit = limits::ATTENDED_POSITIONS;
        let message = format!("may be {positions} long, and a transformer's limit is {limit}");
        return Err(builder.error("inputs", message).help("lower the features' `max_length`"));
    }
    Ok(())
}

/// A linear op whose bias starts at 0, and whose weights lie within `sqrt(gain / inputs)`.
pub(super) fn projection_of_attention(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
    units: usize,
    gain: f32,
) -> Result<NodeId, Error> {
    let initializers = LinearInitializers {
        weight: Initializer::Uniform { limit: (gain / builder.width(input) as f32).sqrt() },
        bias: Some(Initializer::Constant(0.0)),
    };
    linear_with(builder, name, input, units, initializers)
}

/// What the first of some causal blocks reads.
pub(super) struct CausalInput {
    /// `dropout(layer_norm(inputs))`.
    pub x: NodeId,
    /// The most that a sample has.
    pub positions: usize,
}

pub(super) fn causal_input(
    builder: &mut Builder,
    blocks: &CausalBlocks,
) -> Result<CausalInput, Error> {
    let input = builder.sequence("inputs", &blocks.inputs)?;
    check_heads(builder, blocks.heads, builder.width(input))?;
    let axis = builder.axis(input).expect("a sequence");
    let Some(positions) = builder.max_length(axis) else {
        let message = format!("`{}` may be of any length", builder.model.sparse[axis].name);
        return Err(builder.error("inputs", message).help("give it a `max_length`, such as 200"));
    };
    check_positions(builder, positions)?;
    let normalized = layer_norm(builder, "input.norm", input)?;
    Ok(CausalInput { x: dropout(builder, "input", normalized, blocks.dropout), positions })
}
