//! The model file: its syntax, defaults and limits, and the line that each key came from.
//!
//! A [`Model`] has been checked in all that needs neither shapes nor data: every name refers to
//! something, every number is in range, and every key was understood.
//!
//! Each key is declared once, in a `keys!` block beside the function that reads it. The parser can
//! read a key only through its declaration, and [`json_schema`] prints the same declarations.
//! `keys.rs` explains them, and `parse.rs` reads the file from the top.

mod backend;
mod changes;
mod checkpoint;
mod columns;
mod data;
mod defaults;
mod dense;
mod elapsed;
mod error;
mod gate;
mod inferred;
mod kafka;
mod keys;
mod kinds;
mod labels;
mod layer_keys;
mod layers;
pub mod limits;
mod lists;
mod lookups;
mod metrics;
mod mode;
mod mode_names;
mod model;
mod model_file;
mod modules;
mod names;
mod near_miss;
mod negatives;
mod optimizer;
mod overrides;
mod parse;
mod prune;
mod recommending;
mod resolve;
mod retrieval;
mod schema;
mod section;
mod sparse;
mod spellings;
mod tables;
mod tasks;
#[cfg(test)]
mod tests;
mod times;
mod towers;
mod train;
mod vectors;

pub use backend::{Backend, Device, TorchSettings};
pub use changes::Change;
pub use checkpoint::Checkpoint;
pub use data::{Command, Data};
pub use dense::{Dense, Transform};
pub use elapsed::Elapsed;
pub use error::{Error, nearest};
pub use gate::Gate;
pub use kafka::{Kafka, MessageFormat, Offsets, TopicStart};
pub use labels::{Classes, Comparison, LabelSet};
pub use layers::{
    Activation, Attention, CausalBlocks, Conv2d, Experts, Input, Layer, LayerKind, Mlp, Module,
    Pooling, Transformer,
};
pub use lists::{Lists, padding_to_toml};
pub use lookups::{
    CONTINUES_COLUMN, COUNT_PREFIX, HISTORY_PREFIX, LAST_TIME_PREFIX, LATEST_FOLDER, Lookup,
    POPULARITY_PREFIX, SEEN_FILE, SEEN_PREFIX, SEQUENCES_DESCRIPTION, SEQUENCES_FOLDER,
};
pub use metrics::Metric;
pub use mode::{Mode, Replicas};
pub use model::Model;
pub use modules::{ModuleTensor, ModuleTrace, Probe};
pub use near_miss::near_miss;
pub use negatives::{Correction, NegativesKept};
pub use optimizer::{Decay, Optimizer, Optimizers, Rule, Schedule};
pub use recommending::Recommending;
pub use retrieval::{Candidate, ItemFiles, Negatives, Positions, Seen, SeenTiming};
pub use schema::json_schema;
pub use sparse::{IdColumn, Sparse};
pub use spellings::Spellings;
pub use tables::{Bounds, Init, Table};
pub use tasks::{Loss, Task};
pub use times::{TimeScale, TimeScales};
pub use towers::ServerTower;
pub use train::{EarlyStopping, Float, Train};
pub use vectors::Vectors;
