//! Moves an activation into the matrix product before it, which saves a node's value and a trip
//! through memory in each direction.
//!
//! ```text
//! Linear { activation: Identity } -> Activate { Relu }      becomes      Linear { activation: Relu }
//! ```

use crate::graph::{Graph, Node};
use crate::ids::NodeId;
use crate::ops::{FusibleActivation, Op};

pub(super) fn run(graph: &mut Graph) {
    let readers = count_readers(graph);
    let mut kept: Vec<Node> = Vec::new();
    // For each old node, the kept one that has its value.
    let mut new_ids: Vec<NodeId> = Vec::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Op::Activate(activate) = &node.op
            && readers[activate.input] == 1
            && let Some(fused) = activation_of(&mut kept[new_ids[activate.input]].op)
            && *fused == FusibleActivation::Identity
        {
            *fused = activate.activation;
            new_ids.push(new_ids[activate.input]);
            continue;
        }
        for input in node.op.inputs_mut() {
            *input = new_ids[*input];
        }
        new_ids.push(kept.len());
        kept.push(node);
    }
    graph.nodes = kept;
    for output in &mut graph.outputs {
        *output = new_ids[*output];
    }
    for loss in &mut graph.auxiliary_losses {
        loss.node = new_ids[loss.node];
    }
}

/// For each node, how many ops, outputs and losses read it.
fn count_readers(graph: &Graph) -> Vec<usize> {
    let mut readers = vec![0; graph.nodes.len()];
    for node in &graph.nodes {
        for input in node.op.inputs() {
            readers[input] += 1;
        }
    }
    for &output in &graph.outputs {
        readers[output] += 1;
    }
    for loss in &graph.auxiliary_losses {
        readers[loss.node] += 1;
    }
    readers
}

/// The activation that an op ends in, if it can end in one.
fn activation_of(op: &mut Op) -> Option<&mut FusibleActivation> {
    match op {
        Op::Linear(op) => Some(&mut op.activation),
        Op::DinLinear(op) => Some(&mut op.activation),
        Op::Convolution(op) => Some(&mut op.activation),
        _ => None,
    }
}
