//! The greatest of each square of pixels, channel by channel.
//!
//! ```text
//! x   [samples, height * width * channels]
//! y   [samples, (height / side) * (width / side) * channels]
//! ```

use xdl_graph::ops::{ImageShape, MaxPool};

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for MaxPool {
    fn forward(&self, args: Forward) {
        let Forward { values, out, .. } = args;
        let channels = self.image.channels;
        for row in 0..out.rows() {
            let x = values[self.input].row(row);
            let y = out.row_mut(row);
            for_each_pixel(self, |in_x, in_y, is_first| {
                for (most, &x) in y[in_y..in_y + channels].iter_mut().zip(&x[in_x..]) {
                    *most = if is_first || x > *most { x } else { *most };
                }
            });
        }
    }

    /// The first pixel that holds the maximum takes its gradient, and leaves none for the others.
    fn backward(&self, args: Backward) {
        let Backward { node, values, d_out, mut d_inputs, .. } = args;
        let Some(d_input) = d_inputs.accumulator(self.input) else { return };
        let channels = self.image.channels;
        for row in 0..d_out.rows() {
            let x = values[self.input].row(row);
            let y = values[node].row(row);
            let dx = d_input.row_mut(row);
            let dy = d_out.row_mut(row);
            for_each_pixel(self, |in_x, in_y, _| {
                let outputs = dy[in_y..in_y + channels].iter_mut().zip(&y[in_y..]);
                let inputs = dx[in_x..].iter_mut().zip(&x[in_x..]);
                for ((dy, most), (dx, x)) in outputs.zip(inputs) {
                    let taken = if x == most { *dy } else { 0.0 };
                    *dx += taken;
                    *dy -= taken;
                }
            });
        }
    }
}

/// Calls `visit` for each pixel that lies in a square, with where it starts in the input, where its
/// square starts in the output, and whether it is the square's first.
#[inline(always)]
fn for_each_pixel(op: &MaxPool, mut visit: impl FnMut(usize, usize, bool)) {
    let ImageShape { height, width, channels } = op.image;
    let side = op.side;
    for y in 0..height / side * side {
        for x in 0..width / side * side {
            let square = y / side * (width / side) + x / side;
            let is_first = y % side == 0 && x % side == 0;
            visit((y * width + x) * channels, square * channels, is_first);
        }
    }
}
