//! `y = x / max(|x|, 1e-12)`, row by row.
//!
//! ```text
//! x, y   [rows, width]
//! ```

use xdl_graph::ops::L2Normalize;

use crate::context::{Backward, CpuOp, Forward};
use crate::math::dot;

impl CpuOp for L2Normalize {
    fn forward(&self, args: Forward) {
        let Forward { values, out, .. } = args;
        for row in 0..out.rows() {
            let x = values[self.input].row(row);
            let scale = inverse_norm(x);
            for (y, x) in out.row_mut(row).iter_mut().zip(x) {
                *y = x * scale;
            }
        }
    }

    /// `dx = (dy - y * dot(y, dy)) / |x|`.
    fn backward(&self, args: Backward) {
        let Backward { node, values, d_out, mut d_inputs, .. } = args;
        for row in 0..d_out.rows() {
            let y = values[node].row(row);
            let dy = d_out.row_mut(row);
            let along_y = dot(y, dy);
            let scale = inverse_norm(values[self.input].row(row));
            for (g, y) in dy.iter_mut().zip(y) {
                *g = (*g - y * along_y) * scale;
            }
        }
        d_inputs.add(self.input, d_out.view());
    }
}

fn inverse_norm(x: &[f32]) -> f32 {
    dot(x, x).sqrt().max(1e-12).recip()
}
