//! The Hierarchical Sequential Transduction Unit: Zhai et al., "Actions Speak Louder than Words:
//! Trillion-Parameter Sequential Transducers for Generative Recommendations", 2024.
//!
//! ```text
//! x = dropout(layer_norm(inputs))
//! for each of depth:  U, Q, K, V = silu(W layer_norm(x))
//!                     A = silu(Q K' + position bias + time bias), for earlier positions only
//!                     x = x + W' dropout(U * layer_norm(A V))
//! output = layer_norm(x)
//! ```
//!
//! The time bias goes by the time between two events. The paper's code also takes the time of the
//! event that is to be predicted, which a request does not know.

use xdl_spec::{Activation, CausalBlocks, Error, Input, Transform};

use super::attention::{CausalInput, causal_input, projection_of_attention};
use crate::blocks::{activate, dropout, layer_norm, product, sum};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::layout::Initializer;
use crate::ops::{CausalAttention, Op, TIME_BUCKETS, TimeBias, Weighting};

pub(super) fn build(
    builder: &mut Builder,
    blocks: &CausalBlocks,
    times: Option<Input>,
) -> Result<NodeId, Error> {
    let CausalInput { mut x, positions } = causal_input(builder, blocks)?;
    let gaps = times.map(|times| gaps(builder, times, positions)).transpose()?;
    let width = builder.width(x);
    let zeros = Initializer::Constant(0.0);
    for level in 0..blocks.depth {
        let name = |part: &str| format!("{level}.{part}");
        let normalized = layer_norm(builder, &name("norm"), x)?;
        let gate = silu_projection(builder, &name("gate"), normalized, width)?;
        let input = silu_projection(builder, &name("input"), normalized, 3 * width)?;

        let heads = blocks.heads;
        let position_bias =
            builder.parameter(&name("position_bias"), &[heads, positions], zeros)?;
        let mut time_bias = None;
        if let Some(gaps) = gaps {
            let bias = builder.parameter(&name("time_bias"), &[TIME_BUCKETS], zeros)?;
            time_bias = Some(TimeBias { gaps, bias });
        }
        let weighting = Weighting::Silu;
        let op = CausalAttention { input, heads, weighting, position_bias, time_bias };
        let attended = builder.add_like(x, Op::CausalAttention(op));

        let attended = layer_norm(builder, &name("attention.norm"), attended)?;
        let gated = product(builder, attended, gate);
        let gated = dropout(builder, &name("output"), gated, blocks.dropout);
        let output = projection_of_attention(builder, &name("output"), gated, width, 1.0)?;
        x = sum(builder, x, output);
    }
    layer_norm(builder, "norm", x)
}

/// `silu(W x + b)`.
fn silu_projection(
    builder: &mut Builder,
    name: &str,
    x: NodeId,
    units: usize,
) -> Result<NodeId, Error> {
    let projected = projection_of_attention(builder, name, x, units, 1.0)?;
    let sigmoid = activate(builder, name, projected, Activation::Sigmoid)?;
    Ok(product(builder, projected, sigmoid))
}

/// The node of the layer's `times`.
fn gaps(builder: &mut Builder, times: Input, positions: usize) -> Result<NodeId, Error> {
    let fits = matches!(times, Input::Dense(feature) if {
        let feature = &builder.model.dense[feature];
        feature.transform == Transform::Gaps && feature.width == Some(positions)
    });
    if !fits {
        let name = builder.model.name_of(times);
        let message = format!("`{name}` does not hold the gaps between {positions} times");
        let help =
            format!("declare it under [dense] as {{ transform = \"gaps\", shape = {positions} }}");
        return Err(builder.error("times", message).help(help));
    }
    builder.vector("times", &[times])
}
