//! The passes that score each batch before it is learnt: for progressive validation (Blum, Kalai and
//! Langford, "Beating the Hold-Out", 1999), and for the gate.

use xdl_backend::Backend;
use xdl_executor::{Error, Gradients, Inputs};
use xdl_gate::Meter;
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
        let predictions = Some(Predictions::of(inputs.batch, logits));
        Ok(Computed { losses, predictions, gate_sums: None })
    }
}

/// Another pass, and the gate's sums of its batch. Training's own logits are good enough for those.
pub(crate) struct Metered {
    pub pass: Box<dyn TrainingPass>,
    pub meter: Meter,
}

impl TrainingPass for Metered {
    fn run(
        &self,
        backend: &mut dyn Backend,
        pool: &Pool,
        inputs: Inputs,
        dropout_seed: u64,
        gradients: &mut Gradients,
    ) -> Result<Computed, Error> {
        let computed = self.pass.run(backend, pool, inputs, dropout_seed, gradients)?;
        let logits = match &computed.predictions {
            Some(predictions) => &predictions.rows.dense,
            None if self.meter.needs_logits() => &backend.last_logits()?,
            None => &Vec::new(),
        };
        let gate_sums = Some(self.meter.measure(inputs, logits, &computed.losses));
        Ok(Computed { gate_sums, ..computed })
    }
}
