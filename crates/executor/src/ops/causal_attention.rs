//! Attention to a position itself and those before it, with biases for their distance and their time.
//!
//! ```text
//! x         [positions, 3 * width]    Q, K and V side by side
//! keys      [width, padded]           one sample's K, transposed
//! weights   [block, end]              one head's attention of a block of queries
//! y         [positions, width]
//! ```
//!
//! A block of queries meets only the keys up to its own `end`, so about half of the products are left
//! out. Its weights are all that exists at a time: the backward pass computes them again.

use std::ops::Range;

use xdl_graph::ops::{CausalAttention, TIME_BUCKETS, Weighting};
use xdl_kernels::{Activation, Epilogue, Isa, Matrix, Rhs, View};

use super::heads::{Head, heads, transpose_padded};
use crate::context::{Backward, Context, CpuOp, Forward};
use crate::math::{dot, multiply, rescale};

const BLOCK_QUERIES: usize = 48;

/// One sample, as its blocks of queries see it.
struct Sequence<'a> {
    isa: Isa,
    op: &'a CausalAttention,
    x: &'a Matrix,
    /// Its rows of `x`.
    span: Range<usize>,
    scale: f32,
    position_bias: &'a [f32],
    /// Empty without a time bias, and so is `times`.
    time_bias: &'a [f32],
    /// Each position's time since the first.
    times: Vec<f64>,
}

/// The bucket of the time between two positions: the exponent of `1 + time`, and one more bit.
#[inline(always)]
fn bucket(later: f64, earlier: f64) -> usize {
    let bits = (1.0 + (later - earlier).abs()).to_bits() - 1f64.to_bits();
    ((bits >> 51) as usize).min(TIME_BUCKETS - 1)
}

impl<'a> Sequence<'a> {
    fn new(
        op: &'a CausalAttention,
        context: Context<'a>,
        values: &'a [Matrix],
        sample: usize,
        span: Range<usize>,
    ) -> Sequence<'a> {
        let x = &values[op.input];
        let mut times = Vec::new();
        if let Some(time_bias) = &op.time_bias {
            let gaps = values[time_bias.gaps].row(sample);
            times.push(0.0);
            for &gap in &gaps[gaps.len() + 1 - span.len()..] {
                times.push(times[times.len() - 1] + f64::from(gap));
            }
        }
        Sequence {
            isa: context.isa,
            op,
            x,
            span,
            scale: ((x.cols() / 3 / op.heads) as f32).sqrt().recip(),
            position_bias: context.parameter(op.position_bias),
            time_bias: op.time_bias.as_ref().map_or(&[], |time| context.parameter(time.bias)),
            times,
        }
    }

    /// Its positions, a block at a time.
    fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let length = self.span.len();
        (0..length)
            .step_by(BLOCK_QUERIES)
            .map(move |first| first..length.min(first + BLOCK_QUERIES))
    }

    /// The chunk's rows of some of its positions.
    fn rows(&self, positions: Range<usize>) -> Range<usize> {
        self.span.start + positions.start..self.span.start + positions.end
    }

    fn part(&self, positions: Range<usize>, columns: &Range<usize>) -> View<'a> {
        self.x.block(self.rows(positions), columns.clone())
    }

    /// Where a head's biases for the distances from `query` down to 0 lie.
    fn distances(&self, head: &Head, query: usize) -> Range<usize> {
        let first = head.index * (self.position_bias.len() / self.op.heads);
        first..first + query + 1
    }

    /// Fills `scores` for a block. A later position gets 0.
    fn scores(&self, head: &Head, block: Range<usize>, keys: &Matrix, scores: &mut Matrix) {
        let padded = block.end.next_multiple_of(8);
        scores.resize(block.len(), padded);
        let keys = Rhs::View(keys.block(head.q.clone(), 0..padded));
        let queries = self.part(block.clone(), &head.q);
        self.isa.gemm(queries, keys, scores.view_mut(), Epilogue::default());
        self.isa.vectorize(
            #[inline(always)]
            || {
                for (row, query) in block.enumerate() {
                    let (earlier, later) = scores.row_mut(row).split_at_mut(query + 1);
                    let biases = self.position_bias[self.distances(head, query)].iter().rev();
                    for (score, bias) in earlier.iter_mut().zip(biases) {
                        *score = *score * self.scale + bias;
                    }
                    for (score, &time) in earlier.iter_mut().zip(&self.times) {
                        *score += self.time_bias[bucket(self.times[query], time)];
                    }
                    later.fill(0.0);
                }
            },
        );
    }

    /// Makes a block's scores its weights, in place. With SiLU, `slopes` gets their derivatives.
    fn weigh(&self, block: Range<usize>, weights: &mut Matrix, slopes: &mut Matrix) {
        let isa = self.isa;
        if self.op.weighting == Weighting::Silu {
            slopes.resize(weights.rows(), weights.cols());
            isa.activate(Activation::Sigmoid, weights.view(), slopes.view_mut());
        }
        isa.vectorize(
            #[inline(always)]
            || {
                for (row, query) in block.enumerate() {
                    let weights = weights.row_mut(row);
                    if self.op.weighting == Weighting::Softmax {
                        let earlier = &mut weights[..=query];
                        let share = isa.exponentiate(earlier, f32::MIN).sum.recip();
                        rescale(earlier, share);
                        continue;
                    }
                    for (weight, slope) in weights.iter_mut().zip(slopes.row_mut(row)) {
                        let sigmoid = *slope;
                        *weight *= sigmoid;
                        *slope = sigmoid + *weight * (1.0 - sigmoid);
                    }
                }
            },
        );
    }

    /// Adds to the biases' gradients, and makes `d_scores` the gradient of the dot products.
    fn bias_gradients(
        &self,
        head: &Head,
        block: Range<usize>,
        d_scores: &mut Matrix,
        d_position_bias: &mut [f32],
        d_time_bias: &mut [f32],
    ) {
        self.isa.vectorize(
            #[inline(always)]
            || {
                for (row, query) in block.enumerate() {
                    let (earlier, later) = d_scores.row_mut(row).split_at_mut(query + 1);
                    for (d_score, &time) in earlier.iter().zip(&self.times) {
                        d_time_bias[bucket(self.times[query], time)] += d_score;
                    }
                    let d_biases = d_position_bias[self.distances(head, query)].iter_mut().rev();
                    for (d_score, d_bias) in earlier.iter_mut().zip(d_biases) {
                        *d_bias += *d_score;
                        *d_score *= self.scale;
                    }
                    later.fill(0.0);
                }
            },
        );
    }
}

/// Makes the gradient of one query's softmax that of its scores, in place. `mean` is the sum of the
/// weights times their gradients.
#[inline(always)]
fn softmax_backward(weights: &[f32], mean: f32, gradient: &mut [f32]) {
    for (gradient, weight) in gradient.iter_mut().zip(weights) {
        *gradient = (*gradient - mean) * weight;
    }
}

impl CpuOp for CausalAttention {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, scratch, .. } = args;
        let [keys, weights, slopes, ..] = scratch;
        let isa = context.isa;
        let width = out.cols();
        for (sample, span) in chunk.sequences(context.graph, node) {
            let sequence = Sequence::new(self, context, values, sample, span.clone());
            transpose_padded(isa, sequence.x.block(span, width..2 * width), keys);
            for head in heads(self.heads, width) {
                for block in sequence.blocks() {
                    sequence.scores(&head, block.clone(), keys, weights);
                    sequence.weigh(block.clone(), weights, slopes);
                    let weights = weights.block(0..block.len(), 0..block.end);
                    let v = Rhs::View(sequence.part(0..block.end, &head.v));
                    let y = out.block_mut(sequence.rows(block), head.q.clone());
                    isa.gemm(weights, v, y, Epilogue::default());
                }
            }
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, node, values, d_out, mut d_inputs, .. } = args;
        let Backward { mut d_parameters, scratch, .. } = args;
        let [keys, weights, slopes, transposed_values, d_scores, _] = scratch;
        let isa = context.isa;
        let dx = d_inputs.exclusive(self.input);
        dx.resize_zeroed(dx.rows(), dx.cols());
        let width = d_out.cols();
        let add = Epilogue::accumulate(true);
        let d_position_bias = d_parameters.of(self.position_bias);
        let mut d_time_bias = [0.0; TIME_BUCKETS];
        for (sample, span) in chunk.sequences(context.graph, node) {
            let sequence = Sequence::new(self, context, values, sample, span.clone());
            transpose_padded(isa, sequence.x.block(span.clone(), width..2 * width), keys);
            transpose_padded(isa, sequence.x.block(span, 2 * width..3 * width), transposed_values);
            for head in heads(self.heads, width) {
                for block in sequence.blocks() {
                    sequence.scores(&head, block.clone(), keys, weights);
                    sequence.weigh(block.clone(), weights, slopes);
                    let queries = sequence.rows(block.clone());
                    let dy = d_out.block(queries.clone(), head.q.clone());
                    d_scores.resize(weights.rows(), weights.cols());
                    let v = Rhs::View(transposed_values.block(head.q.clone(), 0..weights.cols()));
                    isa.gemm(dy, v, d_scores.view_mut(), Epilogue::default());
                    isa.vectorize(
                        #[inline(always)]
                        || {
                            for (row, query) in queries.clone().enumerate() {
                                let gradient = d_scores.row_mut(row);
                                if self.weighting == Weighting::Silu {
                                    multiply(gradient, slopes.row(row));
                                    continue;
                                }
                                let y = &values[node].row(query)[head.q.clone()];
                                let mean = dot(y, &d_out.row(query)[head.q.clone()]);
                                softmax_backward(weights.row(row), mean, gradient);
                            }
                        },
                    );
                    let own = block.clone();
                    sequence.bias_gradients(
                        &head,
                        own,
                        d_scores,
                        d_position_bias,
                        &mut d_time_bias,
                    );

                    let seen = sequence.rows(0..block.end);
                    let weights = weights.block(0..block.len(), 0..block.end);
                    let d_dots = d_scores.block(0..block.len(), 0..block.end);
                    let k = Rhs::View(sequence.part(0..block.end, &head.k));
                    let q = Rhs::View(sequence.part(block, &head.q));
                    isa.gemm(d_dots, k, dx.block_mut(queries, head.q.clone()), add);
                    isa.gemm(d_dots.t(), q, dx.block_mut(seen.clone(), head.k.clone()), add);
                    isa.gemm(weights.t(), Rhs::View(dy), dx.block_mut(seen, head.v.clone()), add);
                }
            }
        }
        if let Some(time_bias) = &self.time_bias {
            d_parameters.of(time_bias.bias).copy_from_slice(&d_time_bias);
        }
    }
}
