//! The loss of a retrieval task: Yi et al., "Sampling-Bias-Corrected Neural Modeling for Large
//! Corpus Item Recommendations", 2019.
//!
//! ```text
//! logit[i][j] = dot(query[i], candidate[j]) / temperature - ln(frequency[j])
//! ```
//!
//! Row `i`'s class is `i`. The other rows that hold its candidate are no negatives, and are left out.
//! The task's output is `[samples, 2 * dim]`: the query and the candidate, side by side.

use xdl_batch::TaskTargets;
use xdl_graph::NodeId;
use xdl_kernels::{Epilogue, Isa, Matrix, Packed, Pool, Rhs, View};

use crate::frame::Frame;
use crate::scores::log_sum_exp;

/// One task's loss and gradient over a whole batch.
#[derive(Default)]
pub(crate) struct InBatchSoftmax {
    /// `[batch rows, dim]`.
    candidates: Matrix,
    transposed_candidates: Packed,
    /// For each chunk, the gradient of its queries' dot products: `[samples, batch rows]`.
    d_dots: Vec<Matrix>,
    chunks: Vec<ChunkLoss>,
}

/// A chunk's share of the loss.
#[derive(Default)]
pub(crate) struct ChunkLoss {
    first_row: usize,
    pub loss: f64,
    /// `[samples, 2 * dim]`.
    pub d_output: Matrix,
}

pub(crate) struct RetrievalTask<'a> {
    pub output: NodeId,
    pub temperature: f32,
    pub loss_weight: f32,
    pub targets: &'a TaskTargets,
}

impl RetrievalTask<'_> {
    fn queries<'f>(&self, frame: &'f Frame) -> View<'f> {
        let output = &frame.values[self.output];
        output.block(0..output.rows(), 0..output.cols() / 2)
    }

    fn candidates<'f>(&self, frame: &'f Frame) -> View<'f> {
        let output = &frame.values[self.output];
        output.block(0..output.rows(), output.cols() / 2..output.cols())
    }

    /// Turns one sample's dot products with all candidates into their gradient, and returns its
    /// share of the loss. `ids` has each row's candidate, and `logits` is room for a row.
    fn sample_loss(
        &self,
        isa: Isa,
        sample: usize,
        ids: &[u64],
        dots: &mut [f32],
        logits: &mut [f32],
    ) -> f32 {
        let log_frequencies = &self.targets.candidates().log_frequencies.values;
        let scale = self.temperature.recip();
        let weight = self.targets.weight(sample) / ids.len() as f32;
        let others = log_frequencies.iter().zip(ids);
        for ((logit, dot), (log_frequency, id)) in logits.iter_mut().zip(&*dots).zip(others) {
            let is_left_out = *id == ids[sample] || log_frequency.is_nan();
            *logit = if is_left_out { f32::NEG_INFINITY } else { dot * scale - log_frequency };
        }
        logits[sample] = dots[sample] * scale - log_frequencies[sample];

        let probabilities = dots;
        isa.softmax(logits, probabilities);
        // A smaller probability has been clamped, or flushed to 0.
        let loss = if probabilities[sample] > 1e-30 {
            -probabilities[sample].ln()
        } else {
            log_sum_exp(logits) - logits[sample]
        };

        let d_dots = probabilities;
        d_dots[sample] -= 1.0;
        for d_dot in d_dots {
            *d_dot *= self.loss_weight * weight * scale;
        }
        weight * loss
    }
}

impl InBatchSoftmax {
    /// Computes each chunk's share, once the forward pass has filled all `frames`.
    pub fn compute(&mut self, pool: &Pool, task: &RetrievalTask, frames: &[Frame], rows: usize) {
        let isa = pool.isa();
        let dim = frames[0].values[task.output].cols() / 2;
        self.candidates.resize(rows, dim);
        for frame in frames {
            let own_rows = self.candidates.block_mut(frame.chunk.samples.clone(), 0..dim);
            isa.assign(task.candidates(frame), own_rows, false);
        }
        self.transposed_candidates.pack(isa, self.candidates.view().t());
        self.chunks.resize_with(frames.len(), ChunkLoss::default);
        self.d_dots.resize_with(frames.len(), Matrix::default);
        self.losses_and_query_gradients(pool, task, frames);
        self.candidate_gradients(pool, task, frames);
    }

    fn losses_and_query_gradients(&mut self, pool: &Pool, task: &RetrievalTask, frames: &[Frame]) {
        let isa = pool.isa();
        let rows = self.candidates.rows();
        let dim = self.candidates.cols();
        let truth = task.targets.candidates();
        let ids: Vec<u64> = (0..rows).map(|row| truth.ids.first_id(row).unwrap_or(0)).collect();

        let chunks = self.chunks.iter_mut().zip(&mut self.d_dots).zip(frames);
        pool.map(chunks, |((own, d_dots), frame)| {
            let samples = frame.chunk.samples.clone();
            own.first_row = samples.start;
            own.loss = 0.0;
            own.d_output.resize(samples.len(), 2 * dim);
            d_dots.resize(samples.len(), rows);
            let transposed = Rhs::Packed(&self.transposed_candidates);
            isa.gemm(task.queries(frame), transposed, d_dots.view_mut(), Epilogue::default());

            let mut logits = vec![0.0; rows];
            for (row, sample) in samples.clone().enumerate() {
                let dots = d_dots.row_mut(row);
                if truth.log_frequencies.values[sample].is_nan() {
                    dots.fill(0.0);
                } else {
                    own.loss += f64::from(task.sample_loss(isa, sample, &ids, dots, &mut logits));
                }
            }
            let d_queries = own.d_output.block_mut(0..samples.len(), 0..dim);
            let candidates = Rhs::View(self.candidates.view());
            isa.gemm(d_dots.view(), candidates, d_queries, Epilogue::default());
        });
    }

    /// A chunk's candidates get their gradient from the queries of all chunks, in order.
    fn candidate_gradients(&mut self, pool: &Pool, task: &RetrievalTask, frames: &[Frame]) {
        let isa = pool.isa();
        let dim = self.candidates.cols();
        pool.for_each(&mut self.chunks, |chunk, own| {
            let samples = &frames[chunk].chunk.samples;
            for (other, d_dots) in self.d_dots.iter().enumerate() {
                let d_dots = d_dots.block(0..d_dots.rows(), samples.clone());
                let queries = Rhs::View(task.queries(&frames[other]));
                let d_candidates = own.d_output.block_mut(0..samples.len(), dim..2 * dim);
                isa.gemm(d_dots.t(), queries, d_candidates, Epilogue::accumulate(other > 0));
            }
        });
    }

    /// The share of the chunk that starts at this row of the batch.
    pub fn of_chunk(&self, first_row: usize) -> &ChunkLoss {
        &self.chunks[self.chunks.partition_point(|chunk| chunk.first_row < first_row)]
    }
}
