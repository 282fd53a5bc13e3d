//! Recurrent layers: Zhou et al., "Deep Interest Evolution Network for Click-Through Rate
//! Prediction", 2019. The GRU's formulas are PyTorch's.
//!
//! ```text
//! gru     state[i] = (1 - u) * state[i - 1] + u * new
//! augru   the same with u * attention(query, key[i]); the output is the last state
//! ```

use xdl_kernels::Activation::Identity;
use xdl_spec::{Attention, Error, Input};

use super::din::attention_weights;
use super::mlp::{linear_from, projection};
use crate::builder::Builder;
use crate::graph::{Role, Start};
use crate::ops::{Assemble, Gru, NextLoss, Op, Source};

fn recurrence(
    builder: &mut Builder,
    name: &str,
    input: usize,
    units: usize,
    attention: Option<usize>,
) -> Result<usize, Error> {
    let start = Start::Uniform { limit: (units as f32).sqrt().recip() };
    let input = linear_from(
        builder,
        &format!("{name}.input"),
        input,
        3 * units,
        Identity,
        (start, Some(start)),
    )?;
    let weight = builder.parameter(
        &format!("{name}.state.weight"),
        &[3 * units, units],
        Role::SummedByChunk,
        start,
    )?;
    let bias = builder.parameter(
        &format!("{name}.state.bias"),
        &[3 * units],
        Role::SummedByChunk,
        start,
    )?;
    let axis = builder.axis(input).filter(|_| attention.is_none());
    Ok(builder.add(Op::Gru(Gru { input, attention, weight, bias }), units, axis))
}

/// `node`, through a product if it is not `width` wide already.
fn fitted(builder: &mut Builder, name: &str, node: usize, width: usize) -> Result<usize, Error> {
    if builder.width(node) == width { Ok(node) } else { projection(builder, name, node, width) }
}

pub(super) fn gru(
    builder: &mut Builder,
    inputs: &[Input],
    units: &[usize],
    has_aux_loss: bool,
) -> Result<usize, Error> {
    let items = builder.sequence("inputs", inputs)?;
    let same = [builder.width(items)];
    let mut levels = if units.is_empty() { &same } else { units }.iter().enumerate();
    let states = levels.try_fold(items, |x, (level, &units)| {
        recurrence(builder, &level.to_string(), x, units, None)
    })?;
    if has_aux_loss {
        let parts = match &builder.nodes[items].op {
            Op::Assemble(op)
                if op.parts.iter().all(|part| matches!(part.source, Source::Sparse { .. })) =>
            {
                op.parts.clone()
            }
            _ => {
                let error = builder.error(
                    "aux_loss",
                    "draws other rows' embeddings, and `inputs` has a layer's output",
                );
                return Err(error.help("give `inputs` sparse features only, or remove it"));
            }
        };
        let negatives = builder.add_like(items, Op::Assemble(Assemble { parts, is_rolled: true }));
        let loss = NextLoss {
            states: fitted(builder, "aux", states, same[0])?,
            items: [items, negatives],
        };
        let node = builder.add(Op::NextLoss(loss), 1, builder.axis(items));
        builder.auxiliary.push((builder.name().to_owned(), node));
    }
    Ok(states)
}

pub(super) fn augru(
    builder: &mut Builder,
    attention: &Attention,
    units: Option<usize>,
) -> Result<usize, Error> {
    let (query, keys) =
        (builder.vector("query", &attention.query)?, builder.sequence("keys", &attention.keys)?);
    let query = fitted(builder, "query", query, builder.width(keys))?;
    let weights = attention_weights(builder, "attention.", attention, query, keys)?;
    recurrence(builder, "0", keys, units.unwrap_or(builder.width(keys)), Some(weights))
}
