//! The gradient of a large matrix, `dW = dy' x`, cut into rectangles for the threads.

use std::cell::RefCell;
use std::cmp::Reverse;

use ndarray::Axis;
use xdl_graph::NodeId;
use xdl_graph::ops::Linear;
use xdl_kernels::{NonZeros, OuterScratch, SparseOuterPart, ViewMut};

use crate::bf16::gains_from_bf16;
use crate::context::Context;
use crate::frame::{Frame, Frames};
use crate::ops::finds_gradient_zeros;
use crate::program::gradient_holder;

/// A tile's sides are multiples of this, which is a whole number of strips and of vectors.
const TILE_STEP: usize = 48;
const MOST_TILE_SIDE: usize = 6 * TILE_STEP;

thread_local! {
    static SCRATCH: RefCell<OuterScratch> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    F32,
    Bf16,
    SkippingZeros,
}

pub(super) struct Tile<'a> {
    /// The linear op.
    node: NodeId,
    input: NodeId,
    kernel: Kernel,
    first_row: usize,
    first_column: usize,
    pub gradient: ViewMut<'a>,
}

/// Collects the tiles of all matrices.
pub(super) struct Tiler<'a> {
    side: usize,
    tiles: Vec<Tile<'a>>,
}

impl<'a> Tiler<'a> {
    pub fn new(context: Context, threads: usize) -> Tiler<'a> {
        let layout = &context.graph.layout;
        // Large tiles copy less, but each thread should get a few.
        let floats_each = (layout.trained_floats() - layout.small_floats()) / (2 * threads);
        let side = floats_each.isqrt().next_multiple_of(TILE_STEP).clamp(TILE_STEP, MOST_TILE_SIDE);
        Tiler { side, tiles: Vec::new() }
    }

    pub fn add(
        &mut self,
        context: Context,
        frames: Frames,
        node: NodeId,
        linear: &Linear,
        gradient: ViewMut<'a>,
    ) {
        let kernel = choose_kernel(context, frames, node, linear);
        let (outputs, inputs) = gradient.dim();
        let mut height = even_side(outputs, self.side);
        let width = even_side(inputs, self.side);
        let mut bands: Vec<_> =
            (0..inputs).step_by(width).map(|at| at..inputs.min(at + width)).collect();
        if kernel == Kernel::SkippingZeros {
            // This kernel takes one band of columns at a time, and a narrower one is slower.
            bands = context.isa.bands(inputs).collect();
            height = even_side(outputs, (self.side * self.side / bands[0].len()).max(TILE_STEP));
        }
        for (first_row, mut rest) in cut(gradient, Axis(0), height) {
            for band in &bands {
                let (gradient, later) = rest.split_at(Axis(1), band.len());
                rest = later;
                let first_column = band.start;
                let input = linear.input;
                self.tiles.push(Tile { node, input, kernel, first_row, first_column, gradient });
            }
        }
    }

    pub fn largest_first(mut self) -> Vec<Tile<'a>> {
        self.tiles.sort_by_key(|tile| Reverse(tile.gradient.len()));
        self.tiles
    }
}

fn choose_kernel(context: Context, frames: Frames, node: NodeId, linear: &Linear) -> Kernel {
    let Context { isa, graph, weights, .. } = context;
    let weight = &graph.layout.parameters()[linear.weight];
    if weights.is_bf16() && isa.has_bf16() && gains_from_bf16(weight) {
        return Kernel::Bf16;
    }
    if finds_gradient_zeros(context, linear) {
        let frames = frames.of(&graph.nodes[node]).iter();
        let by_column = frames.map(|frame| &frame.gradients_by_column[node]);
        let outputs = graph.nodes[node].width;
        let are_all_known = by_column.clone().all(|own| own.dim().0 == outputs);
        let non_zeros = by_column.clone().map(NonZeros::count).sum();
        let rows: usize = by_column.map(|own| own.dim().1).sum();
        if are_all_known
            && isa.gains_from_skipping(non_zeros, rows * outputs, graph.nodes[linear.input].width)
        {
            return Kernel::SkippingZeros;
        }
    }
    Kernel::F32
}

/// The side of the fewest equal tiles of about `most` that cover `len`.
fn even_side(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most)).next_multiple_of(TILE_STEP)
}

/// Cuts a view into pieces of `len` along `axis`, each with its offset.
pub(super) fn cut(view: ViewMut, axis: Axis, len: usize) -> impl Iterator<Item = (usize, ViewMut)> {
    (0..).step_by(len).zip(view.into_axis_chunks_iter_mut(axis, len))
}

impl Tile<'_> {
    pub fn sum(&mut self, context: Context, frames: Frames) {
        let isa = context.isa;
        let Tile { node, input, kernel, first_row, first_column, .. } = *self;
        let outputs = first_row..first_row + self.gradient.nrows();
        let inputs = first_column..first_column + self.gradient.ncols();
        let frames = frames.of(&context.graph.nodes[node]).iter();
        let holder = gradient_holder(context.graph, node);
        let rows = |frame: &Frame| 0..frame.values[input].rows();
        let parts = frames.map(|frame| SparseOuterPart {
            a: frame.gradients[holder].block(rows(frame), outputs.clone()),
            non_zeros: &frame.gradients_by_column[node],
            first_column: first_row,
            b: frame.values[input].block(rows(frame), inputs.clone()),
        });
        let gradient = self.gradient.view_mut();
        if kernel == Kernel::SkippingZeros {
            isa.sum_outer_products_skipping_zeros(parts, gradient);
        } else {
            let parts = parts.map(|part| (part.a, part.b));
            SCRATCH.with_borrow_mut(|scratch| {
                isa.sum_outer_products(parts, gradient, kernel == Kernel::Bf16, scratch);
            });
        }
    }
}
