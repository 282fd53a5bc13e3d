//! `y = x * scale + shift`.
//!
//! ```text
//! x, y           [rows, width]
//! scale, shift   [width]
//! ```

use xdl_graph::ops::Affine;

use crate::context::{Backward, CpuOp, Forward};
use crate::math::scale_and_shift;

impl CpuOp for Affine {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, .. } = args;
        let scales = context.parameter(self.scale);
        let shifts = context.parameter(self.shift);
        scale_and_shift(context.isa, &values[self.input], scales, shifts, out);
    }

    fn backward(&self, args: Backward) {
        let Backward { context, values, d_out, mut d_inputs, mut d_parameters, .. } = args;
        context.isa.add_column_sums(d_out.view(), d_parameters.of(self.shift));
        let scales = context.parameter(self.scale);
        let d_scales = d_parameters.of(self.scale);
        context.isa.vectorize(
            #[inline(always)]
            || {
                for row in 0..d_out.rows() {
                    let columns = d_out.row_mut(row).iter_mut().zip(values[self.input].row(row));
                    let parameters = scales.iter().zip(&mut *d_scales);
                    for ((g, x), (scale, d_scale)) in columns.zip(parameters) {
                        *d_scale += *g * x;
                        *g *= scale;
                    }
                }
            },
        );
        d_inputs.add(self.input, d_out.view());
    }
}
