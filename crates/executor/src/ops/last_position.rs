//! Each sample's last position, or zeros when it has none.
//!
//! ```text
//! x   [positions, width]
//! y   [samples, width]
//! ```

use xdl_graph::ops::LastPosition;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for LastPosition {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, values, out, .. } = args;
        out.resize_zeroed(out.rows(), out.cols());
        for (sample, span) in chunk.sequences(context.graph, self.input) {
            out.row_mut(sample).copy_from_slice(values[self.input].row(span.end - 1));
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, d_out, mut d_inputs, .. } = args;
        let Some(dx) = d_inputs.accumulator(self.input) else { return };
        for (sample, span) in chunk.sequences(context.graph, self.input) {
            for (dx, dy) in dx.row_mut(span.end - 1).iter_mut().zip(d_out.row(sample)) {
                *dx += dy;
            }
        }
    }
}
