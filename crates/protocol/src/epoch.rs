//! How batches are numbered.
//!
//! Messages and checkpoints name a batch by one number, which rises through the epochs. This file
//! alone knows how that number is made up:
//!
//! ```text
//! number = epoch * batch_numbers + stream * STREAM_BATCHES + index
//! ```

use std::ops::Range;

use crate::Batches;

/// The most batches that one stream may have in an epoch.
const STREAM_BATCHES: u64 = 1 << 30;
/// The most batches that one round may have.
const ROUND_BATCHES: u64 = 1 << 32;

/// What the coordinator must know of a source of rows in order to hand out its batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochShape {
    /// Every epoch has the same number of batches, and any worker can read any of them.
    Fixed { batches: u64 },
    /// Each epoch is a round of new rows, which is planned when the last round is done.
    Rounds,
    /// Each worker's rank has a stream, which is read in order and whose end is known only when it comes.
    Streams { ranks: u64 },
}

/// A batch's place in its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub epoch: u64,
    /// The rank whose stream holds the batch, or 0 where there are no streams.
    pub stream: u64,
    /// The batch's index in its epoch or stream.
    pub index: u64,
}

/// The numbers, within an epoch, of the stream of `rank`.
pub fn stream_of_rank(rank: u64) -> Range<u64> {
    rank * STREAM_BATCHES..(rank + 1) * STREAM_BATCHES
}

/// The same for the stream that holds the epoch's `batch`.
pub fn stream_of_batch(batch: u64) -> Range<u64> {
    stream_of_rank(batch / STREAM_BATCHES)
}

/// How many streams an epoch of so many numbers has.
pub fn streams_among(batch_numbers: u64) -> u64 {
    batch_numbers / STREAM_BATCHES
}

impl EpochShape {
    /// How many numbers each epoch takes up. Only a fixed epoch has a batch for each of them.
    pub fn batch_numbers(self) -> u64 {
        match self {
            EpochShape::Fixed { batches } => batches,
            EpochShape::Rounds => ROUND_BATCHES,
            EpochShape::Streams { ranks } => ranks * STREAM_BATCHES,
        }
    }

    /// The batches that remain when an epoch begins. A round has none until it has been planned.
    pub fn new_epoch(self) -> Batches {
        match self {
            EpochShape::Rounds => Batches::default(),
            _ => Batches::below(self.batch_numbers()),
        }
    }

    pub fn has_streams(self) -> bool {
        matches!(self, EpochShape::Streams { .. })
    }

    pub fn position(self, number: u64) -> Position {
        let epoch = number / self.batch_numbers();
        let within = number % self.batch_numbers();
        if self.has_streams() {
            Position { epoch, stream: within / STREAM_BATCHES, index: within % STREAM_BATCHES }
        } else {
            Position { epoch, stream: 0, index: within }
        }
    }
}
