//! `train.backend = "native"`: the CPU executor.

use xdl_batch::Dense;
use xdl_executor::{Error, Executor, Gradients, Inputs};
use xdl_kernels::Pool;

use crate::backend::Backend;

impl Backend for Executor {
    fn weights(&self) -> &[f32] {
        Executor::weights(self)
    }

    fn weights_mut(&mut self) -> &mut Vec<f32> {
        Executor::weights_mut(self)
    }

    fn load_for_scoring(&mut self, pool: &Pool, weights: Vec<f32>) {
        Executor::load_for_scoring(self, pool, weights)
    }

    fn share(&self) -> Box<dyn Backend> {
        Box::new(Executor::share(self))
    }

    fn logits(&mut self, pool: &Pool, inputs: Inputs) -> Result<Vec<Dense>, Error> {
        Executor::logits(self, pool, inputs)
    }

    fn gradients(
        &mut self,
        pool: &Pool,
        inputs: Inputs,
        batch_number: u64,
        gradients: &mut Gradients,
    ) -> Result<Vec<f64>, Error> {
        Executor::gradients(self, pool, inputs, batch_number, gradients)
    }

    fn last_logits(&self) -> Result<Vec<Dense>, Error> {
        Ok(Executor::last_logits(self))
    }
}
