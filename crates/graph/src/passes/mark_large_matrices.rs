//! Finds the linear ops' weights that are large, and lays them out after the small parameters.
//!
//! An executor that cuts a batch into chunks may give each chunk a copy of a small gradient. That
//! is worth its memory while the chunk has far more numbers than the copy. The limits also decide
//! the order of the flat vector and of a gradient's sums, so other limits give other bits.

use std::sync::Arc;

use crate::graph::Graph;
use crate::layout::ParameterKind;
use crate::ops::Op;

const MOST_SMALL_FLOATS: usize = 1 << 11;
/// A sequence has many rows for each sample.
const MOST_SMALL_FLOATS_ON_A_SEQUENCE: usize = 1 << 16;

pub(super) fn run(graph: &mut Graph) {
    let mut parameters = graph.layout.parameters().to_vec();
    for node in &graph.nodes {
        let Op::Linear(linear) = &node.op else { continue };
        let most =
            if node.axis.is_some() { MOST_SMALL_FLOATS_ON_A_SEQUENCE } else { MOST_SMALL_FLOATS };
        let weight = &mut parameters[linear.weight];
        if weight.range.len() > most {
            weight.kind = ParameterKind::LargeMatrix;
        }
    }
    graph.layout = Arc::new(graph.layout.with_parameters(parameters));
}
