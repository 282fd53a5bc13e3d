//! Attention over a history: Zhou et al., "Deep Interest Network for Click-Through Rate
//! Prediction", 2018.
//!
//! ```text
//! score[i] = mlp([q, k[i], q - k[i], q * k[i]])
//! output   = sum of softmax(score)[i] * k[i]
//! ```
//!
//! Without `softmax` the scores are the weights, as in the paper.

use xdl_kernels::{Activation as Fused, Pooling};
use xdl_spec::{Attention, Error};

use super::mlp::{activated, linear, weight_and_bias};
use crate::builder::Builder;
use crate::graph::Role;
use crate::ops::{Fold, Op, Pool, Softmax};

pub(super) fn build(builder: &mut Builder, attention: &Attention) -> Result<usize, Error> {
    let query = builder.vector("query", &attention.query)?;
    let keys = builder.sequence("keys", &attention.keys)?;
    let width = builder.width(keys);
    if builder.width(query) != width {
        let error = builder.error(
            "query",
            format!("is {} wide, but `keys` is {width} wide", builder.width(query)),
        );
        return Err(error.help("give each key a query feature of the same `dim`"));
    }

    let weights = Some(attention_weights(builder, "", attention, query, keys)?);
    Ok(builder.add(Op::Pool(Pool { input: keys, pooling: Pooling::Sum, weights }), width, None))
}

/// One weight for each key. The parameters' names begin with `prefix`.
pub(super) fn attention_weights(
    builder: &mut Builder,
    prefix: &str,
    attention: &Attention,
    query: usize,
    keys: usize,
) -> Result<usize, Error> {
    let width = builder.width(keys);
    let fold = |builder: &mut Builder, name: &str, units: usize, activation: Fused| {
        let [weight, bias] =
            weight_and_bias(builder, name, &[units, 4 * width], Role::SummedByChunk)?;
        Ok(builder.add(
            Op::Fold(Fold { query, keys, weight, bias, activation }),
            units,
            builder.axis(keys),
        ))
    };
    let mut hidden = None;
    let mut product = |builder: &mut Builder, name: &str, units, activation: Option<_>| {
        let apply = |builder: &mut Builder, fused| match hidden {
            None => fold(builder, name, units, fused),
            Some(x) => linear(builder, name, x, units, fused),
        };
        let output = match activation {
            Some(activation) => activated(builder, name, activation, apply)?,
            None => apply(builder, Fused::Identity)?,
        };
        Ok::<_, Error>(*hidden.insert(output))
    };
    for (index, &units) in attention.units.iter().enumerate() {
        product(builder, &format!("{prefix}{index}"), units, Some(attention.activation))?;
    }
    let mut weights = product(builder, &format!("{prefix}output"), 1, None)?;
    if attention.softmax {
        weights = builder.add_like(weights, Op::Softmax(Softmax { input: weights }));
    }
    Ok(weights)
}
