//! Gives each row its request's value, and each request the sum of its rows' gradients.
//!
//! ```text
//! x   [requests or their positions, width]     in the frames of the requests
//! y   [samples or their positions, width]      in the frames of the rows
//! ```

use xdl_graph::NodeId;
use xdl_graph::ops::Spread;
use xdl_kernels::Matrix;

use crate::chunk::Chunk;
use crate::context::{Backward, Context, CpuOp, Forward};
use crate::frame::frame_of;

impl CpuOp for Spread {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, out, .. } = args;
        let Context { isa, graph, .. } = context;
        let columns = 0..out.cols();
        for sample in chunk.samples.clone() {
            let request = context.inputs.requests()[sample] as usize;
            let frame = frame_of(context.other_frames, request);
            let rows = frame.chunk.rows_of(graph, self.input, request);
            let x = frame.values[self.input].block(rows, columns.clone());
            let y = out.block_mut(chunk.rows_of(graph, node, sample), columns.clone());
            isa.assign(x, y, false);
        }
    }

    /// `d_out` stays, for [`gather`] once all chunks of the rows are done.
    fn backward(&self, _: Backward) {}
}

/// Adds the gradient of the node `spread` to `dx`, for a chunk of the requests.
pub(crate) fn gather(context: Context, chunk: &Chunk, spread: NodeId, dx: &mut Matrix) {
    let Context { isa, graph, .. } = context;
    let requests = context.inputs.requests();
    let first_row = |request: usize| requests.partition_point(|&own| (own as usize) < request);
    let columns = 0..dx.cols();
    let samples = first_row(chunk.samples.start)..first_row(chunk.samples.end);
    for (sample, &request) in samples.clone().zip(&requests[samples]) {
        let frame = frame_of(context.other_frames, sample);
        let rows = frame.chunk.rows_of(graph, spread, sample);
        let dy = frame.gradients[spread].block(rows, columns.clone());
        let own = dx.block_mut(chunk.rows_of(graph, spread, request as usize), columns.clone());
        isa.assign(dy, own, true);
    }
}
