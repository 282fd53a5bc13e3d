//! Attention over a history: Zhou et al., "Deep Interest Network for Click-Through Rate
//! Prediction", 2018.
//!
//! ```text
//! score[i] = mlp([q, k[i], q - k[i], q * k[i]])
//! output   = sum of softmax(score)[i] * k[i]
//! ```
//!
//! Without `softmax` the scores are the weights, as in the paper.

use xdl_spec::{Attention, Error, Pooling};

use crate::blocks::{activate, fan_in_uniform, linear};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{DinLinear, FusibleActivation, Op, SequencePool, SequenceSoftmax};

pub(super) fn build(builder: &mut Builder, attention: &Attention) -> Result<NodeId, Error> {
    let query = builder.vector("query", &attention.query)?;
    let keys = builder.sequence("keys", &attention.keys)?;
    let width = builder.width(keys);
    if builder.width(query) != width {
        let message = format!("is {} wide, but `keys` is {width} wide", builder.width(query));
        let help = "give each key a query feature of the same `dim`";
        return Err(builder.error("query", message).help(help));
    }
    let weights = attention_weights(builder, "", attention, query, keys)?;
    let pool = SequencePool { input: keys, pooling: Pooling::Sum, weights: Some(weights) };
    Ok(builder.add(Op::SequencePool(pool), width, None))
}

/// A sequence with one weight for each key. The parameters' names begin with `prefix`.
pub(super) fn attention_weights(
    builder: &mut Builder,
    prefix: &str,
    attention: &Attention,
    query: NodeId,
    keys: NodeId,
) -> Result<NodeId, Error> {
    // The first product reads the query and the keys, and each later one the hidden layer before it.
    let product = |builder: &mut Builder, name: &str, hidden: Option<NodeId>, units| match hidden {
        None => din_linear(builder, name, query, keys, units),
        Some(hidden) => linear(builder, name, hidden, units),
    };
    let mut hidden = None;
    for (index, &units) in attention.units.iter().enumerate() {
        let name = format!("{prefix}{index}");
        let x = product(builder, &name, hidden, units)?;
        hidden = Some(activate(builder, &name, x, attention.activation)?);
    }
    let scores = product(builder, &format!("{prefix}output"), hidden, 1)?;
    if !attention.softmax {
        return Ok(scores);
    }
    Ok(builder.add_like(scores, Op::SequenceSoftmax(SequenceSoftmax { input: scores })))
}

/// `W [q, k, q - k, q * k] + b`.
fn din_linear(
    builder: &mut Builder,
    name: &str,
    query: NodeId,
    keys: NodeId,
    units: usize,
) -> Result<NodeId, Error> {
    let inputs = 4 * builder.width(keys);
    let initializer = fan_in_uniform(inputs);
    let weight = builder.parameter(&format!("{name}.weight"), &[units, inputs], initializer)?;
    let bias = builder.parameter(&format!("{name}.bias"), &[units], initializer)?;
    let op = DinLinear { query, keys, weight, bias, activation: FusibleActivation::Identity };
    Ok(builder.add(Op::DinLinear(op), units, builder.axis(keys)))
}
