//! DIEN's interest extractor: Zhou et al., "Deep Interest Evolution Network for Click-Through Rate
//! Prediction", 2019. The GRU's formulas are PyTorch's.
//!
//! ```text
//! state[i] = (1 - u) * state[i - 1] + u * new
//! ```
//!
//! The auxiliary loss teaches each state to tell the next item from one of another row.

use xdl_spec::{Error, Input};

use crate::blocks::{LinearInitializers, fan_in_uniform, fit_width, linear_with};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Concat, ConcatPart, Gru, NextItemLoss, Op, Operand};

pub(super) fn build(
    builder: &mut Builder,
    inputs: &[Input],
    units: &[usize],
    has_auxiliary_loss: bool,
) -> Result<NodeId, Error> {
    let items = builder.sequence("inputs", inputs)?;
    let default_units = [builder.width(items)];
    let units = if units.is_empty() { &default_units } else { units };
    let mut states = items;
    for (level, &units) in units.iter().enumerate() {
        states = recurrence(builder, &level.to_string(), states, units, None)?;
    }
    if has_auxiliary_loss {
        add_auxiliary_loss(builder, items, states)?;
    }
    Ok(states)
}

/// One GRU. With `attention` it is an AUGRU, and puts out only each sample's last state.
pub(super) fn recurrence(
    builder: &mut Builder,
    name: &str,
    sequence: NodeId,
    units: usize,
    attention: Option<NodeId>,
) -> Result<NodeId, Error> {
    let uniform = fan_in_uniform(units);
    let initializers = LinearInitializers { weight: uniform, bias: Some(uniform) };
    let input = linear_with(builder, &format!("{name}.input"), sequence, 3 * units, initializers)?;
    let weight =
        builder.parameter(&format!("{name}.state.weight"), &[3 * units, units], uniform)?;
    let bias = builder.parameter(&format!("{name}.state.bias"), &[3 * units], uniform)?;
    let axis = if attention.is_none() { builder.axis(input) } else { None };
    Ok(builder.add(Op::Gru(Gru { input, attention, weight, bias }), units, axis))
}

fn add_auxiliary_loss(builder: &mut Builder, items: NodeId, states: NodeId) -> Result<(), Error> {
    let is_embedding = |part: &ConcatPart| matches!(part.operand, Operand::Sparse { .. });
    let parts = match &builder.nodes[items].op {
        Op::Concat(concat) if concat.parts.iter().all(is_embedding) => concat.parts.clone(),
        _ => {
            let message = "takes its negatives from other rows' embeddings, and `inputs` has a layer's output";
            let help = "give `inputs` sparse features only, or remove it";
            return Err(builder.error("aux_loss", message).help(help));
        }
    };
    let negatives = builder.add_like(items, Op::Concat(Concat { parts, is_rolled: true }));
    let states = fit_width(builder, "aux", states, builder.width(items))?;
    let loss = NextItemLoss { states, positives: items, negatives };
    let node = builder.add(Op::NextItemLoss(loss), 1, builder.axis(items));
    builder.auxiliary_losses.insert(builder.layer_name().to_owned(), node);
    Ok(())
}
