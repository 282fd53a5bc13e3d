//! `y = x * scale + offset`, with two constants.
//!
//! ```text
//! x, y   [rows, width]
//! ```

use xdl_graph::ops::Rescale;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for Rescale {
    fn forward(&self, args: Forward) {
        let Forward { values, out, .. } = args;
        for row in 0..out.rows() {
            for (y, x) in out.row_mut(row).iter_mut().zip(values[self.input].row(row)) {
                *y = x * self.scale + self.offset;
            }
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { d_out, mut d_inputs, .. } = args;
        let Some(d_input) = d_inputs.accumulator(self.input) else { return };
        for row in 0..d_out.rows() {
            for (dx, dy) in d_input.row_mut(row).iter_mut().zip(d_out.row(row)) {
                *dx += dy * self.scale;
            }
        }
    }
}
