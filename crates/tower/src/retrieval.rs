//! The in-batch softmax: Yi et al., "Sampling-Bias-Corrected Neural Modeling for Large Corpus Item
//! Recommendations", 2019.
//!
//! ```text
//! logit[i][j] = dot(query[i], candidate[j]) / temperature - ln(frequency[j])
//! ```
//!
//! Row `i`'s class is `i`. The other rows that hold its candidate are no negatives, and are left out.

use xdl_batch::Batch;
use xdl_kernels::{Epilogue, Matrix, Packed, Pool, Rhs};

use crate::frame::Frame;
use crate::graph::Head;
use crate::log_sum_exp;

/// One task's loss over a whole batch.
#[derive(Default)]
pub(crate) struct InBatch {
    candidates: Matrix,
    transposed: Packed,
    /// By chunk.
    chunks: Vec<Rows>,
    slopes: Vec<Matrix>,
}

#[derive(Default)]
struct Rows {
    first: usize,
    loss: f64,
    /// Of `[query, candidate]`.
    gradient: Matrix,
}

impl InBatch {
    /// The head's value is `[query, candidate]`, and the task's label each candidate's log frequency.
    pub fn compute(
        &mut self,
        pool: &Pool,
        batch: &Batch,
        (task, head): (usize, &Head),
        frames: &[Frame],
    ) {
        let (isa, InBatch { candidates, transposed, chunks, slopes }) = (pool.isa(), self);
        let (dim, scale) = (frames[0].values[head.logits].cols() / 2, head.temperature.recip());
        let half = |chunk: usize, half: usize| {
            let pairs = &frames[chunk].values[head.logits];
            pairs.block(0..pairs.rows(), half * dim..(half + 1) * dim)
        };
        candidates.resize(batch.rows, dim);
        for (chunk, frame) in frames.iter().enumerate() {
            isa.assign(
                half(chunk, 1),
                candidates.block_mut(frame.chunk.samples.clone(), 0..dim),
                false,
            );
        }
        transposed.pack(isa, candidates.view().t());
        chunks.resize_with(frames.len(), Rows::default);
        slopes.resize_with(frames.len(), Matrix::default);
        let (frequencies, groups) = (&batch.labels[task].values, &batch.groups[task]);
        let ids: Vec<u64> = (0..batch.rows)
            .map(|row| groups.span(row..row + 1).next().map_or(0, |at| groups.ids[at]))
            .collect();

        pool.map(chunks.iter_mut().zip(&mut *slopes).enumerate(), |(chunk, (own, slopes))| {
            let (samples, mut logits) =
                (frames[chunk].chunk.samples.clone(), vec![0.0; batch.rows]);
            (own.first, own.loss) = (samples.start, 0.0);
            slopes.resize(samples.len(), batch.rows);
            own.gradient.resize(samples.len(), 2 * dim);
            isa.gemm(
                half(chunk, 0),
                Rhs::Packed(transposed),
                slopes.view_mut(),
                Epilogue::default(),
            );
            for (row, sample) in samples.clone().enumerate() {
                let (row, weight) = (
                    slopes.row_mut(row),
                    batch.weights[task].values.get(sample).unwrap_or(&1.0) / batch.rows as f32,
                );
                if frequencies[sample].is_nan() {
                    row.fill(0.0);
                    continue;
                }
                for ((logit, dot), (frequency, id)) in
                    logits.iter_mut().zip(&*row).zip(frequencies.iter().zip(&ids))
                {
                    *logit = if *id == ids[sample] || frequency.is_nan() {
                        f32::NEG_INFINITY
                    } else {
                        dot * scale - frequency
                    };
                }
                logits[sample] = row[sample] * scale - frequencies[sample];
                isa.softmax(&logits, row);
                // A probability this small has been clamped, or flushed to 0.
                let loss = if row[sample] > 1e-30 {
                    -row[sample].ln()
                } else {
                    log_sum_exp(&logits) - logits[sample]
                };
                own.loss += f64::from(weight * loss);
                row[sample] -= 1.0;
                row.iter_mut().for_each(|slope| *slope *= head.loss_weight * weight * scale);
            }
            let d_queries = own.gradient.block_mut(0..samples.len(), 0..dim);
            isa.gemm(slopes.view(), Rhs::View(candidates.view()), d_queries, Epilogue::default());
        });
        pool.for_each(chunks, |chunk, own| {
            let samples = &frames[chunk].chunk.samples;
            for (other, slopes) in slopes.iter().enumerate() {
                let (slopes, d_candidates) = (
                    slopes.block(0..slopes.rows(), samples.clone()),
                    own.gradient.block_mut(0..samples.len(), dim..2 * dim),
                );
                isa.gemm(
                    slopes.t(),
                    Rhs::View(half(other, 0)),
                    d_candidates,
                    Epilogue::accumulate(other > 0),
                );
            }
        });
    }

    /// The share of the loss, and the gradient, of the chunk that starts at this row.
    pub fn of_chunk(&self, first: usize) -> (f64, &Matrix) {
        let own = &self.chunks[self.chunks.partition_point(|chunk| chunk.first < first)];
        (own.loss, &own.gradient)
    }
}
