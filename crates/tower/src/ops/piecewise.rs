//! Each number as the share of each bin that it has passed: `[1, ..., 1, t, 0, ..., 0]`.

use super::{Backward, Forward};

pub(crate) struct PiecewiseLinear {
    pub input: usize,
    /// Where each bin starts, and its width.
    starts: Vec<f32>,
    widths: Vec<f32>,
}

impl PiecewiseLinear {
    pub fn new(input: usize, boundaries: &[f32]) -> PiecewiseLinear {
        let starts = boundaries[..boundaries.len() - 1].to_vec();
        let widths = boundaries.windows(2).map(|pair| pair[1] - pair[0]).collect();
        PiecewiseLinear { input, starts, widths }
    }

    /// `x` is `[rows, numbers]`, and `out` is `[rows, numbers * bins]`.
    pub fn forward(&self, Forward { values, out, .. }: Forward) {
        for row in 0..out.rows() {
            let encodings = out.row_mut(row).chunks_exact_mut(self.starts.len());
            for (x, encoding) in values[self.input].row(row).iter().zip(encodings) {
                let bins = self.starts.iter().zip(&self.widths);
                for (y, (start, width)) in encoding.iter_mut().zip(bins) {
                    *y = ((x - start) / width).clamp(0.0, 1.0);
                }
            }
        }
    }

    /// Only the bin that a number lies in moves with it.
    pub fn backward(&self, Backward { values, d_out, mut d_inputs, .. }: Backward) {
        let Some(d_input) = d_inputs.sum(self.input) else { return };
        for row in 0..d_out.rows() {
            let gradients = d_out.row(row).chunks_exact(self.starts.len());
            let numbers = values[self.input].row(row).iter().zip(d_input.row_mut(row));
            for ((x, dx), gradient) in numbers.zip(gradients) {
                let passed = self.starts.partition_point(|start| start <= x);
                if let Some(bin) = passed.checked_sub(1)
                    && x - self.starts[bin] < self.widths[bin]
                {
                    *dx += gradient[bin] / self.widths[bin];
                }
            }
        }
    }
}
