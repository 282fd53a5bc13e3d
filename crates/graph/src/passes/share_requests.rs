//! Moves what all rows of a request have in common into nodes that have one row for each request.
//! This is XDL's structured compression: Jiang et al., "XDL: An Industrial Deep Learning Framework
//! for High-dimensional Sparse Data", 2019.
//!
//! ```text
//! for each request    user features -> GRU ----+
//!                                              Spread
//! for each row        item features ----------+--> attention -> ...
//! ```
//!
//! Each row's value goes through the same arithmetic as before, and so keeps its bits.

use std::collections::HashMap;

use crate::graph::{Graph, Node};
use crate::ids::NodeId;
use crate::ops::{Concat, ConcatPart, Op, Operand, Spread};
use crate::passes::rewriter::{Rewriter, rewrite_nodes};
use crate::passes::shared_nodes::SharedNodes;

/// `shared` must be the analysis of this very graph.
pub fn share_requests(graph: &Graph, shared: &SharedNodes) -> Graph {
    let losses = graph.auxiliary_losses.iter().map(|loss| loss.node);
    let results: Vec<NodeId> = graph.outputs.iter().copied().chain(losses).collect();
    let mut spreads = Spreads::default();
    rewrite_nodes(graph, |rewriter, id, mut node| {
        if shared.has_node(id) {
            for input in node.op.inputs_mut() {
                *input = before_spread(rewriter, *input);
            }
            let new_id = rewriter.add(Node { is_per_request: true, ..node });
            return if results.contains(&id) { spreads.of(rewriter, new_id) } else { new_id };
        }
        if let Op::Concat(concat) = &node.op
            && !concat.is_rolled
        {
            node.op = Op::Concat(with_shared_features_apart(rewriter, shared, concat, &node));
        }
        for input in node.op.inputs_mut() {
            *input = spreads.of(rewriter, *input);
        }
        rewriter.add(node)
    })
}

/// For each node of the requests that the rows read, the node that spreads it.
#[derive(Default)]
struct Spreads(HashMap<NodeId, NodeId>);

impl Spreads {
    /// The node that has `input`'s value for each row.
    fn of(&mut self, rewriter: &mut Rewriter, input: NodeId) -> NodeId {
        let node = &rewriter.nodes[input];
        if !node.is_per_request {
            return input;
        }
        let spread = Node { op: Op::Spread(Spread { input }), is_per_request: false, ..*node };
        *self.0.entry(input).or_insert_with(|| rewriter.add(spread))
    }
}

/// A shared output is spread at once, but other shared nodes still read it for each request.
fn before_spread(rewriter: &Rewriter, node: NodeId) -> NodeId {
    match rewriter.nodes[node].op {
        Op::Spread(Spread { input }) => input,
        _ => node,
    }
}

/// Gives each run of neighbouring shared features a concatenation of its own, for each request.
fn with_shared_features_apart(
    rewriter: &mut Rewriter,
    shared: &SharedNodes,
    concat: &Concat,
    node: &Node,
) -> Concat {
    let is_shared_feature =
        |part: &ConcatPart| !matches!(part.operand, Operand::Node(_)) && shared.has(part.operand);
    let per_request = Node { is_per_request: true, ..node.clone() };
    let mut parts = Vec::new();
    for run in concat.parts.chunk_by(|a, b| is_shared_feature(a) == is_shared_feature(b)) {
        if is_shared_feature(&run[0]) {
            let operand = Operand::Node(rewriter.concat(run, &per_request));
            let columns = run[0].columns.start..run[run.len() - 1].columns.end;
            parts.push(ConcatPart { operand, columns });
        } else {
            parts.extend_from_slice(run);
        }
    }
    Concat { parts, is_rolled: false }
}
