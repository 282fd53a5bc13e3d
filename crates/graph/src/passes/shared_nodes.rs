//! In a ranking request, some features are given once for a group of rows, such as a user's for all
//! candidates. A node that depends only on those needs computing only once for each group.

use xdl_batch::Shared;

use crate::graph::Graph;
use crate::ids::NodeId;
use crate::ops::{Op, Operand};

/// The nodes that depend only on a request's shared features.
pub struct SharedNodes<'a> {
    features: &'a Shared,
    /// For each node.
    is_shared: Vec<bool>,
}

impl<'a> SharedNodes<'a> {
    /// In training, an op that draws for each row or averages over the rows is never shared, so that
    /// the gradients are those of the flat batch.
    pub fn new(graph: &Graph, features: &'a Shared, is_training: bool) -> SharedNodes<'a> {
        let mut shared = SharedNodes { features, is_shared: Vec::with_capacity(graph.nodes.len()) };
        for node in &graph.nodes {
            let is_shared = match &node.op {
                Op::BatchNorm(_) | Op::Dropout(_) if is_training => false,
                Op::Concat(concat) if concat.is_rolled => false,
                Op::IdProducts(_) => false,
                Op::Concat(concat) => concat.parts.iter().all(|part| shared.has(part.operand)),
                op => op.inputs().iter().all(|&input| shared.has_node(input)),
            };
            shared.is_shared.push(is_shared);
        }
        shared
    }

    pub fn has_node(&self, node: NodeId) -> bool {
        self.is_shared[node]
    }

    /// Whether a part of a concatenation is a shared feature or a shared node.
    pub fn has(&self, operand: Operand) -> bool {
        match operand {
            Operand::Sparse { feature, .. } => self.features.sparse[feature],
            Operand::Dense { feature } => self.features.dense[feature],
            Operand::Node(node) => self.has_node(node),
        }
    }
}
