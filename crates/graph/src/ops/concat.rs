//! Concatenation, which is also the one way for features to enter the graph.

use std::ops::Range;

use serde::Serialize;
use xdl_spec::Pooling;

use crate::ids::NodeId;

/// Its parts side by side. They are all vectors, or all sequences of the same lengths.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Concat {
    pub parts: Vec<ConcatPart>,
    /// For sequences of embeddings: position `p` of the batch's `n` takes the ids of position
    /// `(p + n / 2) % n`. That draws negative samples from other rows.
    pub is_rolled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ConcatPart {
    pub operand: Operand,
    /// Where it goes in the output.
    pub columns: Range<usize>,
}

/// What fills some columns of a concatenation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operand {
    /// The embeddings of a sparse feature's ids, each times its weight. Without `pooling` they are
    /// a sequence.
    Sparse {
        feature: usize,
        table: usize,
        pooling: Option<Pooling>,
    },
    Dense {
        feature: usize,
    },
    Node(NodeId),
}

impl Concat {
    pub fn reads_tables(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.operand, Operand::Sparse { .. }))
    }
}
