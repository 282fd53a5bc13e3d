//! The dot products of all pairs of fields: the part of `X X'` below the diagonal, row by row.
//!
//! ```text
//! x   [rows, fields * dim]               each row is an X of [fields, dim]
//! y   [rows, fields * (fields - 1) / 2]
//! ```

use std::ops::Range;

use xdl_graph::ops::DotInteraction;
use xdl_kernels::{Epilogue, Rhs};

use crate::context::{Backward, CpuOp, Forward};
use crate::math::{matrix, matrix_mut};

impl CpuOp for DotInteraction {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, scratch: [transposed, gram, ..], .. } = args;
        let isa = context.isa;
        // Zero columns up to a whole vector are cheaper than a product with a ragged edge.
        let padded = self.fields.next_multiple_of(8);
        transposed.resize_zeroed(self.dim, padded);
        gram.resize(self.fields, padded);
        for row in 0..out.rows() {
            let x = matrix(values[self.input].row(row), self.dim);
            isa.transpose(x, transposed.block_mut(0..self.dim, 0..self.fields));
            isa.gemm(x, Rhs::View(transposed.view()), gram.view_mut(), Epilogue::default());
            let y = out.row_mut(row);
            for field in 1..self.fields {
                y[pairs(field)].copy_from_slice(&gram.row(field)[..field]);
            }
        }
    }

    /// `dX = (G + G') X`, where `G` holds the output's gradient below its diagonal.
    fn backward(&self, args: Backward) {
        let Backward { context, values, d_out, mut d_inputs, scratch, .. } = args;
        let Some(d_input) = d_inputs.slot(self.input) else { return };
        let [lower, symmetric, ..] = scratch;
        let isa = context.isa;
        lower.resize_zeroed(self.fields, self.fields);
        symmetric.resize(self.fields, self.fields);
        for row in 0..d_out.rows() {
            let dy = d_out.row(row);
            for field in 1..self.fields {
                lower.row_mut(field)[..field].copy_from_slice(&dy[pairs(field)]);
            }
            isa.transpose(lower.view(), symmetric.view_mut());
            for field in 1..self.fields {
                symmetric.row_mut(field)[..field].copy_from_slice(&dy[pairs(field)]);
            }
            let x = Rhs::View(matrix(values[self.input].row(row), self.dim));
            let dx = matrix_mut(d_input.gradient.row_mut(row), self.dim);
            isa.gemm(symmetric.view(), x, dx, Epilogue::accumulate(d_input.accumulate));
        }
    }
}

/// Where the pairs of `field` with the earlier fields are in the output.
fn pairs(field: usize) -> Range<usize> {
    field * (field - 1) / 2..field * (field + 1) / 2
}
