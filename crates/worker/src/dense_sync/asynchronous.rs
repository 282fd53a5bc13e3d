//! `train.mode = "async"`: each batch is a step, which the servers apply on arrival.

use xdl_batch::id::PARTITIONS;
use xdl_job::Job;
use xdl_kernels::Pool;
use xdl_model_server::{Push, clip_scale, squared_norms};

use super::traits::DenseSync;
use crate::push::batch_weight;

pub(crate) struct Asynchronous<'a> {
    job: &'a Job,
    pool: &'a Pool,
}

impl<'a> Asynchronous<'a> {
    pub fn new(job: &'a Job, pool: &'a Pool) -> Asynchronous<'a> {
        Asynchronous { job, pool }
    }
}

/// What the gradient of a batch that is a step of its own is multiplied by. The worker has all of
/// that gradient, so it clips without asking the servers.
pub(super) fn step_scale(job: &Job, pool: &Pool, push: &Push) -> f32 {
    let weight = batch_weight(job, push.samples);
    let Some(max_norm) = job.model().optimizer.clip_norm else { return weight };
    let norms = squared_norms(pool, &job.network.graph.layout, 0..PARTITIONS, push);
    weight * clip_scale(max_norm, &norms)
}

impl DenseSync for Asynchronous<'_> {
    fn after_step(&mut self, push: &mut Push) {
        push.apply_now = Some(step_scale(self.job, self.pool, push));
    }
}
