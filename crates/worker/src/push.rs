//! Makes a batch's gradients into a push for the model servers.

use xdl_data::PreparedBatch;
use xdl_job::Job;
use xdl_model_server::Push;
use xdl_protocol::step_weight;

pub(crate) struct PushBuilder<'a> {
    job: &'a Job,
    features_by_table: Vec<Vec<usize>>,
}

/// How much a batch of so many rows counts as a step of its own. Only an epoch's last counts for less than 1.
pub(crate) fn batch_weight(job: &Job, samples: u64) -> f32 {
    step_weight(samples, job.least_samples(1))
}

impl<'a> PushBuilder<'a> {
    pub fn new(job: &'a Job) -> PushBuilder<'a> {
        PushBuilder { job, features_by_table: job.model().features_by_table() }
    }

    /// `push` has the gradients of batch `number`, as they were computed with `dense_weights`.
    pub fn complete(
        &self,
        push: &mut Push,
        number: u64,
        prepared: &PreparedBatch,
        dense_weights: &[f32],
    ) {
        let PreparedBatch { batch, shared, unique, .. } = prepared;
        push.batch = number;
        push.samples = batch.rows as u64;
        push.unique = unique.clone();
        push.counts.resize_with(self.features_by_table.len(), Vec::new);
        for (at, table) in self.job.model().tables.iter().enumerate() {
            let is_frozen = table.optimizer.is_none();
            if is_frozen {
                push.gradients.tables[at].clear();
            } else if table.bounds.count() {
                let features = &self.features_by_table[at];
                unique.count(batch, shared.as_ref(), at, features, &mut push.counts[at]);
            }
        }
        self.damp_statistics(push, dense_weights);
    }

    /// Running statistics are averaged, not descended on, so a short batch's weight must be put into
    /// what it has observed of them. That lies in its gradient, after the trained weights'.
    fn damp_statistics(&self, push: &mut Push, dense_weights: &[f32]) {
        let weight = batch_weight(self.job, push.samples);
        if weight < 1.0 {
            let trained = self.job.network.graph.layout.trained_floats();
            for (observed, running) in
                push.gradients.dense.iter_mut().zip(dense_weights).skip(trained)
            {
                *observed = running + weight * (*observed - running);
            }
        }
    }
}
