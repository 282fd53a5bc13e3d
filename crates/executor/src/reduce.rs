//! From all chunks' buffers to one gradient for each weight and each distinct id.
//!
//! The work is divided by output, and each output sums its chunks in order. No thread needs a copy
//! of a large gradient, and where the outputs are divided cannot change them.

use std::cell::RefCell;
use std::cmp::Reverse;

use ndarray::Axis;
use xdl_graph::ops::Operand;
use xdl_graph::{NodeId, Op};
use xdl_kernels::{Isa, OuterScratch, Pool, ViewMut};

use crate::bf16::gains_from_bf16;
use crate::context::Context;
use crate::embedding::lookups;
use crate::frame::Frame;
use crate::inputs::Gradients;
use crate::math::{matrix, matrix_mut};
use crate::program::is_tiled;

/// A tile's sides are multiples of this, which is a whole number of strips and of vectors.
const TILE_STEP: usize = 48;
const MOST_TILE_SIDE: usize = 6 * TILE_STEP;
const SMALL_FLOATS_AT_A_TIME: usize = 4096;

/// A part of the gradients that one thread sums.
enum Piece<'a> {
    Tile(Tile<'a>),
    /// The small parameters from the float `first` on.
    Small {
        first: usize,
        gradient: &'a mut [f32],
    },
    Table {
        table: usize,
        gradient: &'a mut Vec<f32>,
    },
}

/// A rectangle of a large matrix's gradient, `dW = dy' x`.
struct Tile<'a> {
    /// The linear op.
    node: NodeId,
    input: NodeId,
    is_bf16: bool,
    first_row: usize,
    first_column: usize,
    gradient: ViewMut<'a>,
}

thread_local! {
    static SCRATCH: RefCell<OuterScratch> = RefCell::default();
}

/// Fills all but the running statistics' part of `gradients`, and returns whether that is finite.
pub(crate) fn reduce(
    pool: &Pool,
    context: Context,
    frames: &[Frame],
    gradients: &mut Gradients,
) -> bool {
    let layout = &context.graph.layout;
    gradients.dense.resize(layout.floats(), 0.0);
    gradients.tables.resize_with(context.graph.tables.len(), Vec::new);
    let trained = &mut gradients.dense[..layout.trained_floats()];
    let (small, large) = trained.split_at_mut(layout.small_floats());

    // The longest pieces go first, so that the threads finish together.
    let mut pieces = tiles(context, pool.threads(), large);
    for (table, gradient) in gradients.tables.iter_mut().enumerate() {
        pieces.push(Piece::Table { table, gradient });
    }
    for (index, gradient) in small.chunks_mut(SMALL_FLOATS_AT_A_TIME).enumerate() {
        pieces.push(Piece::Small { first: index * SMALL_FLOATS_AT_A_TIME, gradient });
    }

    let isa = context.isa;
    let are_finite = pool.map(pieces, |piece| match piece {
        Piece::Tile(mut tile) => {
            sum_tile(isa, frames, &mut tile);
            let mut rows = tile.gradient.rows().into_iter();
            rows.all(|row| isa.all_finite(row.as_slice().expect("contiguous rows")))
        }
        Piece::Small { first, gradient } => {
            sum_small(isa, frames, first, gradient);
            isa.all_finite(gradient)
        }
        Piece::Table { table, gradient } => {
            sum_table(context, frames, table, gradient);
            isa.all_finite(gradient)
        }
    });
    !are_finite.contains(&false)
}

/// Cuts the gradient of all large matrices into tiles, and puts the largest first.
fn tiles<'a>(context: Context, threads: usize, mut large: &'a mut [f32]) -> Vec<Piece<'a>> {
    let graph = context.graph;
    // Large tiles copy less, but each thread should get a few.
    let floats_each = large.len() / (2 * threads);
    let side = floats_each.isqrt().next_multiple_of(TILE_STEP).clamp(TILE_STEP, MOST_TILE_SIDE);
    let even_side = |len: usize| len.div_ceil(len.div_ceil(side)).next_multiple_of(TILE_STEP);

    let mut tiles = Vec::new();
    for (id, node) in graph.nodes.iter().enumerate() {
        let Op::Linear(linear) = &node.op else { continue };
        if !is_tiled(graph, linear) {
            continue;
        }
        let is_bf16 =
            context.weights.is_bf16() && gains_from_bf16(&graph.layout.parameters()[linear.weight]);
        let inputs = graph.nodes[linear.input].width;
        let weight = large.split_off_mut(..node.width * inputs);
        let weight = matrix_mut(weight.expect("large matrices lie in the nodes' order"), inputs);
        for (first_row, band) in cut(weight, Axis(0), even_side(node.width)) {
            for (first_column, gradient) in cut(band, Axis(1), even_side(inputs)) {
                let input = linear.input;
                tiles.push(Tile { node: id, input, is_bf16, first_row, first_column, gradient });
            }
        }
    }
    tiles.sort_by_key(|tile| Reverse(tile.gradient.len()));
    tiles.into_iter().map(Piece::Tile).collect()
}

/// Cuts a view into pieces of `len` along `axis`, each with its offset.
fn cut(view: ViewMut, axis: Axis, len: usize) -> impl Iterator<Item = (usize, ViewMut)> {
    (0..).step_by(len).zip(view.into_axis_chunks_iter_mut(axis, len))
}

fn sum_tile(isa: Isa, frames: &[Frame], tile: &mut Tile) {
    let outputs = tile.first_row..tile.first_row + tile.gradient.nrows();
    let inputs = tile.first_column..tile.first_column + tile.gradient.ncols();
    let parts = frames.iter().map(|frame| {
        let rows = 0..frame.values[tile.input].rows();
        let dy = frame.gradients[tile.node].block(rows.clone(), outputs.clone());
        let x = frame.values[tile.input].block(rows, inputs.clone());
        (dy, x)
    });
    SCRATCH.with_borrow_mut(|scratch| {
        isa.sum_outer_products(parts, tile.gradient.view_mut(), tile.is_bf16, scratch);
    });
}

fn sum_small(isa: Isa, frames: &[Frame], first: usize, gradient: &mut [f32]) {
    let len = gradient.len();
    for (index, frame) in frames.iter().enumerate() {
        let own = matrix(&frame.d_parameters[first..first + len], len);
        isa.assign(own, matrix_mut(gradient, len), index > 0);
    }
}

/// Takes the gradient of each concatenation that reads the table back through its pooling.
fn sum_table(context: Context, frames: &[Frame], table: usize, gradient: &mut Vec<f32>) {
    let rows = context.table_rows(table);
    gradient.clear();
    gradient.resize(rows.len(), 0.0);
    for (id, node) in context.graph.nodes.iter().enumerate() {
        let Op::Concat(concat) = &node.op else { continue };
        for part in &concat.parts {
            let Operand::Sparse { feature, table: own_table, pooling } = part.operand else {
                continue;
            };
            if own_table != table {
                continue;
            }
            for frame in frames {
                let chunk = &frame.chunk;
                for lookup in lookups(context.inputs, chunk, feature, pooling, concat.is_rolled) {
                    let d_out = frame.gradients[id].block(lookup.rows, part.columns.clone());
                    let d_rows = matrix_mut(gradient, rows.ncols());
                    context.isa.pool_backward(lookup.pooling, lookup.bags, rows, d_out, d_rows);
                }
            }
        }
    }
}
