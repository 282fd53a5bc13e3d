//! From all chunks' buffers to one gradient for each weight and each distinct id.
//!
//! The work is divided by output, and each output sums its chunks in order. No thread needs a copy
//! of a large gradient, and where the outputs are divided cannot change them.
//!
//! A layer that has been split takes two rounds: its terms are summed by themselves, and then go to
//! their columns of the weight and to their tables.

mod split_weights;
mod tables;
mod tiles;

use std::collections::BTreeMap;

use xdl_graph::{NodeId, Op, ParameterId, ParameterKind};
use xdl_kernels::{Isa, Matrix, Pool, ViewMut};

use self::split_weights::{Band, Terms};
use self::tables::TableRange;
use self::tiles::{Tile, Tiler};
use crate::context::Context;
use crate::frame::Frames;
use crate::id_blocks::{IdBlock, IdBlockGradients};
use crate::inputs::Gradients;
use crate::math::{matrix, matrix_mut};
use crate::program::{gradient_holder, is_tiled};

const SMALL_FLOATS_AT_A_TIME: usize = 4096;

/// A part of the gradients that one thread sums.
enum Piece<'a> {
    Tile(Tile<'a>),
    IdBlock(&'a IdBlock, &'a mut IdBlockGradients),
    Table(TableRange<'a>),
    /// The small parameters from the float `first` on.
    Small {
        first: usize,
        gradient: &'a mut [f32],
    },
    Band(Band<'a>),
}

/// The buffers between the two rounds.
#[derive(Default)]
pub(crate) struct Reducer {
    /// For each node that multiplies only some columns of a weight, their gradient.
    columns: Vec<Matrix>,
    id_blocks: Vec<IdBlockGradients>,
}

impl Reducer {
    /// Fills all but the running statistics' part of `gradients`, and returns whether that is finite.
    pub fn run(
        &mut self,
        pool: &Pool,
        context: Context,
        frames: Frames,
        gradients: &mut Gradients,
    ) -> bool {
        let layout = &context.graph.layout;
        gradients.dense.resize(layout.floats(), 0.0);
        let trained = &mut gradients.dense[..layout.trained_floats()];
        let (small, large) = trained.split_at_mut(layout.small_floats());
        let mut weights = large_matrices(context, large);
        let table_ranges = tables::cut(context, pool.threads(), &mut gradients.tables);
        let (later_tables, tables): (Vec<_>, Vec<_>) =
            table_ranges.into_iter().partition(TableRange::needs_id_blocks);

        // The longest pieces go first, so that the threads finish together.
        let mut pieces = self.products(context, frames, pool.threads(), &mut weights);
        pieces.extend(tables.into_iter().map(Piece::Table));
        for (index, gradient) in small.chunks_mut(SMALL_FLOATS_AT_A_TIME).enumerate() {
            pieces.push(Piece::Small { first: index * SMALL_FLOATS_AT_A_TIME, gradient });
        }
        let is_first_round_finite = sum(pool, context, frames, Terms::default(), pieces);

        let mut pieces: Vec<_> = later_tables.into_iter().map(Piece::Table).collect();
        for (weight, gradient) in weights {
            pieces.extend(split_weights::bands(weight, gradient).map(Piece::Band));
        }
        let terms = Terms { columns: &self.columns, id_blocks: &self.id_blocks };
        sum(pool, context, frames, terms, pieces) && is_first_round_finite
    }

    /// The pieces that are matrix products. It takes the weights that they fill out of `weights`.
    fn products<'a: 'b, 'b>(
        &'b mut self,
        context: Context<'b>,
        frames: Frames,
        threads: usize,
        weights: &mut BTreeMap<ParameterId, ViewMut<'a>>,
    ) -> Vec<Piece<'b>> {
        let graph = context.graph;
        self.columns.resize_with(graph.nodes.len(), Matrix::default);
        let mut tiler = Tiler::new(context, threads);
        for ((id, node), own) in graph.nodes.iter().enumerate().zip(&mut self.columns) {
            let Op::Linear(linear) = &node.op else { continue };
            if linear.columns.is_some() {
                own.resize(node.width, graph.nodes[linear.input].width);
                tiler.add(context, frames, id, linear, own.view_mut());
            } else if is_tiled(graph, linear) {
                let gradient = weights.remove(&linear.weight).expect("one op has each weight");
                tiler.add(context, frames, id, linear, gradient.reborrow());
            }
        }
        let mut pieces: Vec<_> = tiler.largest_first().into_iter().map(Piece::Tile).collect();

        let blocks = context.id_blocks.map_or(&[][..], |blocks| &blocks.blocks);
        self.id_blocks.resize_with(blocks.len().max(self.id_blocks.len()), Default::default);
        let blocks = blocks.iter().zip(&mut self.id_blocks);
        pieces.extend(blocks.map(|(block, gradients)| Piece::IdBlock(block, gradients)));
        pieces
    }
}

/// The gradient of each large matrix.
fn large_matrices<'a>(
    context: Context,
    mut large: &'a mut [f32],
) -> BTreeMap<ParameterId, ViewMut<'a>> {
    let mut matrices = BTreeMap::new();
    for (id, parameter) in context.graph.layout.parameters().iter().enumerate() {
        if parameter.kind == ParameterKind::LargeMatrix {
            let own = large.split_off_mut(..parameter.range.len()).expect("they lie in this order");
            matrices.insert(id, matrix_mut(own, parameter.shape[1]));
        }
    }
    matrices
}

/// Returns whether all that the pieces give to the gradients is finite.
fn sum(pool: &Pool, context: Context, frames: Frames, terms: Terms, pieces: Vec<Piece>) -> bool {
    let isa = context.isa;
    let mut dy_rows: BTreeMap<NodeId, Vec<&[f32]>> = BTreeMap::new();
    for piece in &pieces {
        if let Piece::IdBlock(block, _) = piece {
            let holder = gradient_holder(context.graph, block.node);
            dy_rows.entry(block.node).or_insert_with(|| frames.gradient_rows(holder));
        }
    }
    let are_finite = pool.map(pieces, |piece| match piece {
        Piece::Tile(mut tile) => {
            tile.sum(context, frames);
            is_finite(isa, tile.gradient)
        }
        Piece::IdBlock(block, gradients) => {
            let blocks = context.id_blocks.expect("the block is one of them");
            let table_rows = context.table_rows(block.table);
            blocks.backward(
                isa,
                context.weights,
                block,
                table_rows,
                &dy_rows[&block.node],
                gradients,
            );
            true
        }
        Piece::Table(mut range) => {
            range.sum(context, frames, terms.id_blocks);
            isa.all_finite(range.gradient)
        }
        Piece::Small { first, gradient } => {
            sum_small(isa, frames, first, gradient);
            isa.all_finite(gradient)
        }
        Piece::Band(mut band) => {
            band.fill(context, terms);
            is_finite(isa, band.gradient)
        }
    });
    !are_finite.contains(&false)
}

fn is_finite(isa: Isa, gradient: ViewMut) -> bool {
    let mut rows = gradient.rows().into_iter();
    rows.all(|row| isa.all_finite(row.as_slice().expect("contiguous rows")))
}

fn sum_small(isa: Isa, frames: Frames, first: usize, gradient: &mut [f32]) {
    let len = gradient.len();
    for (index, frame) in frames.rows.iter().chain(frames.requests).enumerate() {
        let own = matrix(&frame.d_parameters[first..first + len], len);
        isa.assign(own, matrix_mut(gradient, len), index > 0);
    }
}
