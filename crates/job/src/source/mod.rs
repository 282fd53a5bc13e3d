//! Where a run's rows come from.
//!
//! `traits.rs` has the seam. Each source is one file or folder beside it, and [`source_of`] chooses
//! among them. The coordinator and the workers see only a source's `EpochShape`, and whether it is online.

mod choice;
mod command;
mod encoder;
mod feeds;
mod files;
mod followed;
mod followed_tables;
mod kafka;
mod limit;
mod relearning;
mod round_files;
mod sample;
mod traits;

pub(crate) use choice::source_of;
pub(crate) use relearning::Undone;
pub(crate) use sample::SourceSample;
pub(crate) use traits::TrainingData;
pub use traits::{BatchReader, BatchRequest, NextRound, Planner, PlannerStart, Source};
