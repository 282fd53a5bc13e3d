//! The products of a batch's repeated ids with their columns of a first layer, before the chunks
//! run, and the gradients of all its ids and of those columns once the chunks are done.
//!
//! ```text
//! embeddings   [ids, dim]
//! products     [ids, units]      embeddings W'
//! d_products   [ids, units]      the sum of dy over each id's rows
//! d_weight     [dim, units]      embeddings' d_products
//! ```

use std::cell::RefCell;
use std::ops::Range;

use xdl_graph::ops::IdField;
use xdl_graph::{Graph, NodeId, Op};
use xdl_kernels::{Epilogue, Isa, Matrix, Pool, Rhs, RowSums, View};

use crate::field_ids::{FieldIds, Fields};
use crate::inputs::Inputs;
use crate::math::matrix;
use crate::weights::Weights;

/// The ids that one thread takes. A weight's gradient is summed block by block, so another size
/// gives other bits.
const BLOCK_IDS: usize = 256;
/// The ids whose summed gradients stay in cache for both products.
const BACKWARD_IDS: usize = 24;

thread_local! {
    static EMBEDDINGS: RefCell<Matrix> = RefCell::default();
    static D_PRODUCTS: RefCell<Matrix> = RefCell::default();
}

/// Some of one field's distinct ids, in one node.
#[derive(Default)]
pub(crate) struct IdBlock {
    pub node: NodeId,
    /// The field's place in the node's op.
    field: usize,
    feature: usize,
    pub table: usize,
    /// Places among the field's ids.
    pub ids: Range<usize>,
    /// For those of its ids that repeat.
    products: Matrix,
}

/// What a block gives to the gradients of its table and its weight.
#[derive(Default)]
pub(crate) struct IdBlockGradients {
    pub d_embeddings: Matrix,
    pub d_weight: Matrix,
}

pub(crate) struct IdBlocks {
    pub fields: Fields,
    blocks: Vec<IdBlock>,
    /// How many of the blocks the last batch has used.
    used: usize,
}

/// One field's products in one node.
pub(crate) struct FieldProducts<'a> {
    pub ids: &'a FieldIds,
    blocks: &'a [IdBlock],
}

impl<'a> FieldProducts<'a> {
    /// The product of a row's id, if it has one that repeats.
    #[inline]
    pub fn of_row(&self, row: usize) -> Option<&'a [f32]> {
        let place = self.ids.places[row] as usize;
        let product = || self.blocks[place / BLOCK_IDS].products.row(place % BLOCK_IDS);
        (place < self.ids.repeated).then(product)
    }
}

impl IdBlocks {
    pub fn new(graph: &Graph) -> IdBlocks {
        IdBlocks { fields: Fields::new(graph), blocks: Vec::new(), used: 0 }
    }

    /// Computes the products for all nodes of the graph that need them.
    pub fn forward(&mut self, pool: &Pool, graph: &Graph, weights: &Weights, inputs: Inputs) {
        self.used = 0;
        for (id, node) in graph.nodes.iter().enumerate() {
            let Op::IdProducts(op) = &node.op else { continue };
            for (place, field) in op.fields.iter().enumerate() {
                self.add_blocks(id, place, field);
            }
        }
        let isa = pool.isa();
        pool.for_each(&mut self.blocks[..self.used], |_, block| {
            let ids = self.fields.of(block.feature);
            let repeated = block.ids.start..ids.repeated.clamp(block.ids.start, block.ids.end);
            block.products.resize(repeated.len(), graph.nodes[block.node].width);
            let table_rows = matrix(&inputs.rows[block.table], graph.tables[block.table].dim);
            let weight = Rhs::Packed(&weights.columns(block.node, block.field).forward);
            EMBEDDINGS.with_borrow_mut(|embeddings| {
                ids.gather(isa, repeated, table_rows, embeddings);
                isa.gemm(embeddings.view(), weight, block.products.view_mut(), Epilogue::default());
            });
        });
    }

    fn add_blocks(&mut self, node: NodeId, place: usize, field: &IdField) {
        let count = self.fields.of(field.feature).slots.len();
        for first in (0..count).step_by(BLOCK_IDS) {
            if self.used == self.blocks.len() {
                self.blocks.push(IdBlock::default());
            }
            let block = &mut self.blocks[self.used];
            block.node = node;
            block.field = place;
            block.feature = field.feature;
            block.table = field.table;
            block.ids = first..count.min(first + BLOCK_IDS);
            self.used += 1;
        }
    }

    /// The last batch's blocks, by node, field and id.
    pub fn blocks(&self) -> &[IdBlock] {
        &self.blocks[..self.used]
    }

    /// Which of the blocks belong to the field at this place in a node.
    pub fn span(&self, node: NodeId, field: usize) -> Range<usize> {
        let start =
            |field: usize| self.blocks().partition_point(|it| (it.node, it.field) < (node, field));
        start(field)..start(field + 1)
    }

    pub fn products(&self, node: NodeId, place: usize, field: &IdField) -> FieldProducts<'_> {
        let blocks = &self.blocks[self.span(node, place)];
        FieldProducts { ids: self.fields.of(field.feature), blocks }
    }

    /// `dy` has the gradient of the block's node for each row of the batch.
    pub fn backward(
        &self,
        isa: Isa,
        weights: &Weights,
        block: &IdBlock,
        table_rows: View,
        dy: &[&[f32]],
        gradients: &mut IdBlockGradients,
    ) {
        let IdBlockGradients { d_embeddings, d_weight } = gradients;
        let ids = self.fields.of(block.feature);
        let dim = table_rows.ncols();
        let units = block.products.cols();
        let weight = Rhs::Packed(&weights.columns(block.node, block.field).backward);
        d_embeddings.resize(block.ids.len(), dim);
        d_weight.resize(dim, units);

        let mut sums = RowSums::default();
        let mut embeddings = EMBEDDINGS.take();
        ids.gather(isa, block.ids.clone(), table_rows, &mut embeddings);
        let mut d_products = D_PRODUCTS.take();
        for first in (0..block.ids.len()).step_by(BACKWARD_IDS) {
            let rows = first..block.ids.len().min(first + BACKWARD_IDS);
            sums.clear();
            for place in rows.clone() {
                for &row in ids.rows_of(block.ids.start + place) {
                    sums.push(dy[row as usize]);
                }
                sums.end_sum();
            }
            d_products.resize(rows.len(), units);
            isa.sum_rows(&sums, d_products.view_mut());

            let own = d_embeddings.block_mut(rows.clone(), 0..dim);
            isa.gemm(d_products.view(), weight, own, Epilogue::default());
            let embeddings = embeddings.block(rows, 0..dim);
            let epilogue = Epilogue::accumulate(first > 0);
            isa.gemm(embeddings.t(), Rhs::View(d_products.view()), d_weight.view_mut(), epilogue);
        }
        EMBEDDINGS.set(embeddings);
        D_PRODUCTS.set(d_products);
    }
}
