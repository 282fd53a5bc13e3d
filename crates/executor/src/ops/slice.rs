//! Some neighbouring columns of a value.
//!
//! ```text
//! x   [rows, at least start + width]
//! y   [rows, width]
//! ```

use xdl_graph::ops::Slice;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for Slice {
    fn forward(&self, args: Forward) {
        let Forward { values, out, .. } = args;
        let columns = self.start..self.start + out.cols();
        for row in 0..out.rows() {
            out.row_mut(row).copy_from_slice(&values[self.input].row(row)[columns.clone()]);
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { d_out, mut d_inputs, .. } = args;
        let Some(d_input) = d_inputs.accumulator(self.input) else { return };
        for row in 0..d_out.rows() {
            for (dx, dy) in d_input.row_mut(row)[self.start..].iter_mut().zip(d_out.row(row)) {
                *dx += dy;
            }
        }
    }
}
