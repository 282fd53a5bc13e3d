//! Some neighbouring columns of a value.

use super::{Backward, Forward};

pub(crate) struct Slice {
    pub input: usize,
    /// The first column. The node's width says how many there are.
    pub start: usize,
}

impl Slice {
    pub fn forward(&self, Forward { values, out, .. }: Forward) {
        let columns = self.start..self.start + out.cols();
        for row in 0..out.rows() {
            out.row_mut(row).copy_from_slice(&values[self.input].row(row)[columns.clone()]);
        }
    }

    pub fn backward(&self, Backward { d_out, mut d_inputs, .. }: Backward) {
        let Some(d_input) = d_inputs.sum(self.input) else { return };
        for row in 0..d_out.rows() {
            for (sum, gradient) in d_input.row_mut(row)[self.start..].iter_mut().zip(d_out.row(row))
            {
                *sum += gradient;
            }
        }
    }
}
