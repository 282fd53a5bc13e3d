//! Sets `needs_gradient`, so that the backward pass stops where only the data lies behind a node.

use crate::graph::Graph;

pub(super) fn run(graph: &mut Graph) {
    let nodes = &mut graph.nodes;
    for id in 0..nodes.len() {
        let op = &nodes[id].op;
        let has_trained_input = op.inputs().iter().any(|&input| nodes[input].needs_gradient);
        nodes[id].needs_gradient = op.is_trained() || has_trained_input;
    }
}
