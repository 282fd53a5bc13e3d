//! Prunes what nothing reads. Scoring, for example, skips the nodes of an auxiliary loss.

use crate::graph::Graph;

/// For each node, whether an output depends on it or, in training, an auxiliary loss does.
pub fn needed_nodes(graph: &Graph, is_training: bool) -> Vec<bool> {
    let mut needed = vec![false; graph.nodes.len()];
    for &output in &graph.outputs {
        needed[output] = true;
    }
    if is_training {
        for loss in &graph.auxiliary_losses {
            needed[loss.node] = true;
        }
    }
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        if needed[id] {
            for input in node.op.inputs() {
                needed[input] = true;
            }
        }
    }
    needed
}
