//! How far a run has come, and how it ends.

use std::time::Duration;

use crate::Batches;

/// How far a run has come. A checkpoint stores it.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub step: u64,
    pub epoch: u64,
    /// The batches of this epoch that the weights have not learnt from. It is empty only while a
    /// run waits for its next round.
    pub remaining: Batches,
    pub samples: u64,
    /// For each task, the rows so far that had no label.
    pub null_labels: Vec<u64>,
    /// The rows of bad messages that have been skipped so far.
    pub skipped_rows: u64,
    pub train_time: Duration,
}

/// Why a run has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    Finished,
    StoppedEarly,
    Interrupted,
    Failed(String),
}
