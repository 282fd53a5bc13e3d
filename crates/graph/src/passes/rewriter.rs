//! Copies a graph node by node, for a pass that adds nodes or replaces some.

use crate::graph::{Graph, Node};
use crate::ids::NodeId;
use crate::ops::{Concat, ConcatPart, Op, Operand};
use crate::passes::mark_gradients;
use crate::passes::needed_nodes::needed_nodes;

/// The new graph's nodes so far.
#[derive(Default)]
pub(super) struct Rewriter {
    pub nodes: Vec<Node>,
}

impl Rewriter {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Puts `parts` side by side, in a node that is otherwise `like` another. Equal
    /// concatenations share one node.
    pub fn concat(&mut self, parts: &[ConcatPart], like: &Node) -> NodeId {
        if let [ConcatPart { operand: Operand::Node(node), .. }] = parts {
            return *node;
        }
        let mut concat = Concat { parts: Vec::new(), is_rolled: false };
        let mut width = 0;
        for part in parts {
            let columns = width..width + part.columns.len();
            width = columns.end;
            concat.parts.push(ConcatPart { operand: part.operand, columns });
        }
        let is_same = |node: &Node| matches!(&node.op, Op::Concat(other) if *other == concat);
        if let Some(node) = self.nodes.iter().position(is_same) {
            return node;
        }
        let axis = match parts[0].operand {
            Operand::Sparse { feature, pooling: None, .. } => Some(feature),
            Operand::Node(node) => self.nodes[node].axis,
            _ => None,
        };
        self.add(Node { op: Op::Concat(concat), width, axis, ..*like })
    }
}

/// `replace` gets each node with its old id, and with its inputs in the new graph already. It returns
/// the new node that has the same value. Nodes that nothing reads any more are dropped.
pub(super) fn rewrite_nodes(
    graph: &Graph,
    replace: impl FnMut(&mut Rewriter, NodeId, Node) -> NodeId,
) -> Graph {
    let rewritten = copy(graph, replace);
    let is_needed = needed_nodes(&rewritten, true);
    let keep_needed = |rewriter: &mut Rewriter, id: NodeId, node: Node| {
        if is_needed[id] { rewriter.add(node) } else { NodeId::MAX }
    };
    let mut pruned = copy(&rewritten, keep_needed);
    mark_gradients::run(&mut pruned);
    pruned
}

fn copy(graph: &Graph, mut replace: impl FnMut(&mut Rewriter, NodeId, Node) -> NodeId) -> Graph {
    let mut copy = graph.clone();
    let mut rewriter = Rewriter::default();
    let mut new_ids: Vec<NodeId> = Vec::new();
    for (id, mut node) in std::mem::take(&mut copy.nodes).into_iter().enumerate() {
        for input in node.op.inputs_mut() {
            *input = new_ids[*input];
        }
        new_ids.push(replace(&mut rewriter, id, node));
    }
    copy.nodes = rewriter.nodes;
    for output in &mut copy.outputs {
        *output = new_ids[*output];
    }
    for loss in &mut copy.auxiliary_losses {
        loss.node = new_ids[loss.node];
    }
    copy
}
