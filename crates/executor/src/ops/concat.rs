//! Concatenation. Embeddings are pooled straight into their columns, with no buffer between.
//!
//! ```text
//! a table's rows   [distinct ids, dim]
//! any other part   [rows, its width]
//! y                [rows, the sum of the parts' widths]
//! ```

use ndarray::Axis;
use xdl_graph::ops::{Concat, Operand};

use crate::context::{Backward, Context, CpuOp, Forward};
use crate::embedding::{Embedded, for_each_lookup};
use crate::math::matrix;

impl CpuOp for Concat {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, .. } = args;
        let Context { isa, graph, inputs, .. } = context;
        let rolled_axis = if self.is_rolled { graph.nodes[node].axis } else { None };
        for part in &self.parts {
            let mut out = out.block_mut(0..out.rows(), part.columns.clone());
            match part.operand {
                Operand::Sparse { feature, table, pooling } => {
                    let embedded = Embedded { feature, pooling, rolled_axis };
                    for_each_lookup(context, chunk, embedded, |lookup| {
                        let out = out.slice_axis_mut(Axis(0), lookup.rows.into());
                        isa.pool(lookup.pooling, lookup.bags, context.table_rows(table), out);
                    });
                }
                Operand::Dense { feature } => {
                    let dense = &inputs.batch.dense[feature];
                    let own_rows = matrix(dense.samples(chunk.samples.clone()), dense.width);
                    isa.assign(own_rows, out, false);
                }
                Operand::Node(input) => isa.assign(values[input].view(), out, false),
            }
        }
    }

    /// The embeddings' columns stay in `d_out`, to be summed by table once all chunks are done.
    fn backward(&self, args: Backward) {
        let Backward { d_out, mut d_inputs, .. } = args;
        for part in &self.parts {
            if let Operand::Node(input) = part.operand {
                d_inputs.add(input, d_out.block(0..d_out.rows(), part.columns.clone()));
            }
        }
    }
}
