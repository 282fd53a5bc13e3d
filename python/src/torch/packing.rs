//! A batch as two flat buffers, so that it reaches the device in two copies.
//!
//! ```text
//! integers   each stack's slots | each feature's lengths | each dropout's seeds | each task's candidates
//! floats     each stack's rows | each feature's weights | dense features | each task's labels, weights
//! ```
//!
//! A next-item task's targets and negatives come last in both.
//!
//! A *stack* is the distinct rows of all tables of one width, and then one row of zeros. A piece that
//! the batch lacks is empty. `xdl/_torch/batch.py` takes the buffers apart again.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use pyo3::prelude::*;
use xdl_batch::{GroundTruth, Sparse};
use xdl_executor::{Inputs, next_item_targets};
use xdl_graph::{Graph, LossFunction, NextItemSoftmax, Op};

/// A stack's last row, as Python indexes it.
const ROW_OF_ZEROS: i64 = -1;

/// What Python needs to cut the buffers.
#[derive(Default, IntoPyObject)]
pub struct BatchShape {
    rows: usize,
    /// For each sparse feature, its ids in all rows.
    positions: Vec<usize>,
    integer_sizes: Vec<usize>,
    float_sizes: Vec<usize>,
}

#[derive(Default)]
pub struct PackedBatch<'a> {
    pub shape: BatchShape,
    pub integers: Vec<i64>,
    /// They are copied only once, into the buffer that the device reads.
    pub floats: Vec<Cow<'a, [f32]>>,
}

/// The tables of each stack. Narrower stacks come first.
pub fn stacks(graph: &Graph) -> Vec<Vec<usize>> {
    let dims: BTreeSet<_> = graph.tables.iter().map(|table| table.dim).collect();
    let tables = |dim| (0..graph.tables.len()).filter(|&at| graph.tables[at].dim == dim).collect();
    dims.into_iter().map(tables).collect()
}

/// Where a table's rows begin in its stack.
fn first_row(graph: &Graph, table: usize, inputs: Inputs) -> usize {
    let dim = graph.tables[table].dim;
    let before = (0..table).filter(|&other| graph.tables[other].dim == dim);
    before.map(|other| inputs.rows[other].len() / dim).sum()
}

/// The loss of a next-item model, which has only that task.
pub fn next_item_softmax(graph: &Graph) -> Option<&NextItemSoftmax> {
    match &graph.task_losses.first()?.function {
        LossFunction::NextItem(softmax) => Some(softmax),
        _ => None,
    }
}

/// For each row, where a sparse feature's ids lie. What a request shares is given to each of its rows.
fn row_spans<'a>(inputs: Inputs<'a>, feature: usize) -> impl Iterator<Item = Range<usize>> + 'a {
    let sparse = &inputs.batch.sparse[feature];
    let groups = inputs.shared.filter(|shared| shared.sparse[feature]).map(|shared| &shared.groups);
    (0..inputs.batch.rows).map(move |row| {
        let sample = groups.map_or(row, |groups| groups[row] as usize);
        sparse.span(sample..sample + 1)
    })
}

/// One of `values` for each of a feature's ids, row by row.
fn by_row<'a, T: Copy>(inputs: Inputs, feature: usize, values: &'a [T]) -> Cow<'a, [T]> {
    if values.is_empty() || !inputs.shared.is_some_and(|shared| shared.sparse[feature]) {
        return values.into();
    }
    row_spans(inputs, feature).flat_map(|span| &values[span]).copied().collect()
}

impl<'a> PackedBatch<'a> {
    /// The features alone. `feature_tables` has each sparse feature's table.
    pub fn new(graph: &Graph, feature_tables: &[usize], inputs: Inputs<'a>) -> PackedBatch<'a> {
        let mut packed = PackedBatch::default();
        packed.shape.rows = inputs.batch.rows;
        packed.shape.positions = vec![0; feature_tables.len()];
        for tables in stacks(graph) {
            packed.add_stack(graph, &tables, feature_tables, inputs);
        }
        for (feature, sparse) in inputs.batch.sparse.iter().enumerate() {
            packed.add_lengths_and_weights(feature, sparse, inputs);
        }
        for (feature, dense) in inputs.batch.dense.iter().enumerate() {
            let Some(shared) = inputs.shared.filter(|shared| shared.dense[feature]) else {
                packed.add_floats(dense.values[..].into());
                continue;
            };
            let groups = shared.groups.iter().map(|&group| group as usize);
            packed.add_floats(groups.flat_map(|at| dense.samples(at..at + 1)).copied().collect());
        }
        packed
    }

    /// Adds what only training reads. `batch_number` seeds dropout as it does on the CPU executor.
    pub fn add_targets(&mut self, graph: &Graph, inputs: Inputs<'a>, batch_number: u64) {
        for node in &graph.nodes {
            let Op::Dropout(dropout) = &node.op else { continue };
            let rows = node.axis.map_or(self.shape.rows, |axis| self.shape.positions[axis]);
            let random = dropout.random.fork(batch_number);
            self.add_integers((0..rows as u64).map(|row| random.fork(row).state().cast_signed()));
        }
        for targets in &inputs.batch.targets {
            match &targets.truth {
                GroundTruth::Labels(labels) => {
                    self.add_integers([]);
                    self.add_floats(labels.values[..].into());
                }
                GroundTruth::Candidates(candidates) => {
                    let id = |row| candidates.ids.first_id(row).unwrap_or(0).cast_signed();
                    self.add_integers((0..self.shape.rows).map(id));
                    self.add_floats(candidates.log_frequencies.values[..].into());
                }
            }
            let weights = targets.weights.as_ref().map_or(&[][..], |weights| &weights.values);
            self.add_floats(weights.into());
        }
        if let Some(softmax) = next_item_softmax(graph) {
            self.add_next_items(graph, softmax, inputs, batch_number);
        }
    }

    /// The fields of `NextItems` in `xdl/_torch/next_item.py`, in their order.
    fn add_next_items(
        &mut self,
        graph: &Graph,
        softmax: &NextItemSoftmax,
        inputs: Inputs<'a>,
        batch_number: u64,
    ) {
        let first_row = first_row(graph, softmax.table, inputs) as i64;
        let stack_row = |slot: u32| first_row + i64::from(slot);
        let targets = next_item_targets(softmax, inputs, batch_number);
        self.add_integers(targets.iter().map(|target| target.position as i64));
        self.add_integers(targets.iter().map(|target| stack_row(target.slot)));
        self.add_integers(targets.iter().map(|target| target.masked.start as i64));
        self.add_integers(targets.iter().map(|target| target.masked.len() as i64));

        let history = &inputs.batch.sparse[softmax.history];
        let slots = inputs.unique.slots[softmax.history].iter().enumerate();
        self.add_integers(slots.map(|(position, &slot)| {
            if history.value(position) == 0.0 { ROW_OF_ZEROS } else { stack_row(slot) }
        }));
        let items = &inputs.unique.items;
        self.add_integers(items.negatives.iter().map(|&slot| stack_row(slot)));
        self.add_floats(targets.iter().map(|target| target.weight).collect());
        self.add_floats(items.corrections[..].into());
    }

    fn add_stack(
        &mut self,
        graph: &Graph,
        tables: &[usize],
        feature_tables: &[usize],
        inputs: Inputs<'a>,
    ) {
        let dim = graph.tables[tables[0]].dim;
        let first_slot = self.integers.len();
        let mut first_row = 0;
        for &table in tables {
            for feature in (0..feature_tables.len()).filter(|&at| feature_tables[at] == table) {
                let slots = by_row(inputs, feature, &inputs.unique.slots[feature]);
                self.shape.positions[feature] = slots.len();
                self.integers.extend(slots.iter().map(|&slot| first_row as i64 + i64::from(slot)));
            }
            self.floats.push(inputs.rows[table][..].into());
            first_row += inputs.rows[table].len() / dim;
        }
        // A position with no id names its table's first row, even if that table has none.
        self.floats.push(vec![0.0; dim].into());
        self.shape.integer_sizes.push(self.integers.len() - first_slot);
        self.shape.float_sizes.push((first_row + 1) * dim);
    }

    /// A feature with one unweighted id in each row needs neither.
    fn add_lengths_and_weights(&mut self, feature: usize, sparse: &'a Sparse, inputs: Inputs) {
        if sparse.values.is_empty() && sparse.is_single() {
            self.add_integers([]);
        } else {
            self.add_integers(row_spans(inputs, feature).map(|span| span.len() as i64));
        }
        self.add_floats(by_row(inputs, feature, &sparse.values));
    }

    fn add_integers(&mut self, piece: impl IntoIterator<Item = i64>) {
        let before = self.integers.len();
        self.integers.extend(piece);
        self.shape.integer_sizes.push(self.integers.len() - before);
    }

    fn add_floats(&mut self, piece: Cow<'a, [f32]>) {
        self.shape.float_sizes.push(piece.len());
        self.floats.push(piece);
    }
}
