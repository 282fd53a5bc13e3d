//! A GRU over jagged sequences, and the loss that teaches its states to foresee the next input.
//!
//! ```text
//! sample A  a0 a1 a2 a3        step 0   a0 c0 b0     The longest samples come first, so those that
//! sample B  b0           ->    step 1   a1 c1        are still running are the first rows of each
//! sample C  c0 c1              step 2   a2           step, and a step is one product.
//! ```

use std::cmp::Reverse;
use std::ops::Range;

use ndarray::Axis;
use xdl_kernels::{Epilogue, Rhs};

use super::{Backward, Forward, Pass, dot, matrix_mut};
use crate::chunk::Chunk;

pub(crate) struct Gru {
    /// The inputs' products for the three gates: `[positions, 3 * units]`.
    pub input: usize,
    /// A weight for each position's update. With it, only each sample's last state is put out.
    pub attention: Option<usize>,
    pub weight: usize,
    pub bias: usize,
}

/// A chunk's positions, step by step.
struct Steps {
    /// Each sample that has any, and its positions.
    samples: Vec<(usize, Range<usize>)>,
    /// Each step's rows among all steps'.
    rows: Vec<Range<usize>>,
}

impl Steps {
    fn new(pass: Pass, chunk: &Chunk, node: usize) -> Steps {
        let mut samples: Vec<_> = chunk.sequences(pass.graph, node).collect();
        samples.sort_by_key(|(_, span)| Reverse(span.len()));
        let (longest, mut end) = (samples.first().map_or(0, |(_, span)| span.len()), 0);
        let rows = (0..longest).map(|step| {
            let start = end;
            end += samples.partition_point(|(_, span)| span.len() > step);
            start..end
        });
        Steps { rows: rows.collect(), samples }
    }
}

impl Gru {
    pub fn forward(
        &self,
        Forward { pass, chunk, node, values, out, memory: cells, temporaries }: Forward,
    ) {
        let (isa, x, units, steps) =
            (pass.isa, &values[self.input], out.cols(), Steps::new(pass, chunk, self.input));
        let (attention, states) =
            (self.attention.map(|node| values[node].column()), &mut temporaries[0]);
        let epilogue = Epilogue { bias: Some(pass.parameter(self.bias)), ..Epilogue::default() };
        cells.resize(x.rows(), 5 * units);
        states.resize_zeroed(steps.samples.len(), units);
        for (step, rows) in steps.rows.iter().enumerate() {
            let (last, weight) = (
                states.block(0..rows.len(), 0..units),
                Rhs::Packed(&pass.weights.prepared[node].forward),
            );
            isa.gemm(last, weight, cells.block_mut(rows.clone(), 0..3 * units), epilogue);
            isa.assign(last, cells.block_mut(rows.clone(), 4 * units..5 * units), false);
            for (at, (row, (_, span))) in rows.clone().zip(&steps.samples).enumerate() {
                let (position, state) = (span.start + step, states.row_mut(at));
                isa.gru_cell(
                    x.row(position),
                    attention.map_or(1.0, |all| all[position]),
                    cells.row_mut(row),
                    state,
                );
                if attention.is_none() {
                    out.row_mut(position).copy_from_slice(state);
                }
            }
        }
        if attention.is_some() {
            out.resize_zeroed(out.rows(), units);
            for (at, (sample, _)) in steps.samples.iter().enumerate() {
                out.row_mut(*sample).copy_from_slice(states.row(at));
            }
        }
    }

    pub fn backward(
        &self,
        Backward {
            pass,
            chunk,
            node,
            values,
            d_out,
            memory: cells,
            mut d_inputs,
            mut d_parameters,
            temporaries,
        }: Backward,
    ) {
        let (isa, units, steps) = (pass.isa, d_out.cols(), Steps::new(pass, chunk, self.input));
        let (attention, [d_states, d_attention, ..]) =
            (self.attention.map(|node| values[node].column()), temporaries);
        let (dx, begun) = d_inputs.target(self.input).expect("a product that trains");
        assert!(!begun, "nothing else reads it");
        d_states.resize_zeroed(steps.samples.len(), units);
        d_attention.resize(dx.rows(), 1);
        for (at, (sample, _)) in steps.samples.iter().enumerate().filter(|_| attention.is_some()) {
            d_states.row_mut(at).copy_from_slice(d_out.row(*sample));
        }
        for (step, rows) in steps.rows.iter().enumerate().rev() {
            for (at, (row, (_, span))) in rows.clone().zip(&steps.samples).enumerate() {
                let (position, g) = (span.start + step, d_states.row_mut(at));
                if attention.is_none() {
                    g.iter_mut().zip(d_out.row(position)).for_each(|(g, own)| *g += own);
                }
                let weight = attention.map_or(1.0, |all| all[position]);
                d_attention.column_mut()[position] =
                    isa.gru_cell_backward(weight, cells.row_mut(row), g, dx.row_mut(position));
            }
            let (g, weight) = (
                cells.block(rows.clone(), 0..3 * units),
                Rhs::Packed(&pass.weights.prepared[node].backward),
            );
            isa.gemm(
                g,
                weight,
                d_states.block_mut(0..rows.len(), 0..units),
                Epilogue::accumulate(true),
            );
        }
        let (g, last) = (
            cells.block(0..cells.rows(), 0..3 * units),
            cells.view().split_at(Axis(1), 4 * units).1,
        );
        isa.add_column_sums(g, d_parameters.of(self.bias));
        isa.gemm(
            g.t(),
            Rhs::View(last),
            matrix_mut(d_parameters.of(self.weight), units),
            Epilogue::default(),
        );
        self.attention.inspect(|&node| d_inputs.add(node, d_attention.view()));
    }
}

/// Each position's share of the batch's mean of
/// `-ln sigmoid(state . next input) - ln(1 - sigmoid(state . next negative))`.
pub(crate) struct NextLoss {
    pub states: usize,
    /// The inputs, and the negatives.
    pub items: [usize; 2],
}

impl NextLoss {
    pub fn forward(&self, Forward { pass, chunk, node, values, out, memory: slopes, .. }: Forward) {
        let segments =
            &pass.inputs.batch.sparse[pass.graph.nodes[node].axis.expect("a sequence")].segments;
        let pairs: u32 =
            segments.windows(2).map(|pair| (pair[1] - pair[0]).saturating_sub(1)).sum();
        out.resize_zeroed(out.rows(), 1);
        slopes.resize(out.rows(), 2);
        for at in chunk.sequences(pass.graph, node).flat_map(|(_, span)| span.start..span.end - 1) {
            let mut likelihood = 1.0;
            for (which, sign) in [-1.0, 1.0].into_iter().enumerate() {
                let wrong =
                    sign * dot(values[self.states].row(at), values[self.items[which]].row(at + 1));
                let e = (-wrong.abs()).exp();
                slopes.row_mut(at)[which] =
                    sign * if wrong > 0.0 { 1.0 } else { e } / (1.0 + e) / pairs as f32;
                out.column_mut()[at] += wrong.max(0.0) / pairs as f32;
                likelihood *= 1.0 + e;
            }
            out.column_mut()[at] += likelihood.ln() / pairs as f32;
        }
    }

    pub fn backward(
        &self,
        Backward { pass, chunk, node, values, d_out, memory: slopes, mut d_inputs, .. }: Backward,
    ) {
        for (which, items) in self.items.into_iter().enumerate() {
            for ((this, ahead), other) in [((self.states, 0), items), ((items, 1), self.states)] {
                let Some(gradient) = d_inputs.sum(this) else { continue };
                pass.isa.vectorize(
                    #[inline(always)]
                    || {
                        for (_, span) in chunk.sequences(pass.graph, node) {
                            for at in span.start..span.end - 1 {
                                let (slope, x) = (
                                    d_out.column()[at] * slopes.row(at)[which],
                                    values[other].row(at + 1 - ahead),
                                );
                                gradient
                                    .row_mut(at + ahead)
                                    .iter_mut()
                                    .zip(x)
                                    .for_each(|(sum, x)| *sum += slope * x);
                            }
                        }
                    },
                );
            }
        }
    }
}
