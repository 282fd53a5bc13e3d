//! Each number as the share of each bin that it has passed: `[1, ..., 1, t, 0, ..., 0]`.
//!
//! ```text
//! x   [rows, numbers]
//! y   [rows, numbers * bins]
//! ```

use xdl_graph::ops::PiecewiseLinear;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for PiecewiseLinear {
    fn forward(&self, args: Forward) {
        let Forward { values, out, .. } = args;
        for row in 0..out.rows() {
            let encodings = out.row_mut(row).chunks_exact_mut(self.bin_starts.len());
            for (x, encoding) in values[self.input].row(row).iter().zip(encodings) {
                let bins = self.bin_starts.iter().zip(&self.bin_widths);
                for (y, (start, width)) in encoding.iter_mut().zip(bins) {
                    *y = ((x - start) / width).clamp(0.0, 1.0);
                }
            }
        }
    }

    /// Only the bin that a number lies in moves with it.
    fn backward(&self, args: Backward) {
        let Backward { values, d_out, mut d_inputs, .. } = args;
        let Some(d_input) = d_inputs.accumulator(self.input) else { return };
        for row in 0..d_out.rows() {
            let d_encodings = d_out.row(row).chunks_exact(self.bin_starts.len());
            let numbers = values[self.input].row(row).iter().zip(d_input.row_mut(row));
            for ((x, dx), dy) in numbers.zip(d_encodings) {
                let reached = self.bin_starts.partition_point(|start| start <= x);
                if let Some(bin) = reached.checked_sub(1)
                    && x - self.bin_starts[bin] < self.bin_widths[bin]
                {
                    *dx += dy[bin] / self.bin_widths[bin];
                }
            }
        }
    }
}
