//! Passes over a graph, one to a file.
//!
//! A rewrite changes the graph, and `compile` runs all that `REWRITES` lists. An analysis changes
//! nothing, and runs when someone asks its question:
//!
//! | Analysis | Question |
//! |---|---|
//! | [`needed_nodes`] | Which nodes must be computed for the outputs, or for the losses? |
//! | [`SharedNodes`] | Which nodes are the same for all candidates of a ranking request? |
//! | [`name_axes`] | Which feature or layer does each row and column of a parameter belong to? |

mod fuse_activations;
mod mark_gradients;
mod mark_large_matrices;
mod name_axes;
mod needed_nodes;
mod shared_nodes;

pub use self::name_axes::{AxisPart, AxisParts, name_axes};
pub use self::needed_nodes::needed_nodes;
pub use self::shared_nodes::SharedNodes;
use crate::graph::Graph;

/// In the order in which they run. One that adds or removes nodes goes before those that mark them.
const REWRITES: &[fn(&mut Graph)] =
    &[fuse_activations::run, mark_gradients::run, mark_large_matrices::run];

pub(crate) fn rewrite(graph: &mut Graph) {
    for pass in REWRITES {
        pass(graph);
    }
}
