//! The seam between a graph and what runs it.

use xdl_batch::Dense;
use xdl_executor::{Error, Gradients, Inputs};
use xdl_kernels::Pool;

/// A graph with its dense weights. Fill [`Backend::weights_mut`], and then give it batches.
pub trait Backend: Send + Sync {
    /// The flat vector that the graph's layout describes.
    fn weights(&self) -> &[f32];

    /// The flat vector, to fill or to change.
    fn weights_mut(&mut self) -> &mut Vec<f32>;

    /// Sets weights that will not change, for all that [`Backend::share`] gives.
    fn load_for_scoring(&mut self, pool: &Pool, weights: Vec<f32>);

    /// One for another thread, with the same weights and buffers of its own.
    fn share(&self) -> Box<dyn Backend>;

    /// Each task's logits. A row's do not depend on the other rows.
    fn logits(&mut self, pool: &Pool, inputs: Inputs) -> Result<Vec<Dense>, Error>;

    /// Fills `gradients` from the batch's targets. Returns each task's loss, and then each auxiliary
    /// loss. `batch_number` seeds dropout.
    fn gradients(
        &mut self,
        pool: &Pool,
        inputs: Inputs,
        batch_number: u64,
        gradients: &mut Gradients,
    ) -> Result<Vec<f64>, Error>;

    /// The logits that the last call of [`Backend::gradients`] computed.
    fn last_logits(&self) -> Result<Vec<Dense>, Error>;
}
