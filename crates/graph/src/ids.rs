//! How ops refer to their inputs and their weights.

/// A position in `Graph::nodes`. It also stands for the value that the node computes.
pub type NodeId = usize;

/// A position in `Layout::parameters`.
pub type ParameterId = usize;
