//! Gated experts: Ma et al., "Modeling Task Relationships in Multi-task Learning with Multi-gate
//! Mixture-of-Experts", 2018, and Tang et al., "Progressive Layered Extraction", 2020.
//!
//! ```text
//! output[gate] = sum of softmax(W x[gate])[i] * expert[i], over the gate's own and the shared experts
//! ```
//!
//! On all of PLE's levels but the last, one more gate mixes all experts for the next shared ones.

use xdl_spec::{Error, Experts, Input};

use crate::blocks::{hidden_layers, projection};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Op, SumFields};

/// Some experts' outputs, and the node that has them side by side.
struct JoinedExperts {
    experts: Vec<NodeId>,
    node: NodeId,
}

/// The layer's output is all gates' outputs, side by side.
pub(super) fn build(builder: &mut Builder, layer: &Experts) -> Result<NodeId, Error> {
    // Each gate has a branch with its own experts, and a last branch has the shared ones.
    let mut branches: Vec<_> = layer.gates.iter().map(|gate| format!("gates.{gate}")).collect();
    let shared = branches.len();
    branches.push("shared".into());

    let mut inputs = vec![builder.concat("inputs", &layer.inputs)?; branches.len()];
    for level in 0..layer.depth {
        let mut experts = Vec::new();
        for (branch, name) in branches.iter().enumerate() {
            let count = if branch == shared { layer.shared } else { layer.own };
            let name = format!("{level}.{name}");
            experts.push(add_experts(builder, layer, &name, inputs[branch], count)?);
        }
        if level + 1 == layer.depth {
            inputs.truncate(shared);
        }
        // MMoE's gates all mix the same experts, which are then joined only once.
        let mut previous: Option<JoinedExperts> = None;
        for (branch, x) in inputs.iter_mut().enumerate() {
            let mixed = if branch == shared {
                experts.concat()
            } else {
                [&experts[branch][..], &experts[shared]].concat()
            };
            let name = format!("{level}.{}", branches[branch]);
            let gate = projection(builder, &name, *x, mixed.len())?;
            let node = match &previous {
                Some(previous) if previous.experts == mixed => previous.node,
                _ => builder.join("units", &mixed)?,
            };
            let mixture = SumFields { input: node, gate: Some(gate) };
            *x = builder.add_like(mixed[0], Op::SumFields(mixture));
            previous = Some(JoinedExperts { experts: mixed, node });
        }
    }
    builder.join("gates", &inputs)
}

/// Adds `count` experts on one input, and returns their outputs.
fn add_experts(
    builder: &mut Builder,
    layer: &Experts,
    name: &str,
    input: NodeId,
    count: usize,
) -> Result<Vec<NodeId>, Error> {
    let mut outputs = Vec::new();
    for index in 0..count {
        let name = format!("{name}.{index}");
        outputs.push(hidden_layers(builder, &name, input, &layer.units, layer.activation)?);
    }
    Ok(outputs)
}

/// One gate's output of a layer of experts, which other layers read as `LAYER.GATE`.
pub(super) fn gate_output(
    builder: &mut Builder,
    layer: Input,
    gate: usize,
) -> Result<NodeId, Error> {
    let all_gates = builder.concat("inputs", &[layer])?;
    Ok(builder.nodes[all_gates].op.inputs()[gate])
}
