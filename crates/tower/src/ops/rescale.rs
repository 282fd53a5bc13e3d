//! `y = x * scale + offset`, with two numbers that are not learnt.

use super::{Backward, Forward};

pub(crate) struct Rescale {
    pub input: usize,
    pub scale: f32,
    pub offset: f32,
}

impl Rescale {
    pub fn forward(&self, Forward { values, out, .. }: Forward) {
        for row in 0..out.rows() {
            for (y, x) in out.row_mut(row).iter_mut().zip(values[self.input].row(row)) {
                *y = x * self.scale + self.offset;
            }
        }
    }

    pub fn backward(&self, Backward { d_out, mut d_inputs, .. }: Backward) {
        let Some(d_input) = d_inputs.sum(self.input) else { return };
        for row in 0..d_out.rows() {
            for (sum, gradient) in d_input.row_mut(row).iter_mut().zip(d_out.row(row)) {
                *sum += gradient * self.scale;
            }
        }
    }
}
