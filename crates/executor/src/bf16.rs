//! Which batches, and which products, may be trained on in `bf16`.
//!
//! It keeps 8 bits of a number, so 1000 ± 1 all look alike, in the first layer and in each that such
//! values pass through. Large values also drown the embeddings that they are added to. A batch with
//! either kind is computed in `f32`. That depends on the batch alone, so a run stays repeatable.

use xdl_graph::{Graph, Parameter};

use crate::inputs::Inputs;

/// The largest value that may be rounded. Counts under `log1p` stay below it.
const LARGEST: f32 = 32.0;
/// A column's deviation over its mean, below which rounding adds a twentieth to that deviation.
const LEAST_SPREAD: f64 = 1.0 / 32.0;
/// A column with fewer than one number in this many rows is not judged by its spread.
const SPARSEST: usize = 8;
/// A product whose weight has a shorter side than this would gain nothing.
const LEAST_SIDE: usize = 16;

/// Whether the graph allows `bf16`, and all numbers that come from the data survive it: dense
/// features, ids' weights and server towers' outputs.
pub fn may_round(graph: &Graph, inputs: Inputs) -> bool {
    let batch = inputs.batch;
    let tables = graph.tables.iter().zip(inputs.rows);
    let mut server_towers = tables.filter(|(table, _)| table.is_server_tower);
    graph.allows_bf16
        && batch.dense.iter().all(|dense| survive_rounding(&dense.values, dense.width))
        && batch.sparse.iter().all(|sparse| survive_rounding(&sparse.values, 1))
        && server_towers.all(|(table, rows)| survive_rounding(rows, table.dim))
}

/// Whether the products with a weight are faster in `bf16`.
pub(crate) fn gains_from_bf16(weight: &Parameter) -> bool {
    let outputs = weight.shape[0];
    let inputs = weight.range.len() / outputs;
    outputs.min(inputs) >= LEAST_SIDE
}

/// `values` is `[rows, width]`.
fn survive_rounding(values: &[f32], width: usize) -> bool {
    if values.iter().any(|value| value.abs() > LARGEST) {
        return false;
    }
    let mut columns = vec![Spread::default(); width];
    for row in values.chunks(width.max(1)) {
        for (column, &value) in columns.iter_mut().zip(row) {
            // A zero often stands for a null.
            if value != 0.0 {
                column.add(value.into());
            }
        }
    }
    !columns.iter().any(|column| column.is_too_narrow(values.len() / width))
}

/// How far a column's numbers lie apart. The sums are of their distances from the first, so that a
/// constant column has exactly none.
#[derive(Clone, Copy, Default)]
struct Spread {
    count: usize,
    first: f64,
    sum: f64,
    squares: f64,
}

impl Spread {
    fn add(&mut self, value: f64) {
        if self.count == 0 {
            self.first = value;
        }
        let distance = value - self.first;
        self.count += 1;
        self.sum += distance;
        self.squares += distance * distance;
    }

    fn is_too_narrow(&self, rows: usize) -> bool {
        if self.squares == 0.0 || self.count * SPARSEST < rows {
            return false;
        }
        let shift = self.sum / self.count as f64;
        let variance = self.squares / self.count as f64 - shift * shift;
        variance < ((self.first + shift) * LEAST_SPREAD).powi(2)
    }
}
