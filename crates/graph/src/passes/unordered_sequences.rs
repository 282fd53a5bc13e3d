//! Finds the sequences whose order does not matter, as in DIN: each position is computed by itself,
//! and they meet only in a softmax or a sum. An id that comes twice in a sample then needs computing
//! only once, and counting twice.

use xdl_spec::Pooling;

use crate::graph::{Graph, Node};
use crate::ops::Op;

/// Each is a group of sparse features that pair up position by position. It lists only groups with
/// a matrix product for each position, since others have no work to save.
pub fn unordered_sequences(graph: &Graph) -> Vec<Vec<usize>> {
    let mut groups = graph.paired_sequences.clone();
    for axis in graph.nodes.iter().filter_map(|node| node.axis) {
        if !groups.iter().any(|group| group.contains(&axis)) {
            groups.push(vec![axis]);
        }
    }
    groups.retain(|group| {
        let is_along = |node: &Node| node.axis.is_some_and(|axis| group.contains(&axis));
        let reads_it = |node: &Node| node.op.inputs().iter().any(|&it| is_along(&graph.nodes[it]));
        let mut nodes = graph.nodes.iter().filter(|node| is_along(node) || reads_it(node));
        let has_product = nodes.clone().any(|it| matches!(it.op, Op::Linear(_) | Op::DinLinear(_)));
        has_product && nodes.all(|node| !node.is_per_request && ignores_order(&node.op))
    });
    groups
}

fn ignores_order(op: &Op) -> bool {
    match op {
        Op::Concat(concat) => !concat.is_rolled,
        Op::SequencePool(pool) => matches!(pool.pooling, Pooling::Sum | Pooling::Mean),
        Op::Activate(_)
        | Op::Affine(_)
        | Op::DinLinear(_)
        | Op::Gelu(_)
        | Op::L2Normalize(_)
        | Op::Linear(_)
        | Op::MultiplyAdd(_)
        | Op::Prelu(_)
        | Op::SequenceSoftmax(_) => true,
        _ => false,
    }
}
