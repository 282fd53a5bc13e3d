//! The two parts of FinalMLP: Mao et al., "FinalMLP: An Enhanced Two-Stream MLP Model for CTR
//! Prediction", 2023.
//!
//! ```text
//! feature_gate = 2 * sigmoid(mlp(context)) * x
//! bilinear     = b + w . [left, right] + sum over heads h of right[h] . W[h] left[h]
//! ```

use xdl_kernels::Activation::{Identity, Sigmoid};
use xdl_spec::{Activation, Error, Input};

use super::mlp::{hidden, linear, projection};
use crate::builder::Builder;
use crate::ops::{Combine, Mix, Op, Slice};

pub(super) fn feature_gate(
    builder: &mut Builder,
    inputs: &[Input],
    context: &[Input],
    units: &[usize],
) -> Result<usize, Error> {
    let x = builder.vector("inputs", inputs)?;
    let context = builder.vector("context", context)?;
    let hidden = hidden(builder, "gate", context, units, Activation::Relu)?;
    let gate = linear(builder, "gate.output", hidden, builder.width(x), Sigmoid)?;
    let doubled = Combine { input: gate, factor: None, addend: Some(gate) };
    let doubled = builder.add_like(gate, Op::Combine(doubled));
    Ok(builder.add_like(x, Op::Combine(Combine { input: x, factor: Some(doubled), addend: None })))
}

/// The node of `inputs`, and the width of each head's part of it.
fn stream(
    builder: &mut Builder,
    key: &str,
    inputs: &[Input],
    heads: usize,
) -> Result<(usize, usize), Error> {
    let node = builder.vector(key, inputs)?;
    let width = builder.width(node);
    if !width.is_multiple_of(heads) {
        let error =
            builder.error(key, format!("is {width} wide, which {heads} heads cannot share"));
        return Err(error.help("choose `heads` that divide both streams' widths"));
    }
    Ok((node, width / heads))
}

pub(super) fn bilinear(
    builder: &mut Builder,
    left: &[Input],
    right: &[Input],
    heads: usize,
) -> Result<usize, Error> {
    let (left, left_width) = stream(builder, "left", left, heads)?;
    let (right, right_width) = stream(builder, "right", right, heads)?;
    let mut projected = Vec::new();
    for head in 0..heads {
        let slice = Slice { input: left, start: head * left_width };
        let part = builder.add(Op::Slice(slice), left_width, None);
        projected.push(projection(builder, &head.to_string(), part, right_width)?);
    }
    let projected = builder.join("left", &projected)?;
    let products = Combine { input: projected, factor: Some(right), addend: None };
    let products = builder.add_like(right, Op::Combine(products));

    let both = builder.join("left", &[left, right])?;
    let first_order = linear(builder, "output", both, 1, Identity)?;
    let terms = builder.join("right", &[products, first_order])?;
    Ok(builder.add(Op::Mix(Mix { input: terms, gate: None }), 1, None))
}
