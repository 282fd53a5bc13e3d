//! What all partitions of a table have in common: the rows' memory, their layout and their bounds.

use std::sync::atomic::AtomicUsize;

use xdl_batch::id::PARTITIONS;
use xdl_batch::{Precision, Random};
use xdl_kernels::prefetch;
use xdl_optim::State;
use xdl_spec::{Bounds, Init, Optimizer};

use crate::index::RowMetadata;
use crate::slab::Slab;

const LINE_FLOATS: usize = 16;

pub(crate) struct Rows {
    pub slab: Slab,
    pub dim: usize,
    pub precision: Precision,
    pub init: Init,
    pub random: Random,
    pub states: Vec<State>,
    pub initial_state: Vec<f32>,
    pub bounds: Bounds,
    /// The penalty on the whole table, at each step.
    pub l2: f32,
    pub metadata_words: usize,
    /// `None` for one that is frozen.
    pub optimizer: Option<Optimizer>,
    pub saves_increments: bool,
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

    #[inline(always)]
    pub fn prefetch(&self, slot: u32, words: usize) {
        let row = self.slab.row(slot);
        for at in (0..words.min(8 * LINE_FLOATS)).step_by(LINE_FLOATS) {
            prefetch(row.wrapping_add(at));
        }
        if !self.words().is_multiple_of(LINE_FLOATS) {
            prefetch(row.wrapping_add(words - 1));
        }
    }

    #[inline(always)]
    pub fn initial_weights(&self, id: u64, weights: &mut [f32]) {
        let mut random = self.random.fork(id);
        match self.init {
            Init::TruncatedNormal { stddev } => {
                for weight in weights {
                    *weight = random.truncated_normal(stddev);
                }
            }
            Init::Uniform { limit } => {
                for weight in weights {
                    *weight = random.uniform(limit);
                }
            }
            Init::Zeros => weights.fill(0.0),
        }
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
