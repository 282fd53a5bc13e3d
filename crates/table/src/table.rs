//! A table, and its batched reads.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use xdl_batch::id::{self, PARTITIONS};
use xdl_batch::{Precision, Random};
use xdl_kernels::{Isa, prefetch};
use xdl_optim::{State, states};
use xdl_spec::{Bounds, Init, Optimizer};

use crate::Share;
use crate::index::{Index, Note};
use crate::partition::Partition;
use crate::slab::Slab;

/// Ids whose buckets, and then whose rows, are fetched together: enough to hide the memory's
/// latency, and few enough to stay in the first-level cache.
pub(crate) const GROUP: usize = 64;
const LINE_FLOATS: usize = 16;

/// What an id with no row reads as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    /// Its initial value, if its next update would give it a row in any case, and otherwise zeros.
    Initial,
    Zeros,
    /// Zeros, but for a NaN in front, which no row holds. It tells the reader that the id is unseen.
    Marked,
}

impl Absent {
    /// Where there is no initial value.
    #[inline(always)]
    pub fn fill(self, row: &mut [f32]) {
        row.fill(0.0);
        if self == Absent::Marked {
            row[0] = f32::NAN;
        }
    }
}

/// The system has no memory for more rows, or the table has 2^32 of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

impl fmt::Display for Full {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("no memory for more rows")
    }
}

impl std::error::Error for Full {}

pub struct Table {
    pub(crate) partitions: Box<[Partition]>,
    pub(crate) rows: Rows,
    /// The steps that have been taken, by which ids expire.
    pub step: u64,
}

/// What all partitions have in common.
pub(crate) struct Rows {
    pub slab: Slab,
    pub dim: usize,
    pub precision: Precision,
    init: Init,
    pub random: Random,
    states: Vec<State>,
    pub initial_state: Vec<f32>,
    pub bounds: Bounds,
    /// The penalty on the whole table, at each step.
    pub l2: f32,
    pub note_words: usize,
    /// `None` for one that is frozen.
    optimizer: Option<Optimizer>,
    pub saves_increments: bool,
    pub set_aside_bytes: AtomicUsize,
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
}

/// Hashes a group of ids, and asks for their buckets in the partitions from `first` on.
#[inline(always)]
pub(crate) fn hashes(first: usize, partitions: &[Partition], ids: &[u64]) -> [u64; GROUP] {
    let mut hashes = [0; GROUP];
    for (hash, &id) in hashes.iter_mut().zip(ids) {
        *hash = id::hash(id);
        partitions[id::partition_of_hash(*hash).wrapping_sub(first)].index.prefetch(*hash);
    }
    hashes
}

impl Table {
    /// Only one that `saves_increments` remembers which ids it has removed.
    pub fn new(spec: &xdl_spec::Table, seed: u64, saves_increments: bool) -> Table {
        let states = spec.optimizer.map_or(Vec::new(), |optimizer| states(&optimizer.rule));
        let precision = if spec.is_half { Precision::F16 } else { Precision::F32 };
        let mut table = Table::with(spec, seed, states, precision, spec.bounds, spec.l2);
        table.rows.saves_increments = saves_increments;
        table
    }

    /// A table of weights only, which is never updated.
    pub fn for_scoring(spec: &xdl_spec::Table, precision: Precision) -> Table {
        Table::with(spec, 0, Vec::new(), precision, Bounds::default(), 0.0)
    }

    /// What a row of such a table takes, with its share of the index.
    pub fn scoring_row_bytes(spec: &xdl_spec::Table, precision: Precision) -> usize {
        precision.words(spec.dim) * size_of::<f32>() + Index::SIZED_BYTES_A_ROW
    }

    fn with(
        spec: &xdl_spec::Table,
        seed: u64,
        states: Vec<State>,
        precision: Precision,
        bounds: Bounds,
        l2: f32,
    ) -> Table {
        let initial_state: Vec<f32> =
            states.iter().flat_map(|state| vec![state.initial; state.width(spec.dim)]).collect();
        let notes_steps = bounds.expire_after_steps.is_some() || l2 > 0.0;
        let note_words = if bounds.count() { 2 } else { notes_steps.into() };
        let rows = Rows {
            slab: Slab::new(precision.words(spec.dim) + initial_state.len()),
            dim: spec.dim,
            init: spec.init,
            random: Random::new(seed, &format!("table {}", spec.name)),
            optimizer: spec.optimizer,
            saves_increments: false,
            set_aside_bytes: AtomicUsize::new(0),
            precision,
            states,
            initial_state,
            bounds,
            l2,
            note_words,
        };
        let partition = |_| Partition { index: Index::new(note_words), ..Partition::default() };
        Table { partitions: (0..PARTITIONS).map(partition).collect(), rows, step: 0 }
    }

    pub fn dim(&self) -> usize {
        self.rows.dim
    }

    pub fn precision(&self) -> Precision {
        self.rows.precision
    }

    /// What follows a row's weights.
    pub fn states(&self) -> &[State] {
        &self.rows.states
    }

    /// The one whose state it holds.
    pub fn optimizer(&self) -> Option<Optimizer> {
        self.rows.optimizer.filter(|_| !self.rows.states.is_empty())
    }

    /// What follows the state in a record: nothing, the last step that saw the id, or that and its count.
    pub fn note_words(&self) -> usize {
        self.rows.note_words
    }

    pub fn record_words(&self) -> usize {
        self.rows.words() + self.rows.note_words
    }

    /// That of an id which has been seen once, just now, with zeros for its weights.
    pub fn blank_record(&self) -> Vec<f32> {
        let weights = vec![0.0; self.rows.precision.words(self.rows.dim)];
        let note = [Note::seen_at(self.step), 1].map(f32::from_bits);
        [&weights[..], &self.rows.initial_state[..], &note[..self.rows.note_words]].concat()
    }

    /// With those that have expired and are still to be swept.
    pub fn rows_in(&self, partitions: Range<usize>) -> usize {
        self.partitions[partitions].iter().map(|partition| partition.rows).sum()
    }

    /// The memory of the rows, in use or free, and of their index.
    pub fn bytes(&self) -> usize {
        let bytes = |partition: &Partition| {
            (partition.rows + partition.free.len()) * self.rows.words() * size_of::<f32>()
                + partition.index.bytes()
        };
        self.partitions.iter().map(bytes).sum()
    }

    /// What one more row takes at most, with its share of the index.
    pub fn most_row_bytes(&self) -> usize {
        self.rows.words() * size_of::<f32>() + 21 + 7 * self.rows.note_words
    }

    /// Copies each id's weights into `out`, which is `[ids, dim]`.
    pub fn read(&self, isa: Isa, ids: &[u64], absent: Absent, out: &mut [f32]) {
        let rows = &self.rows;
        let is_initial = absent == Absent::Initial
            && rows.optimizer.is_some()
            && rows.bounds.admit_after.is_none();
        self.look_up(
            isa,
            ids,
            out,
            #[inline(always)]
            |at, _, out| {
                if is_initial { rows.initial_weights(ids[at], out) } else { absent.fill(out) }
            },
        )
    }

    /// Copies the weights of the ids that have a row. For each other, `lacking` gets its position,
    /// whether it has an entry, and its part of `out`.
    #[inline(always)]
    pub fn look_up(
        &self,
        isa: Isa,
        ids: &[u64],
        out: &mut [f32],
        mut lacking: impl FnMut(usize, bool, &mut [f32]),
    ) {
        let Rows { dim, precision, .. } = self.rows;
        let words = precision.words(dim);
        assert_eq!(out.len(), ids.len() * dim);
        isa.vectorize(
            #[inline(always)]
            || {
                for (group, (ids, out)) in
                    ids.chunks(GROUP).zip(out.chunks_mut(GROUP * dim)).enumerate()
                {
                    let (hashes, mut slots) =
                        (hashes(0, &self.partitions, ids), [Err(false); GROUP]);
                    for ((slot, &hash), &id) in slots.iter_mut().zip(&hashes).zip(ids) {
                        let index = &self.partitions[id::partition_of_hash(hash)].index;
                        let Some(place) = index.find(id, hash) else { continue };
                        if self.rows.note_words == 0
                            || !self.rows.has_expired(index.note(place), self.step)
                        {
                            *slot = index.slot(place).ok_or(true);
                        }
                        if let Ok(slot) = *slot {
                            self.rows.prefetch(slot, words);
                        }
                    }
                    for (at, (slot, out)) in
                        slots.into_iter().zip(out.chunks_exact_mut(dim)).enumerate()
                    {
                        match slot {
                            Ok(slot) => {
                                // SAFETY: the slot is from an index, and `&self` excludes writers.
                                let row = unsafe { self.rows.row(slot) };
                                precision.unpack(&row[..words], out)
                            }
                            Err(has_entry) => lacking(group * GROUP + at, has_entry, out),
                        }
                    }
                }
            },
        )
    }

    /// Whether the id has an entry.
    pub fn contains(&self, id: u64) -> bool {
        let hash = id::hash(id);
        self.partitions[id::partition_of_hash(hash)].index.find(id, hash).is_some()
    }

    pub fn share(&mut self, partitions: Range<usize>) -> Share<'_> {
        let (first, partitions) = (partitions.start, &mut self.partitions[partitions]);
        Share { first, partitions, rows: &self.rows, step: self.step, is_stored: false }
    }

    /// Cuts `partitions` into about `count` shares.
    pub fn shares(
        &mut self,
        partitions: Range<usize>,
        count: usize,
    ) -> impl Iterator<Item = Share<'_>> {
        let each = partitions.len().div_ceil(count.max(1));
        let mut rest = self.share(partitions.clone());
        partitions.step_by(each).map(move |first| rest.split_off(first + each))
    }
}
