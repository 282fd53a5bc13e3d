//! The sum of the dot products of all pairs of fields, in linear time:
//! `y = (|sum of x|^2 - sum of |x|^2) / 2`.
//!
//! ```text
//! x      [rows, fields * dim]
//! sums   [rows, dim]             the sum of the fields, which is saved
//! y      [rows, 1]
//! ```

use xdl_graph::ops::Fm;
use xdl_kernels::Isa;

use crate::context::{Backward, CpuOp, Forward};
use crate::math::matrix;

impl CpuOp for Fm {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, saved: sums, .. } = args;
        let isa = context.isa;
        sums.resize_zeroed(out.rows(), self.dim);
        for (row, y) in out.column_mut().iter_mut().enumerate() {
            let x = values[self.input].row(row);
            isa.add_column_sums(matrix(x, self.dim), sums.row_mut(row));
            *y = (squared_norm(isa, sums.row(row)) - squared_norm(isa, x)) / 2.0;
        }
    }

    /// Each field's slope is the sum of the other fields.
    fn backward(&self, args: Backward) {
        let Backward { context, values, d_out, saved: sums, mut d_inputs, .. } = args;
        let Some(d_input) = d_inputs.accumulator(self.input) else { return };
        context.isa.vectorize(
            #[inline(always)]
            || {
                for (row, dy) in d_out.column().iter().enumerate() {
                    let fields = values[self.input].row(row).chunks_exact(self.dim);
                    for (dx, x) in d_input.row_mut(row).chunks_exact_mut(self.dim).zip(fields) {
                        for ((dx, x), sum) in dx.iter_mut().zip(x).zip(sums.row(row)) {
                            *dx += dy * (sum - x);
                        }
                    }
                }
            },
        );
    }
}

fn squared_norm(isa: Isa, x: &[f32]) -> f32 {
    let mut dots = [0.0];
    isa.row_dots(matrix(x, x.len()), x, &mut dots);
    dots[0]
}
