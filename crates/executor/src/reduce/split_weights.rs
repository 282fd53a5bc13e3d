//! Puts the gradient of a weight whose layer has been split together again.

use std::ops::Range;

use ndarray::{Axis, s};
use xdl_graph::ops::IdProducts;
use xdl_graph::{NodeId, Op, ParameterId};
use xdl_kernels::{Matrix, ViewMut};

use super::tiles::cut;
use crate::context::Context;
use crate::id_blocks::IdBlockGradients;

const BAND_ROWS: usize = 64;

/// The gradients of the split layers' terms.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms<'a> {
    /// For each node that is a linear op on some columns.
    pub columns: &'a [Matrix],
    pub id_blocks: &'a [IdBlockGradients],
}

/// Some rows of one weight's gradient.
pub(super) struct Band<'a> {
    weight: ParameterId,
    rows: Range<usize>,
    pub gradient: ViewMut<'a>,
}

pub(super) fn bands(weight: ParameterId, gradient: ViewMut) -> impl Iterator<Item = Band> {
    cut(gradient, Axis(0), BAND_ROWS).map(move |(first, gradient)| Band {
        weight,
        rows: first..first + gradient.nrows(),
        gradient,
    })
}

impl Band<'_> {
    pub fn fill(&mut self, context: Context, terms: Terms) {
        for (id, node) in context.graph.nodes.iter().enumerate() {
            match &node.op {
                Op::Linear(op) if op.weight == self.weight => {
                    let columns = op.columns.as_ref().expect("the weight is split");
                    self.fill_columns(context, columns, &terms.columns[id]);
                }
                Op::IdProducts(op) if op.weight == self.weight => {
                    self.fill_fields(context, id, op, terms.id_blocks);
                }
                _ => {}
            }
        }
    }

    fn fill_columns(&mut self, context: Context, columns: &[Range<usize>], term: &Matrix) {
        let mut start = 0;
        for range in columns {
            let own = term.block(self.rows.clone(), start..start + range.len());
            context.isa.assign(own, self.gradient.slice_mut(s![.., range.clone()]), false);
            start += range.len();
        }
    }

    fn fill_fields(
        &mut self,
        context: Context,
        node: NodeId,
        op: &IdProducts,
        gradients: &[IdBlockGradients],
    ) {
        let isa = context.isa;
        let blocks = context.id_blocks.expect("the node has them");
        let mut sum = Matrix::default();
        for (place, field) in op.fields.iter().enumerate() {
            let dim = field.columns.len();
            sum.resize_zeroed(dim, self.rows.len());
            for block in &gradients[blocks.span(node, place)] {
                isa.assign(block.d_weight.block(0..dim, self.rows.clone()), sum.view_mut(), true);
            }
            isa.transpose(sum.view(), self.gradient.slice_mut(s![.., field.columns.clone()]));
        }
    }
}
