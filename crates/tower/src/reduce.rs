//! From all chunks' buffers to one gradient for each weight and each distinct id.
//!
//! The work is divided by output, and each output sums its chunks in order. No thread needs a copy
//! of a large gradient, and where the outputs are divided cannot change them.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::Range;

use ndarray::Axis;
use xdl_kernels::{OuterScratch, Pool, ViewMut};

use crate::Gradients;
use crate::frame::Frame;
use crate::graph::Role;
use crate::ops::{Op, Pass, Source, matrix, matrix_mut};
use crate::weights::gains_from_bf16;

/// A tile's sides are multiples of this, which is a whole number of strips and of vectors.
const TILE_STEP: usize = 48;
const MOST_TILE_SIDE: usize = 6 * TILE_STEP;
const SMALL_PARAMETERS_AT_A_TIME: usize = 4096;

enum Job<'a> {
    /// Part of the weight of a linear node, from this output and input on.
    Tile {
        node: usize,
        input: usize,
        is_bf16: bool,
        first: [usize; 2],
        gradient: ViewMut<'a>,
    },
    Small {
        first: usize,
        gradient: &'a mut [f32],
    },
    Table {
        table: usize,
        gradient: &'a mut Vec<f32>,
    },
}

thread_local! {
    static SCRATCH: RefCell<OuterScratch> = RefCell::default();
}

/// Fills all but the running statistics, and returns whether all of it is finite.
pub(crate) fn reduce(pool: &Pool, pass: Pass, frames: &[Frame], gradients: &mut Gradients) -> bool {
    let graph = pass.graph;
    let (small, mut rest) = gradients.dense.split_at_mut(graph.end_of(Role::SummedByChunk));
    // Large tiles copy less, but each thread should get a few.
    let floats_each = (graph.trained_floats() - small.len()) / (2 * pool.threads());
    let side = floats_each.isqrt().next_multiple_of(TILE_STEP).clamp(TILE_STEP, MOST_TILE_SIDE);
    let even = |len: usize| len.div_ceil(len.div_ceil(side)).next_multiple_of(TILE_STEP);

    let mut jobs = Vec::new();
    for (node, this) in graph.nodes.iter().enumerate() {
        let Op::Linear(op) = &this.op else { continue };
        if op.is_tiled(graph) {
            let inputs = graph.nodes[op.input].width;
            let weight = rest
                .split_off_mut(..this.width * inputs)
                .expect("tiled weights lie in the nodes' order");
            for (first_output, band) in split(matrix_mut(weight, inputs), Axis(0), even(this.width))
            {
                for (first_input, gradient) in split(band, Axis(1), even(inputs)) {
                    jobs.push(Job::Tile {
                        node,
                        input: op.input,
                        is_bf16: pass.weights.is_bf16
                            && gains_from_bf16(&graph.parameters[op.weight]),
                        first: [first_output, first_input],
                        gradient,
                    });
                }
            }
        }
    }
    jobs.sort_by_key(|job| {
        Reverse(if let Job::Tile { gradient, .. } = job { gradient.len() } else { 0 })
    });
    jobs.extend(
        gradients
            .tables
            .iter_mut()
            .enumerate()
            .map(|(table, gradient)| Job::Table { table, gradient }),
    );
    let small = small.chunks_mut(SMALL_PARAMETERS_AT_A_TIME).enumerate();
    jobs.extend(small.map(|(index, gradient)| Job::Small {
        first: index * SMALL_PARAMETERS_AT_A_TIME,
        gradient,
    }));

    let isa = pass.isa;
    let finite = pool.map(jobs, |job| match job {
        Job::Tile { node, input, is_bf16, first, mut gradient } => {
            let [outputs, inputs]: [Range<usize>; 2] =
                [0, 1].map(|axis| first[axis]..first[axis] + gradient.shape()[axis]);
            let parts = frames.iter().map(|frame| {
                let rows = 0..frame.values[input].rows();
                (
                    frame.gradients[node].block(rows.clone(), outputs.clone()),
                    frame.values[input].block(rows, inputs.clone()),
                )
            });
            SCRATCH.with_borrow_mut(|scratch| {
                isa.sum_outer_products(parts, gradient.view_mut(), is_bf16, scratch)
            });
            gradient
                .rows()
                .into_iter()
                .all(|row| isa.all_finite(row.as_slice().expect("contiguous rows")))
        }
        Job::Small { first, gradient } => {
            let len = gradient.len();
            for (index, frame) in frames.iter().enumerate() {
                isa.assign(
                    matrix(&frame.d_parameters[first..first + len], len),
                    matrix_mut(gradient, len),
                    index > 0,
                );
            }
            isa.all_finite(gradient)
        }
        Job::Table { table, gradient } => {
            sum_table(pass, frames, table, gradient);
            isa.all_finite(gradient)
        }
    });
    finite.into_iter().all(|finite| finite)
}

/// Cuts a view into pieces of `len` along `axis`, each with its offset.
fn split(view: ViewMut, axis: Axis, len: usize) -> impl Iterator<Item = (usize, ViewMut)> {
    (0..).step_by(len).zip(view.into_axis_chunks_iter_mut(axis, len))
}

fn sum_table(pass: Pass, frames: &[Frame], wanted: usize, gradient: &mut Vec<f32>) {
    let rows = pass.rows(wanted);
    gradient.clear();
    gradient.resize(rows.len(), 0.0);
    for (node, this) in pass.graph.nodes.iter().enumerate() {
        let Op::Assemble(op) = &this.op else { continue };
        for part in &op.parts {
            let Source::Sparse { feature, table, pooling } = part.source else { continue };
            for frame in frames.iter().filter(|_| table == wanted) {
                for (own, pooling, bags) in op.bags(pass, &frame.chunk, feature, pooling) {
                    let d_out = frame.gradients[node].block(own, part.columns.clone());
                    pass.isa.pool_backward(
                        pooling,
                        bags,
                        rows,
                        d_out,
                        matrix_mut(gradient, rows.ncols()),
                    );
                }
            }
        }
    }
}
