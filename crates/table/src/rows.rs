//! What all partitions of a table have in common: the rows' memory, their layout and their bounds.

use std::sync::atomic::AtomicUsize;

use xdl_batch::Precision;
use xdl_batch::id::PARTITIONS;
use xdl_kernels::prefetch;
use xdl_optim::State;
use xdl_spec::{Bounds, Optimizer};

use crate::bookmark::Edition;
use crate::index::RowMetadata;
use crate::initializer::Initializer;
use crate::slab::Slab;

const LINE_FLOATS: usize = 16;
/// The processor fetches the rest of a longer row by itself.
const FETCHED_LINES: usize = 8;

/// Asks for the cache lines of rows that will soon be used.
#[derive(Clone, Copy)]
pub(crate) struct Fetch {
    last_word: usize,
}

impl Fetch {
    #[inline(always)]
    pub fn row(self, row: *const f32) {
        prefetch(row);
        let mut word = LINE_FLOATS;
        while word < self.last_word {
            prefetch(row.wrapping_add(word));
            word += LINE_FLOATS;
        }
        prefetch(row.wrapping_add(self.last_word));
    }
}

pub(crate) struct Rows {
    pub slab: Slab,
    pub dim: usize,
    pub precision: Precision,
    pub initializer: Initializer,
    pub states: Vec<State>,
    pub initial_state: Vec<f32>,
    pub bounds: Bounds,
    /// The penalty on the whole table, at each step.
    pub l2: f32,
    pub metadata_words: usize,
    /// `None` for one that is frozen.
    pub optimizer: Option<Optimizer>,
    pub saves_increments: bool,
    /// It is renewed by each snapshot, and whenever rows without metadata may be freed.
    pub edition: Edition,
    pub copy_on_write_bytes: AtomicUsize,
}

impl Rows {
    /// A row's weights and their optimiser state.
    #[inline(always)]
    pub fn words(&self) -> usize {
        self.precision.words(self.dim) + self.initial_state.len()
    }

    /// # Safety
    /// The slot must be of a partition that is borrowed for as long as the row is.
    #[inline(always)]
    pub unsafe fn row(&self, slot: u32) -> &[f32] {
        // SAFETY: the slot was reserved, and the borrow excludes writers.
        unsafe { std::slice::from_raw_parts(self.slab.row(slot), self.words()) }
    }

    /// How to ask for the first `words` of rows.
    #[inline(always)]
    pub fn fetch(&self, words: usize) -> Fetch {
        Fetch { last_word: words.min(FETCHED_LINES * LINE_FLOATS) - 1 }
    }

    /// A partition's share of `max_rows`.
    pub fn quota(&self, partition: usize) -> usize {
        self.bounds
            .max_rows
            .map_or(usize::MAX, |most| (most as usize + PARTITIONS - 1 - partition) / PARTITIONS)
    }

    /// Whether an entry has expired once `step` steps have been taken.
    #[inline(always)]
    pub fn has_expired(&self, metadata: RowMetadata, step: u64) -> bool {
        let steps = self.bounds.expire_after_steps.filter(|_| !metadata.is_lasting());
        steps.is_some_and(|steps| (step as u32).wrapping_sub(metadata.seen) >= steps)
    }
}
