//! The seam between the step and the modes.

use xdl_coordinator::{Member, Reply, Report};
use xdl_job::Error;
use xdl_model_server::{Push, sum_of_squares};

/// How one worker's dense weights keep in step with the others'. The defaults are those of a mode
/// whose weights live on the servers.
#[allow(unused_variables)]
pub(crate) trait DenseSync {
    /// Whether the step's pull should fill the weights.
    fn pulls_weights(&self) -> bool {
        true
    }

    /// Says in `push` how the servers should apply it, and takes out what they should not.
    fn after_step(&mut self, push: &mut Push);

    /// Brings `weights` up to date with a reply, before its directive is followed.
    fn catch_up(&mut self, reply: &Reply, weights: &mut Vec<f32>) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the worker has the weights for the batch that the reply gives it.
    fn may_train(&self, reply: &Reply) -> bool {
        true
    }

    /// Does the worker's part in a merge, by which the servers get the weights. There is one before
    /// every barrier.
    fn merge(&mut self, reply: &Reply) -> Result<Option<Report>, Error> {
        Ok(None)
    }

    /// How the worker names itself to the replica group, if there is one.
    fn member(&self) -> Option<Member> {
        None
    }

    /// The squared norm of what the servers lack of these batches' average gradient.
    fn unpushed_squared_norm(&mut self, batches: &[u64]) -> Result<f64, Error> {
        Ok(0.0)
    }

    /// The squared norm of the last batch's gradient for the `trained` dense weights. `push` is
    /// that batch's.
    fn last_squared_norm(&self, push: &Push, trained: usize) -> f64 {
        squared_norm(&push.gradients.dense, trained)
    }
}

/// Running statistics lie after the `trained` weights, and have no gradient.
pub(super) fn squared_norm(gradient: &[f32], trained: usize) -> f64 {
    sum_of_squares(gradient.get(..trained).unwrap_or_default())
}
