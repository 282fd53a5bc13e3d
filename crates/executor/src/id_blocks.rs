//! The products of a batch's distinct ids with their columns of a first layer, before the chunks
//! run, and the gradients of both once the chunks are done.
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
use xdl_kernels::{Bags, Epilogue, Isa, Matrix, Pool, Pooling, Rhs, RowSums};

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
    static D_PRODUCTS: RefCell<Matrix> = RefCell::default();
}

/// Some of one field's distinct ids, in one node.
#[derive(Default)]
pub(crate) struct IdBlock {
    pub node: NodeId,
    /// The field's place in the node's op.
    field: usize,
    feature: usize,
    table: usize,
    /// Places among the field's ids.
    pub ids: Range<usize>,
    embeddings: Matrix,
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
    /// The product of the id at this place.
    #[inline]
    pub fn of(&self, place: usize) -> &'a [f32] {
        self.blocks[place / BLOCK_IDS].products.row(place % BLOCK_IDS)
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
            let dim = graph.tables[block.table].dim;
            let slots = &self.fields.of(block.feature).slots[block.ids.clone()];
            let bags = Bags { bounds: None, slots: Some(slots), weights: &[] };
            let table_rows = matrix(&inputs.rows[block.table], dim);
            block.embeddings.resize(slots.len(), dim);
            isa.pool(Pooling::Sum, bags, table_rows, block.embeddings.view_mut());

            let weight = Rhs::Packed(&weights.columns(block.node, block.field).forward);
            block.products.resize(slots.len(), graph.nodes[block.node].width);
            let products = block.products.view_mut();
            isa.gemm(block.embeddings.view(), weight, products, Epilogue::default());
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
        dy: &[&[f32]],
        gradients: &mut IdBlockGradients,
    ) {
        let IdBlockGradients { d_embeddings, d_weight } = gradients;
        let ids = self.fields.of(block.feature);
        let dim = block.embeddings.cols();
        let units = block.products.cols();
        let weight = Rhs::Packed(&weights.columns(block.node, block.field).backward);
        d_embeddings.resize(block.ids.len(), dim);
        d_weight.resize(dim, units);

        let mut sums = RowSums::default();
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
            let embeddings = block.embeddings.block(rows, 0..dim);
            let epilogue = Epilogue::accumulate(first > 0);
            isa.gemm(embeddings.t(), Rhs::View(d_products.view()), d_weight.view_mut(), epilogue);
        }
        D_PRODUCTS.set(d_products);
    }
}
