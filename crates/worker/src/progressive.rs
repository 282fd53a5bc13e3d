//! Progressive validation: an online run scores each batch before it learns from it (Blum, Kalai and
//! Langford, "Beating the Hold-Out", 1999).

use xdl_backend::Backend;
use xdl_executor::{Error, Gradients, Inputs};
use xdl_graph::Graph;
use xdl_inference::Predictions;
use xdl_kernels::Pool;

use crate::dense_tower::{Computed, TrainingPass};

pub(crate) struct ScoreThenTrain {
    /// With dropout, batch norm or rounding, training's logits are not those that a user would get.
    needs_own_forward_pass: bool,
}

impl ScoreThenTrain {
    pub fn new(graph: &Graph) -> ScoreThenTrain {
        ScoreThenTrain { needs_own_forward_pass: graph.differs_in_training() }
    }
}

impl TrainingPass for ScoreThenTrain {
    fn run(
        &self,
        backend: &mut dyn Backend,
        pool: &Pool,
        inputs: Inputs,
        dropout_seed: u64,
        gradients: &mut Gradients,
    ) -> Result<Computed, Error> {
        let mut logits = None;
        if self.needs_own_forward_pass {
            logits = Some(backend.logits(pool, inputs)?);
        }
        let losses = backend.gradients(pool, inputs, dropout_seed, gradients)?;
        let logits = logits.map_or_else(|| backend.last_logits(), Ok)?;
        Ok(Computed { losses, predictions: Some(Predictions::of(inputs.batch, logits)) })
    }
}
