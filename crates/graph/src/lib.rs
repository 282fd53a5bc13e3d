//! A model's dense tower, the network from embedding rows to logits, as a plain value.
//!
//! ```text
//! model file -> layers/ -> nodes and parameters -> passes/ -> Graph
//! ```
//!
//! [`compile`] alone infers shapes. Each layer adds a few [`ops`] and needs no gradient code. The
//! resulting [`Graph`] says what is computed and not how: this crate has no kernel, thread or
//! buffer. Whatever only stores or updates the dense weights needs no more than their [`Layout`].

mod blocks;
mod builder;
mod compile;
mod cost;
mod graph;
mod ids;
mod layers;
mod layout;
mod next_item;
pub mod ops;
pub mod passes;
mod tasks;
#[cfg(test)]
mod tests;
mod wiring;

pub use builder::Tracer;
pub use compile::{compile, trace_modules};
pub use cost::{Cost, RequestCost};
pub use graph::{
    AuxiliaryLoss, Graph, LayerSummary, LossFunction, NextItemSoftmax, Node, ServerSide,
    TableInput, TaskLoss,
};
pub use ids::{NodeId, ParameterId};
pub use layout::{Initializer, Layout, Parameter, ParameterKind};
pub use ops::Op;
