//! Gated experts: Ma et al., "Modeling Task Relationships in Multi-task Learning with Multi-gate
//! Mixture-of-Experts", 2018, and Tang et al., "Progressive Layered Extraction", 2020.
//!
//! ```text
//! output[gate] = sum of softmax(W x[gate])[i] * expert[i], over the gate's own and the shared experts
//! ```
//!
//! On all of PLE's levels but the last, one more gate mixes all experts for the next shared ones.

use xdl_spec::{Error, Experts, Input};

use super::mlp::{hidden, projection};
use crate::builder::Builder;
use crate::ops::{Mix, Op};

/// Its node is all gates' outputs, side by side.
pub(super) fn build(builder: &mut Builder, layer: &Experts) -> Result<usize, Error> {
    let names: Vec<_> =
        layer.gates.iter().map(|gate| format!("gates.{gate}")).chain(["shared".into()]).collect();
    let (shared, mut inputs) =
        (layer.gates.len(), vec![builder.concat("inputs", &layer.inputs)?; names.len()]);
    for level in 0..layer.depth {
        let mut experts = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let expert = |index| {
                hidden(
                    builder,
                    &format!("{level}.{name}.{index}"),
                    inputs[at],
                    &layer.units,
                    layer.activation,
                )
            };
            experts.push(
                (0..if at == shared { layer.shared } else { layer.own })
                    .map(expert)
                    .collect::<Result<Vec<_>, _>>()?,
            );
        }
        inputs.truncate(if level + 1 == layer.depth { shared } else { names.len() });
        let mut last: Option<(Vec<usize>, usize)> = None;
        for (at, x) in inputs.iter_mut().enumerate() {
            let seen = if at == shared {
                experts.concat()
            } else {
                [&experts[at][..], &experts[shared]].concat()
            };
            let gate =
                Some(projection(builder, &format!("{level}.{}", names[at]), *x, seen.len())?);
            let input = last
                .take()
                .filter(|(same, _)| *same == seen)
                .map_or_else(|| builder.join("units", &seen), |(_, node)| Ok(node))?;
            *x = builder.add_like(seen[0], Op::Mix(Mix { input, gate }));
            last = Some((seen, input));
        }
    }
    builder.join("gates", &inputs)
}

pub(super) fn gate(builder: &mut Builder, layer: Input, gate: usize) -> Result<usize, Error> {
    let all = builder.concat("inputs", &[layer])?;
    Ok(builder.nodes[all].op.inputs()[gate])
}
