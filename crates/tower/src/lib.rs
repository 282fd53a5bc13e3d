//! The dense network: from embedding rows to logits, and back to gradients.
//!
//! [`compile`] alone infers shapes. It turns a model's layers into a [`Graph`] of a few ops, which
//! a [`Tower`] runs. Layers only compose ops, so a new layer needs no gradient code.
//!
//! A batch is cut into chunks that depend on its rows only, and every sum over chunks goes in
//! their order, so the number of threads cannot change a bit of the result.

mod builder;
mod chunk;
mod compile;
mod cost;
mod frame;
mod graph;
mod labels;
mod layers;
mod loss;
mod ops;
mod reduce;
mod retrieval;
mod rounding;
mod sharing;
#[cfg(test)]
mod tests;
mod tower;
mod weights;

pub use compile::compile;
pub use cost::Cost;
pub use graph::{Graph, LayerShape, Parameter};
pub use labels::Label;
pub use loss::{log_sum_exp, logistic_loss, sigmoid, to_scores};
pub use tower::{Error, Gradients, Inputs, Tower};
pub use weights::Weights;
