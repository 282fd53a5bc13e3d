//! How an epoch reads sorted data so that each window still gets rows from all over it.
//!
//! A resumed run must see the same batches, so the constants here are part of the stored format.

use serde::{Deserialize, Serialize};

/// The decoded size of a window: the rows that are shuffled together in memory.
pub(crate) const SHUFFLED_WINDOW_BYTES: u64 = 64 << 20;
pub(super) const MOST_LANES: u64 = 32;
/// Each pass decodes all of the data, and what sorting costs a model falls as their number rises.
pub(super) const MOST_PASSES: u64 = 16;
pub(super) const MOST_STRETCH_ROWS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mixing {
    /// How many places of the data are read side by side.
    pub lanes: u64,
    /// How often an epoch goes through the data, taking one stretch in so many each time.
    pub passes: u64,
    /// A stretch is one row, unless rows come in requests, which it should seldom cut.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub stretch_rows: u64,
}

fn one() -> u64 {
    1
}

fn is_one(rows: &u64) -> bool {
    *rows == 1
}

/// Data that fits one window needs no mixing.
impl Default for Mixing {
    fn default() -> Mixing {
        Mixing { lanes: 1, passes: 1, stretch_rows: 1 }
    }
}

impl Mixing {
    pub fn is_consistent(&self) -> bool {
        (1..=MOST_LANES).contains(&self.lanes)
            && (1..=MOST_PASSES).contains(&self.passes)
            && (1..=MOST_STRETCH_ROWS).contains(&self.stretch_rows)
    }
}
