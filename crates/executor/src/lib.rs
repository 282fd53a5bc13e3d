//! Runs a graph on the CPU: from embedding rows to logits, and back to gradients.
//!
//! ```text
//! executor    packs the weights, and runs a plan
//! plan        the graph as rewritten for what repeats in the batch, and its lists of instructions
//! id_blocks   a first layer's products for each distinct id, for the fields that `field_ids` picks
//! workspace   cuts the batch into chunks, and gives each a frame of buffers and a thread
//! interpreter takes one chunk through the instructions: ops/ forward, the loss, ops/ backward
//! reduce      sums all chunks into one gradient for each weight and each distinct id
//! ```
//!
//! The chunks depend on the batch's rows only, and every sum over chunks goes in their order, so
//! the number of threads cannot change a bit of the result.

mod bf16;
mod chunk;
mod context;
mod embedding;
mod error;
mod executor;
mod field_ids;
mod folded;
mod frame;
mod id_blocks;
mod in_batch_softmax;
mod inputs;
mod interpreter;
mod loss;
mod math;
mod merged;
mod moments;
mod next_item;
mod ops;
mod plan;
mod program;
mod reduce;
mod scores;
mod size;
#[cfg(test)]
mod tests;
mod weights;
mod workspace;

pub use bf16::may_round;
pub use error::Error;
pub use executor::{Executor, are_losses_sound};
pub use inputs::{Gradients, Inputs};
pub use math::{matrix, matrix_mut};
pub use next_item::{NextItemTarget, next_item_targets};
pub use scores::{log_sum_exp, logistic_loss, sigmoid, to_scores};
pub use size::check_size;
