//! A transformer's encoder, as in Chen et al., "Behavior Sequence Transformer for E-commerce
//! Recommendation in Alibaba", 2019.
//!
//! ```text
//! x = inputs + position
//! for each of depth:  x = layer_norm(x + dropout(self_attention(x)))
//!                     x = layer_norm(x + dropout(mlp(x)))
//! ```

use xdl_kernels::Activation::Identity;
use xdl_spec::{Error, Transformer, limits};

use super::mlp::{affine, dropout, hidden, linear, linear_from};
use crate::builder::Builder;
use crate::graph::{Role, Start};
use crate::ops::{Op, Positions, SelfAttention, Standardize};

/// The distances that are told apart in a sequence with no `max_length`.
const POSITIONS: usize = 128;

pub(super) fn build(builder: &mut Builder, layer: &Transformer) -> Result<usize, Error> {
    let input = builder.sequence("inputs", &layer.inputs)?;
    let (width, axis, heads) = (builder.width(input), builder.axis(input), layer.heads);
    if !width.is_multiple_of(heads) {
        return Err(builder
            .error("heads", format!("is {heads}, and `inputs` is {width} wide"))
            .help("choose a number that divides the width"));
    }
    let positions = axis.and_then(|axis| builder.max_length(axis)).unwrap_or(POSITIONS);
    if positions > limits::ATTENDED_POSITIONS {
        let message = format!(
            "may be {positions} long, and a transformer's limit is {}",
            limits::ATTENDED_POSITIONS
        );
        return Err(builder.error("inputs", message).help("lower the features' `max_length`"));
    }
    let table = builder.parameter(
        "positions",
        &[positions, width],
        Role::SummedByChunk,
        Start::Constant(0.0),
    )?;
    let mut x = builder.add_like(input, Op::Positions(Positions { input, table }));
    let add_and_norm = |builder: &mut Builder, name: &str, x, change| {
        let terms = [x, dropout(builder, name, change, layer.dropout)];
        let standard = builder.add_like(x, Op::Standardize(Standardize { terms }));
        affine(builder, &format!("{name}.norm"), standard)
    };
    let starts = |variance: f32| {
        (Start::Uniform { limit: (variance / width as f32).sqrt() }, Some(Start::Constant(0.0)))
    };
    let usual = [4 * width];
    for level in 0..layer.depth {
        let name = format!("{level}.attention");
        let input =
            linear_from(builder, &format!("{name}.input"), x, 3 * width, Identity, starts(1.5))?;
        let mixed = builder.add(Op::SelfAttention(SelfAttention { input, heads }), width, axis);
        let change =
            linear_from(builder, &format!("{name}.output"), mixed, width, Identity, starts(1.0))?;
        x = add_and_norm(builder, &name, x, change)?;

        let name = format!("{level}.mlp");
        let inner = hidden(
            builder,
            &name,
            x,
            if layer.units.is_empty() { &usual } else { &layer.units },
            layer.activation,
        )?;
        let change = linear(builder, &format!("{name}.output"), inner, width, Identity)?;
        x = add_and_norm(builder, &name, x, change)?;
    }
    Ok(x)
}
