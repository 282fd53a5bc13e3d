//! A table: how it is made, what it holds, and how it is split among threads.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use xdl_batch::Precision;
use xdl_batch::id::{self, PARTITIONS};
use xdl_optim::{State, states};
use xdl_spec::{Bounds, Optimizer};

use crate::PartitionRange;
use crate::bookmark::Edition;
use crate::index::{Index, RowMetadata};
use crate::initializer::Initializer;
use crate::partition::Partition;
use crate::rows::Rows;
use crate::slab::Slab;

pub struct Table {
    pub(crate) partitions: Box<[Partition]>,
    pub(crate) rows: Rows,
    /// The steps that have been taken, by which ids expire.
    pub step: u64,
}

impl Table {
    /// Only one that `saves_increments` remembers which ids it has changed and removed.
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
        let keeps_steps = bounds.expire_after_steps.is_some() || l2 > 0.0;
        let metadata_words = if bounds.count() { 2 } else { keeps_steps.into() };
        let rows = Rows {
            slab: Slab::new(precision.words(spec.dim) + initial_state.len()),
            dim: spec.dim,
            initializer: Initializer::new(spec, seed),
            optimizer: spec.optimizer,
            saves_increments: false,
            edition: Edition::new(),
            copy_on_write_bytes: AtomicUsize::new(0),
            precision,
            states,
            initial_state,
            bounds,
            l2,
            metadata_words,
        };
        let partition = |_| Partition { index: Index::new(metadata_words), ..Partition::default() };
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

    /// The optimiser whose state the table holds.
    pub fn optimizer(&self) -> Option<Optimizer> {
        self.rows.optimizer.filter(|_| !self.rows.states.is_empty())
    }

    /// What follows the state in a record: nothing, the last step that saw the id, or that and its
    /// count.
    pub fn metadata_words(&self) -> usize {
        self.rows.metadata_words
    }

    pub fn record_words(&self) -> usize {
        self.rows.words() + self.rows.metadata_words
    }

    /// The record of an id which has been seen once, just now, with zeros for its weights.
    pub fn blank_record(&self) -> Vec<f32> {
        let weights = vec![0.0; self.rows.precision.words(self.rows.dim)];
        let metadata = [RowMetadata::seen_at(self.step), 1].map(f32::from_bits);
        [&weights[..], &self.rows.initial_state[..], &metadata[..self.rows.metadata_words]].concat()
    }

    /// How many rows these partitions have, with those that have expired and are still to be swept.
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
        self.rows.words() * size_of::<f32>() + 21 + 7 * self.rows.metadata_words
    }

    /// Whether the id has an entry.
    pub fn contains(&self, id: u64) -> bool {
        let hash = id::hash(id);
        self.partitions[id::partition_of_hash(hash)].index.find(id, hash).is_some()
    }

    pub fn partition_range(&mut self, partitions: Range<usize>) -> PartitionRange<'_> {
        let first = partitions.start;
        let partitions = &mut self.partitions[partitions];
        PartitionRange { first, partitions, rows: &self.rows, step: self.step, is_stored: false }
    }

    /// Splits `partitions` into about `count` ranges.
    pub fn partition_ranges(
        &mut self,
        partitions: Range<usize>,
        count: usize,
    ) -> impl Iterator<Item = PartitionRange<'_>> {
        let each = partitions.len().div_ceil(count.max(1));
        let mut rest = self.partition_range(partitions.clone());
        partitions.step_by(each).map(move |first| rest.split_off(first + each))
    }
}
