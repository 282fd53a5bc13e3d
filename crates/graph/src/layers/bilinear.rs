//! FinalMLP's fusion of two streams: Mao et al., "FinalMLP: An Enhanced Two-Stream MLP Model for
//! CTR Prediction", 2023.
//!
//! ```text
//! output = b + w . [left, right] + sum over heads h of right[h] . W[h] left[h]
//! ```

use xdl_spec::{Error, Input};

use crate::blocks::{linear, projection};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{MultiplyAdd, Op, Slice, SumFields};

pub(super) fn build(
    builder: &mut Builder,
    left: &[Input],
    right: &[Input],
    heads: usize,
) -> Result<NodeId, Error> {
    let left = stream(builder, "left", left, heads)?;
    let right = stream(builder, "right", right, heads)?;
    let left_head_width = builder.width(left) / heads;
    let right_head_width = builder.width(right) / heads;
    let mut projected = Vec::new();
    for head in 0..heads {
        let slice = Slice { input: left, start: head * left_head_width };
        let part = builder.add(Op::Slice(slice), left_head_width, None);
        projected.push(projection(builder, &head.to_string(), part, right_head_width)?);
    }
    let projected = builder.join("left", &projected)?;
    let products = MultiplyAdd { input: projected, factor: Some(right), addend: None };
    let products = builder.add_like(right, Op::MultiplyAdd(products));

    let both = builder.join("left", &[left, right])?;
    let first_order = linear(builder, "output", both, 1)?;
    let terms = builder.join("right", &[products, first_order])?;
    Ok(builder.add(Op::SumFields(SumFields { input: terms, gate: None }), 1, None))
}

/// A vector whose width the heads can share evenly.
fn stream(
    builder: &mut Builder,
    key: &str,
    inputs: &[Input],
    heads: usize,
) -> Result<NodeId, Error> {
    let node = builder.vector(key, inputs)?;
    let width = builder.width(node);
    if !width.is_multiple_of(heads) {
        let message = format!("is {width} wide, which is not divisible by {heads} heads");
        let help = "choose `heads` that divide both streams' widths";
        return Err(builder.error(key, message).help(help));
    }
    Ok(node)
}
