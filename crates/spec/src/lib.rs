//! The model file: its syntax, defaults and limits, and the line that each key came from.
//!
//! A [`Model`] has been checked in all that needs neither shapes nor data: every name refers to
//! something, every number is in range, and every key was understood.

mod changes;
mod data;
mod defaults;
mod error;
mod features;
mod labels;
mod layers;
pub mod limits;
mod lists;
mod model;
mod names;
mod near_miss;
mod optimizer;
mod prune;
mod run;
mod section;
mod source;
mod spellings;
mod tables;
mod tasks;
#[cfg(test)]
mod tests;
mod towers;

pub use changes::Change;
pub use data::{Command, Correction, Data, NegativesKept};
pub use error::{Error, nearest};
pub use features::{Dense, IdColumn, Sparse, Transform};
pub use labels::{Classes, Comparison, LabelSet};
pub use layers::{
    Activation, Attention, Conv2d, Experts, Input, Layer, LayerKind, Mlp, Transformer,
};
pub use lists::{Lists, padding_to_toml};
pub use model::Model;
pub use near_miss::near_miss;
pub use optimizer::{Decay, Optimizer, Optimizers, Rule, Schedule};
pub use run::{Checkpoint, EarlyStopping, Float, Mode, Replicas, Train};
pub use spellings::Spellings;
pub use tables::{Bounds, Init, Table};
pub use tasks::{Candidate, Loss, Metric, Task};
pub use towers::{ServerTower, Vectors};

/// How several rows become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Sum,
    Mean,
    Sqrtn,
    Max,
}
