//! A node, or the sum of two, with each row brought to a mean of 0 and a variance of 1.
//!
//! ```text
//! input, addend, y   [rows, width]
//! scales             [rows, 1]        what each row was multiplied by, which is saved
//! ```

use xdl_graph::ops::LayerNorm;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for LayerNorm {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, saved: scales, .. } = args;
        let isa = context.isa;
        isa.assign(values[self.input].view(), out.view_mut(), false);
        if let Some(addend) = self.addend {
            isa.assign(values[addend].view(), out.view_mut(), true);
        }
        scales.resize(out.rows(), 1);
        isa.standardize_rows(out.view_mut(), scales.column_mut());
    }

    fn backward(&self, args: Backward) {
        let Backward { context, node, values, d_out, saved: scales, mut d_inputs, .. } = args;
        let y = values[node].view();
        context.isa.standardize_rows_backward(y, scales.column(), d_out.view_mut());
        d_inputs.add(self.input, d_out.view());
        if let Some(addend) = self.addend {
            d_inputs.add(addend, d_out.view());
        }
    }
}
