//! One gradient for each distinct id: the sum over all places where the batch has it.
//!
//! A table with much of the batch's work is cut into ranges of its ids. Each range goes through all
//! of the table's lookups in the same order, so the cuts change no bit.

use std::ops::Range;

use xdl_graph::ops::Operand;
use xdl_graph::{Graph, NodeId, Op};
use xdl_kernels::{Bags, Pooling, RowGradients};

use crate::context::Context;
use crate::embedding::{Embedded, for_each_lookup};
use crate::frame::Frames;
use crate::id_blocks::IdBlockGradients;
use crate::math::matrix_mut;

/// Fewer numbers than these are not worth another pass over a table's lookups.
const LEAST_RANGE_FLOATS: usize = 1 << 16;

/// A place in the graph where a table is read.
#[derive(Clone)]
enum Reader {
    Concat {
        node: NodeId,
        embedded: Embedded,
        columns: Range<usize>,
    },
    /// The field at this place in a node of id products.
    Field {
        node: NodeId,
        place: usize,
        feature: usize,
    },
}

/// Some neighbouring distinct ids of one table.
pub(super) struct TableRange<'a> {
    table: usize,
    readers: Vec<Reader>,
    first_slot: usize,
    pub gradient: &'a mut [f32],
}

/// Gives each table's gradient its size, and cuts it into ranges, those of the busiest table first.
pub(super) fn cut<'a>(
    context: Context,
    threads: usize,
    gradients: &'a mut Vec<Vec<f32>>,
) -> Vec<TableRange<'a>> {
    let Context { graph, inputs, .. } = context;
    gradients.resize_with(graph.tables.len(), Vec::new);
    let readers = readers(graph);
    let work: Vec<usize> = (0..readers.len())
        .map(|table| {
            let features = readers[table].iter().map(Reader::feature);
            let ids: usize = features.map(|feature| inputs.unique.slots[feature].len()).sum();
            ids * graph.tables[table].dim.max(16)
        })
        .collect();
    let work_each = (work.iter().sum::<usize>() / threads).max(LEAST_RANGE_FLOATS);

    let mut ranges = Vec::new();
    for ((table, gradient), readers) in gradients.iter_mut().enumerate().zip(readers) {
        let dim = graph.tables[table].dim;
        gradient.resize(inputs.rows[table].len(), 0.0);
        let count = (work[table] / work_each).max(1);
        let slots = (gradient.len() / dim).div_ceil(count).max(1);
        for (index, gradient) in gradient.chunks_mut(slots * dim).enumerate() {
            let readers = readers.clone();
            ranges.push(TableRange { table, readers, first_slot: index * slots, gradient });
        }
    }
    ranges.sort_by_key(|range| std::cmp::Reverse(work[range.table]));
    ranges
}

/// For each table, its readers in the graph's order.
fn readers(graph: &Graph) -> Vec<Vec<Reader>> {
    let mut readers = vec![Vec::new(); graph.tables.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        if let Op::Concat(concat) = &node.op {
            let rolled_axis = if concat.is_rolled { node.axis } else { None };
            for part in &concat.parts {
                if let Operand::Sparse { feature, table, pooling } = part.operand {
                    let embedded = Embedded { feature, pooling, rolled_axis };
                    let columns = part.columns.clone();
                    readers[table].push(Reader::Concat { node: id, embedded, columns });
                }
            }
        } else if let Op::IdProducts(op) = &node.op {
            for (place, field) in op.fields.iter().enumerate() {
                let feature = field.feature;
                readers[field.table].push(Reader::Field { node: id, place, feature });
            }
        }
    }
    readers
}

impl Reader {
    fn feature(&self) -> usize {
        match self {
            Reader::Concat { embedded, .. } => embedded.feature,
            Reader::Field { feature, .. } => *feature,
        }
    }
}

impl TableRange<'_> {
    pub fn needs_id_blocks(&self) -> bool {
        self.readers.iter().any(|reader| matches!(reader, Reader::Field { .. }))
    }

    /// Takes each reader's gradient back through its pooling.
    pub fn sum(&mut self, context: Context, frames: Frames, id_blocks: &[IdBlockGradients]) {
        let isa = context.isa;
        let rows = context.table_rows(self.table);
        self.gradient.fill(0.0);
        let mut add = |pooling: Pooling, bags: Bags, d_out: xdl_kernels::View| {
            let values = matrix_mut(self.gradient, rows.ncols());
            let d_rows = RowGradients { first_row: self.first_slot, values };
            isa.pool_backward(pooling, bags, rows, d_out, d_rows);
        };
        for reader in &self.readers {
            match reader {
                Reader::Concat { node, embedded, columns } => {
                    for frame in frames.of(&context.graph.nodes[*node]) {
                        for_each_lookup(context, &frame.chunk, *embedded, |lookup| {
                            let d_out = frame.gradients[*node].block(lookup.rows, columns.clone());
                            add(lookup.pooling, lookup.bags, d_out);
                        });
                    }
                }
                Reader::Field { node, place, feature } => {
                    let blocks = context.id_blocks.expect("the node has them");
                    let slots = &blocks.fields.of(*feature).slots;
                    for block in blocks.span(*node, *place) {
                        let slots = Some(&slots[blocks.blocks[block].ids.clone()]);
                        let bags = Bags { bounds: None, slots, weights: &[] };
                        add(Pooling::Sum, bags, id_blocks[block].d_embeddings.view());
                    }
                }
            }
        }
    }
}
