//! Batched reads and updates.

use std::fmt;
use std::ops::Range;
use std::slice;

use xdl_batch::id::{self, PARTITIONS};
use xdl_batch::{Precision, Random};
use xdl_kernels::{Isa, prefetch};
use xdl_optim::{State, Update};
use xdl_spec::Init;

use crate::index::Index;
use crate::slab::Slab;

/// Ids whose buckets, and then whose rows, are fetched together: enough to hide the memory's
/// latency, and few enough to stay in the first-level cache.
const GROUP: usize = 64;
const LINE_FLOATS: usize = 16;

/// What an id with no row reads as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    Initial,
    Zeros,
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
    /// Every slot is in one index only, so whoever holds an index mutably owns its rows.
    indexes: Box<[Index]>,
    rows: Rows,
}

struct Rows {
    slab: Slab,
    dim: usize,
    precision: Precision,
    init: Init,
    random: Random,
    initial_state: Vec<f32>,
}

/// The right to change the rows of some partitions, while other threads change the others.
pub struct Share<'a> {
    first: usize,
    indexes: &'a mut [Index],
    rows: &'a Rows,
}

impl Rows {
    fn floats(&self) -> usize {
        self.precision.words(self.dim) + self.initial_state.len()
    }

    #[inline(always)]
    fn initial_weights(&self, id: u64, weights: &mut [f32]) {
        let mut random = self.random.fork(id);
        match self.init {
            Init::TruncatedNormal { stddev } => {
                weights.fill_with(|| random.truncated_normal(stddev))
            }
            Init::Uniform { limit } => weights.fill_with(|| random.uniform(limit)),
            Init::Zeros => weights.fill(0.0),
        }
    }

    /// Looks up a group of ids in the partitions from `first` on, and asks for the first `floats`
    /// of each row that exists.
    #[inline(always)]
    fn find(
        &self,
        first: usize,
        indexes: &[Index],
        ids: &[u64],
        floats: usize,
    ) -> [Option<u32>; GROUP] {
        let index = |hash| &indexes[id::partition_of_hash(hash).wrapping_sub(first)];
        let (mut hashes, mut slots) = ([0; GROUP], [None; GROUP]);
        for (hash, &id) in hashes.iter_mut().zip(ids) {
            *hash = id::hash(id);
            index(*hash).prefetch(*hash);
        }
        for ((slot, &hash), &id) in slots.iter_mut().zip(&hashes).zip(ids) {
            *slot = index(hash).get(id, hash);
            if let Some(slot) = *slot {
                let row = self.slab.row(slot);
                for at in (0..floats.min(8 * LINE_FLOATS)).step_by(LINE_FLOATS) {
                    prefetch(row.wrapping_add(at));
                }
            }
        }
        slots
    }
}

impl Table {
    pub fn new(spec: &xdl_spec::Table, seed: u64, states: &[State]) -> Table {
        Table::with(spec, seed, states, Precision::F32)
    }

    /// A table that is restored and read, and never updated.
    pub fn for_scoring(spec: &xdl_spec::Table, precision: Precision) -> Table {
        Table::with(spec, 0, &[], precision)
    }

    /// What a row of such a table takes, with its share of the index.
    pub fn scoring_row_bytes(spec: &xdl_spec::Table, precision: Precision) -> usize {
        precision.words(spec.dim) * size_of::<f32>() + Index::SIZED_BYTES_A_ROW
    }

    fn with(spec: &xdl_spec::Table, seed: u64, states: &[State], precision: Precision) -> Table {
        let initial_state: Vec<f32> =
            states.iter().flat_map(|state| vec![state.initial; state.width(spec.dim)]).collect();
        let rows = Rows {
            slab: Slab::new(precision.words(spec.dim) + initial_state.len()),
            precision,
            dim: spec.dim,
            init: spec.init,
            random: Random::new(seed, &format!("table {}", spec.name)),
            initial_state,
        };
        Table { indexes: (0..PARTITIONS).map(|_| Index::default()).collect(), rows }
    }

    pub fn dim(&self) -> usize {
        self.rows.dim
    }

    /// The length of a row with its optimiser state.
    pub fn row_floats(&self) -> usize {
        self.rows.floats()
    }

    pub fn rows_in(&self, partitions: Range<usize>) -> usize {
        self.indexes[partitions].iter().map(Index::len).sum()
    }

    /// The memory of the rows and of their index.
    pub fn bytes(&self) -> usize {
        self.rows_in(0..PARTITIONS) * self.row_floats() * size_of::<f32>()
            + self.indexes.iter().map(Index::bytes).sum::<usize>()
    }

    /// Copies each id's weights into `out`, which is `[ids, dim]`.
    pub fn read(&self, isa: Isa, ids: &[u64], absent: Absent, out: &mut [f32]) {
        let Rows { dim, precision, .. } = self.rows;
        let words = precision.words(dim);
        assert_eq!(out.len(), ids.len() * dim);
        isa.vectorize(
            #[inline(always)]
            || {
                for (ids, out) in ids.chunks(GROUP).zip(out.chunks_mut(GROUP * dim)) {
                    let slots = self.rows.find(0, &self.indexes, ids, words);
                    for ((slot, &id), out) in
                        slots.into_iter().zip(ids).zip(out.chunks_exact_mut(dim))
                    {
                        match (slot, absent) {
                            (Some(slot), _) => {
                                // SAFETY: the slot is from an index, and `&self` excludes writers.
                                let row = unsafe {
                                    slice::from_raw_parts(self.rows.slab.row(slot), words)
                                };
                                precision.unpack(row, out)
                            }
                            (None, Absent::Initial) => self.rows.initial_weights(id, out),
                            (None, Absent::Zeros) => out.fill(0.0),
                        }
                    }
                }
            },
        )
    }

    pub fn contains(&self, id: u64) -> bool {
        let hash = id::hash(id);
        self.indexes[id::partition_of_hash(hash)].get(id, hash).is_some()
    }

    /// Calls `visit` with each id of a partition, in rising order, and its whole row.
    pub fn scan(&self, partition: usize, mut visit: impl FnMut(u64, &[f32])) {
        let mut entries: Vec<_> = self.indexes[partition].entries().collect();
        entries.sort_unstable_by_key(|&(id, _)| id as i64);
        for (at, &(id, slot)) in entries.iter().enumerate() {
            if let Some(&(_, ahead)) = entries.get(at + 8) {
                prefetch(self.rows.slab.row(ahead));
                prefetch(self.rows.slab.row(ahead).wrapping_add(self.row_floats() - 1));
            }
            // SAFETY: the slot is from an index, and `&self` excludes writers.
            visit(id, unsafe {
                slice::from_raw_parts(self.rows.slab.row(slot), self.row_floats())
            });
        }
    }

    pub fn share(&mut self, partitions: Range<usize>) -> Share<'_> {
        Share { first: partitions.start, indexes: &mut self.indexes[partitions], rows: &self.rows }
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

impl<'a> Share<'a> {
    /// Gives away those of its partitions that lie before `end`.
    pub fn split_off(&mut self, end: usize) -> Share<'a> {
        let count = end.saturating_sub(self.first).min(self.indexes.len());
        let indexes = self.indexes.split_off_mut(..count).expect("no more than there are");
        self.first += count;
        Share { first: self.first - count, indexes, rows: self.rows }
    }

    pub fn precision(&self) -> Precision {
        self.rows.precision
    }

    pub fn partitions(&self) -> Range<usize> {
        self.first..self.first + self.indexes.len()
    }

    /// Applies `gradients`, which is `[ids, dim]`. An id with no row first gets its initial one.
    pub fn update(
        &mut self,
        isa: Isa,
        ids: &[u64],
        gradients: &[f32],
        update: &Update,
    ) -> Result<(), Full> {
        let rows = self.rows;
        assert_eq!((gradients.len(), rows.precision), (ids.len() * rows.dim, Precision::F32));
        isa.vectorize(
            #[inline(always)]
            || {
                self.each_row(
                    ids,
                    #[inline(always)]
                    |at, row, is_new| {
                        if is_new {
                            let (weights, state) = row.split_at_mut(rows.dim);
                            rows.initial_weights(ids[at], weights);
                            state.copy_from_slice(&rows.initial_state);
                        }
                        update.apply(row, &gradients[at * rows.dim..][..rows.dim]);
                    },
                )
            },
        )
    }

    /// Sizes the indexes that are still empty for about `rows` each, so that they need not grow.
    pub fn expect(&mut self, rows: usize) {
        let empty = self.indexes.iter_mut().filter(|index| index.len() == 0);
        empty.for_each(|index| *index = Index::with_capacity(rows));
    }

    /// Sets whole rows: `fill` gets each id's position, its packed row, and whether that is new.
    pub fn restore(
        &mut self,
        ids: &[u64],
        fill: impl FnMut(usize, &mut [f32], bool),
    ) -> Result<(), Full> {
        self.each_row(ids, fill)
    }

    /// Visits the row of each id, all of which must be in this share, making those that are new.
    #[inline(always)]
    fn each_row(
        &mut self,
        ids: &[u64],
        mut visit: impl FnMut(usize, &mut [f32], bool),
    ) -> Result<(), Full> {
        let floats = self.rows.floats();
        for (group, ids) in ids.chunks(GROUP).enumerate() {
            let slots = self.rows.find(self.first, self.indexes, ids, floats);
            let mut next = match slots[..ids.len()].iter().filter(|slot| slot.is_none()).count() {
                0 => 0,
                new => self.rows.slab.reserve(new)?,
            };
            for (at, (found, &id)) in slots.into_iter().zip(ids).enumerate() {
                let (slot, is_new) = match found {
                    Some(slot) => (slot, false),
                    None => {
                        let hash = id::hash(id);
                        let index = &mut self.indexes[id::partition_of_hash(hash) - self.first];
                        // Looked up again, so that an id given twice cannot get two rows.
                        index.get(id, hash).map(|slot| (slot, false)).unwrap_or_else(|| {
                            index.insert(id, hash, next);
                            next += 1;
                            (next - 1, true)
                        })
                    }
                };
                // SAFETY: the slot was reserved, and only this share's indexes hold it.
                let row = unsafe { slice::from_raw_parts_mut(self.rows.slab.row(slot), floats) };
                visit(group * GROUP + at, row, is_new);
            }
        }
        Ok(())
    }
}
