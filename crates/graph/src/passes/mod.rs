//! Passes over a graph, one to a file.
//!
//! A rewrite changes the graph, and `compile` runs all that `REWRITES` lists. Two more depend on what
//! repeats in a batch, so an executor runs them: [`split_linears`], and then [`share_requests`].
//!
//! An analysis changes nothing, and runs when someone asks its question:
//!
//! | Analysis | Question |
//! |---|---|
//! | [`needed_nodes`] | Which nodes must be computed for the outputs, or for the losses? |
//! | [`SharedNodes`] | Which nodes are the same for all candidates of a ranking request? |
//! | [`splittable_fields`] | Which fields could be multiplied once for each distinct id? |
//! | [`unordered_sequences`] | In which sequences could equal positions be merged? |
//! | [`name_axes`] | Which feature or layer does each row and column of a parameter belong to? |

mod fuse_activations;
mod mark_gradients;
mod mark_large_matrices;
mod name_axes;
mod needed_nodes;
mod rewriter;
mod share_requests;
mod shared_nodes;
mod split_linears;
mod unordered_sequences;

pub use self::name_axes::{AxisPart, AxisParts, name_axes};
pub use self::needed_nodes::needed_nodes;
pub use self::share_requests::share_requests;
pub use self::shared_nodes::SharedNodes;
pub use self::split_linears::{SplittableField, split_linears, splittable_fields};
pub use self::unordered_sequences::unordered_sequences;
use crate::graph::Graph;

/// In the order in which they run. One that adds or removes nodes goes before those that mark them.
const REWRITES: &[fn(&mut Graph)] =
    &[fuse_activations::run, mark_gradients::run, mark_large_matrices::run];

pub(crate) fn rewrite(graph: &mut Graph) {
    for pass in REWRITES {
        pass(graph);
    }
}
