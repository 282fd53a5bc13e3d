//! Refuses a batch whose sequences are too many or too long, before any of them is computed.

use xdl_batch::Batch;
use xdl_graph::Graph;
use xdl_spec::limits;

use crate::error::Error;
use crate::inputs::Inputs;

/// The executor's limits, for another back end.
pub fn check_size(graph: &Graph, inputs: Inputs) -> Result<(), Error> {
    check_sequences(graph, inputs.batch, |feature| {
        let sparse = &inputs.batch.sparse[feature];
        if !inputs.is_shared(feature) {
            return sparse.ids.len();
        }
        let requests = inputs.requests().iter().map(|&request| request as usize);
        requests.map(|request| sparse.span(request..request + 1).len()).sum()
    })
}

/// `positions` gives how many a feature has in all rows.
pub(crate) fn check_sequences(
    graph: &Graph,
    batch: &Batch,
    positions: impl Fn(usize) -> usize,
) -> Result<(), Error> {
    if graph.activation_floats(batch.rows, positions) > limits::BATCH_ACTIVATIONS {
        return Err(Error::BatchTooLarge);
    }
    for node in &graph.nodes {
        if let Some(feature) = node.axis.filter(|_| node.op.is_attention()) {
            let mut bounds = batch.sparse[feature].segments.windows(2);
            if bounds.any(|pair| (pair[1] - pair[0]) as usize > limits::ATTENDED_POSITIONS) {
                return Err(Error::SequenceTooLong);
            }
        }
    }
    Ok(())
}
