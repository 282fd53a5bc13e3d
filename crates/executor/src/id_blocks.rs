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

use ndarray::Axis;
use xdl_graph::ops::IdField;
use xdl_graph::{Graph, NodeId, Op};
use xdl_kernels::{Epilogue, Isa, Matrix, PickedRows, Pool, Rhs, View};

use crate::field_ids::Fields;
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
pub(crate) struct IdBlock {
    pub node: NodeId,
    /// The field's place in the node's op.
    field: usize,
    feature: usize,
    pub table: usize,
    /// Places among the field's ids.
    pub ids: Range<usize>,
}

/// What a block gives to the gradients of its table and its weight.
#[derive(Default)]
pub(crate) struct IdBlockGradients {
    pub d_embeddings: Matrix,
    pub d_weight: Matrix,
}

pub(crate) struct IdBlocks {
    pub fields: Fields,
    /// The last batch's, by node, field and id.
    pub blocks: Vec<IdBlock>,
    /// For each node and each of its fields, the products of the ids that repeat.
    products: Vec<Vec<Matrix>>,
}

impl IdBlock {
    fn all_of(
        node: NodeId,
        place: usize,
        field: &IdField,
        ids: usize,
    ) -> impl Iterator<Item = Self> {
        let IdField { feature, table, .. } = *field;
        (0..ids).step_by(BLOCK_IDS).map(move |first| {
            let ids = first..ids.min(first + BLOCK_IDS);
            IdBlock { node, field: place, feature, table, ids }
        })
    }
}

impl IdBlocks {
    pub fn new(graph: &Graph) -> IdBlocks {
        IdBlocks { fields: Fields::new(graph), blocks: Vec::new(), products: Vec::new() }
    }

    /// Computes the products for all nodes of the graph that need them.
    pub fn forward(&mut self, pool: &Pool, graph: &Graph, weights: &Weights, inputs: Inputs) {
        self.blocks.clear();
        self.products.resize_with(graph.nodes.len(), Vec::new);
        let mut tasks = Vec::new();
        for ((id, node), products) in graph.nodes.iter().enumerate().zip(&mut self.products) {
            let Op::IdProducts(op) = &node.op else { continue };
            products.resize_with(op.fields.len(), Matrix::default);
            for ((place, field), products) in op.fields.iter().enumerate().zip(products) {
                let ids = self.fields.of(field.feature);
                self.blocks.extend(IdBlock::all_of(id, place, field, ids.slots.len()));
                products.resize(ids.repeated, node.width);
                let parts = products.view_mut().into_axis_chunks_iter_mut(Axis(0), BLOCK_IDS);
                tasks.extend(IdBlock::all_of(id, place, field, ids.repeated).zip(parts));
            }
        }
        let isa = pool.isa();
        pool.for_each(&mut tasks, |_, (block, products)| {
            let ids = self.fields.of(block.feature);
            let table_rows = matrix(&inputs.rows[block.table], graph.tables[block.table].dim);
            let weight = Rhs::Packed(&weights.columns(block.node, block.field).forward);
            EMBEDDINGS.with_borrow_mut(|embeddings| {
                ids.gather(isa, block.ids.clone(), table_rows, embeddings);
                isa.gemm(embeddings.view(), weight, products.view_mut(), Epilogue::default());
            });
        });
    }

    /// Which of the blocks belong to the field at this place in a node.
    pub fn span(&self, node: NodeId, field: usize) -> Range<usize> {
        let start =
            |field: usize| self.blocks.partition_point(|it| (it.node, it.field) < (node, field));
        start(field)..start(field + 1)
    }

    /// The products that these rows of the batch take from the field at this place in a node.
    pub fn products(
        &self,
        node: NodeId,
        place: usize,
        field: &IdField,
        rows: Range<usize>,
    ) -> PickedRows<'_> {
        let picks = &self.fields.of(field.feature).places[rows];
        PickedRows { rows: self.products[node][place].view(), picks }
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
        let units = self.products[block.node][block.field].cols();
        let weight = Rhs::Packed(&weights.columns(block.node, block.field).backward);
        d_embeddings.resize(block.ids.len(), dim);
        d_weight.resize(dim, units);

        let bounds = &ids.bounds[block.ids.start..];
        let mut embeddings = EMBEDDINGS.take();
        ids.gather(isa, block.ids.clone(), table_rows, &mut embeddings);
        let mut d_products = D_PRODUCTS.take();
        for first in (0..block.ids.len()).step_by(BACKWARD_IDS) {
            let rows = first..block.ids.len().min(first + BACKWARD_IDS);
            d_products.resize(rows.len(), units);
            let bounds = &bounds[rows.start..=rows.end];
            isa.sum_listed_rows(dy, &ids.rows, bounds, d_products.view_mut());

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
