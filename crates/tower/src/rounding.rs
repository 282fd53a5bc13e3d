//! Which batches may be trained on in `bf16`.
//!
//! It keeps 8 bits of a number, so 1000 ± 1 all look alike, in the first layer and in each that such
//! values pass through. Large values also drown the embeddings that they are added to. A batch with
//! either kind is computed in `f32`. That depends on the batch alone, so a run stays repeatable.

use crate::{Graph, Inputs};

/// Counts under `log1p` stay below this.
const LARGEST: f32 = 32.0;
/// A column's deviation over its mean, below which rounding adds a twentieth to that deviation.
const LEAST_SPREAD: f64 = 1.0 / 32.0;
/// A column with fewer than one number in this many rows is not judged by its spread.
const SPARSEST: usize = 8;

/// Sums over a column's numbers. Zeros are left out, since they often stand for nulls.
#[derive(Clone, Copy, Default)]
struct Column {
    count: usize,
    first: f64,
    /// Of the distances from the first, so that a constant column has exactly none.
    sum: f64,
    squares: f64,
}

impl Column {
    fn add(&mut self, value: f64) {
        if self.count == 0 {
            self.first = value;
        }
        let distance = value - self.first;
        self.count += 1;
        self.sum += distance;
        self.squares += distance * distance;
    }

    fn is_flattened(&self, rows: usize) -> bool {
        if self.squares == 0.0 || self.count * SPARSEST < rows {
            return false;
        }
        let shift = self.sum / self.count as f64;
        let variance = self.squares / self.count as f64 - shift * shift;
        variance < ((self.first + shift) * LEAST_SPREAD).powi(2)
    }
}

/// `values` is `[rows, width]`.
fn survive_rounding(values: &[f32], width: usize) -> bool {
    if values.iter().any(|value| value.abs() > LARGEST) {
        return false;
    }
    let mut columns = vec![Column::default(); width];
    for row in values.chunks(width.max(1)) {
        for (column, &value) in columns.iter_mut().zip(row).filter(|(_, value)| **value != 0.0) {
            column.add(value.into());
        }
    }
    !columns.iter().any(|column| column.is_flattened(values.len() / width))
}

/// Looks at all numbers that come from the data: dense features, ids' weights and server towers' outputs.
pub(crate) fn may_round(graph: &Graph, inputs: Inputs) -> bool {
    let dense = inputs.batch.dense.iter().map(|dense| (&dense.values, dense.width));
    let weights = inputs.batch.sparse.iter().map(|sparse| (&sparse.values, 1));
    let outputs = graph.tower_tables.iter().map(|&at| (&inputs.rows[at], graph.table_dims[at]));
    let mut all = dense.chain(weights).chain(outputs);
    graph.is_bf16 && all.all(|(values, width)| survive_rounding(values, width))
}
