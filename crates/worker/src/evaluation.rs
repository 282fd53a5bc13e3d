//! A worker's part of an evaluation, scored with the weights that the model servers hold.

use xdl_batch::Distinct;
use xdl_inference::{Predictions, Scorer};
use xdl_job::Error;
use xdl_model_server::{Pull, PullPurpose};
use xdl_protocol::Version;

use crate::context::WorkerContext;

/// A part takes many pulls, and one lost message should not cost them all.
const PULL_ATTEMPTS: usize = 10;

pub(crate) fn score_part(
    context: &WorkerContext,
    version: &Version,
    part: usize,
    parts: usize,
) -> Result<Predictions, Error> {
    let Some(plan) = context.job.eval_part(part, parts) else { return Ok(Predictions::default()) };
    let read = |ids: &[Distinct], rows: &mut Vec<Vec<f32>>, mut dense: Option<&mut Vec<f32>>| {
        for _ in 0..PULL_ATTEMPTS {
            let pull =
                Pull { ids, purpose: PullPurpose::Evaluation, rows, dense: dense.as_deref_mut() };
            match context.connections.store.pull(version, pull) {
                Err(xdl_model_server::Error::Unreachable) => {}
                answered => return Ok(answered?),
            }
        }
        Err(Error::Store(xdl_model_server::Error::Unreachable))
    };
    let network = &context.job.current_network(context.run)?;
    let mut scorer = Scorer {
        network,
        pool: context.pool,
        backend: network.backend(context.pool, context.index)?,
        read: &read,
        progress: &|_, _| (),
    };
    scorer.predict(plan)
}
