//! A GRU over jagged sequences.
//!
//! ```text
//! x           [positions, 3 * units]    the inputs' products for the three gates
//! attention   [positions, 1]
//! weight      [3 * units, units]
//! cells       [positions, 5 * units]    step by step, as `Isa::gru_cell` lays them out; they are saved
//! y           [positions, units]        or with attention, [samples, units]
//!
//! sample A  a0 a1 a2 a3        step 0   a0 c0 b0     The longest samples come first, so those that
//! sample B  b0           ->    step 1   a1 c1        are still running are the first rows of each
//! sample C  c0 c1              step 2   a2           step, and a step is one product.
//! ```

use std::cmp::Reverse;
use std::ops::Range;

use xdl_graph::ops::Gru;
use xdl_graph::{Graph, NodeId};
use xdl_kernels::{Epilogue, Rhs};

use crate::chunk::Chunk;
use crate::context::{Backward, CpuOp, Forward};
use crate::math::matrix_mut;

/// A chunk's positions in the order of time.
struct Schedule {
    /// The samples that have any positions, the longest first. Each has that row of the states.
    sequences: Vec<Sequence>,
    /// For each time step, its rows of the cells.
    steps: Vec<Range<usize>>,
}

struct Sequence {
    sample: usize,
    positions: Range<usize>,
}

impl Schedule {
    fn new(graph: &Graph, chunk: &Chunk, input: NodeId) -> Schedule {
        let mut sequences = Vec::new();
        for (sample, positions) in chunk.sequences(graph, input) {
            sequences.push(Sequence { sample, positions });
        }
        sequences.sort_by_key(|sequence| Reverse(sequence.positions.len()));
        let longest = sequences.first().map_or(0, |sequence| sequence.positions.len());
        let mut steps = Vec::with_capacity(longest);
        let mut start = 0;
        for step in 0..longest {
            let running = sequences.partition_point(|sequence| sequence.positions.len() > step);
            steps.push(start..start + running);
            start += running;
        }
        Schedule { sequences, steps }
    }
}

impl CpuOp for Gru {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, values, out, saved: cells, scratch, .. } = args;
        let [states, ..] = scratch;
        let isa = context.isa;
        let x = &values[self.input];
        let attention = self.attention.map(|node| values[node].column());
        let units = out.cols();
        let schedule = Schedule::new(context.graph, chunk, self.input);
        let weight = Rhs::Packed(&context.weights.packed(self.weight).forward);
        let with_bias =
            Epilogue { bias: Some(context.parameter(self.bias)), ..Epilogue::default() };
        cells.resize(x.rows(), 5 * units);
        states.resize_zeroed(schedule.sequences.len(), units);

        for (step, rows) in schedule.steps.iter().enumerate() {
            let previous = states.block(0..rows.len(), 0..units);
            isa.gemm(previous, weight, cells.block_mut(rows.clone(), 0..3 * units), with_bias);
            isa.assign(previous, cells.block_mut(rows.clone(), 4 * units..5 * units), false);
            for (rank, sequence) in schedule.sequences[..rows.len()].iter().enumerate() {
                let position = sequence.positions.start + step;
                let factor = attention.map_or(1.0, |attention| attention[position]);
                let state = states.row_mut(rank);
                isa.gru_cell(x.row(position), factor, cells.row_mut(rows.start + rank), state);
                if attention.is_none() {
                    out.row_mut(position).copy_from_slice(state);
                }
            }
        }
        if attention.is_some() {
            out.resize_zeroed(out.rows(), units);
            for (rank, sequence) in schedule.sequences.iter().enumerate() {
                out.row_mut(sequence.sample).copy_from_slice(states.row(rank));
            }
        }
    }

    /// Each cell's first `3 * units` columns become the gradient of the state's product.
    fn backward(&self, args: Backward) {
        let Backward { context, chunk, values, d_out, saved: cells, mut d_inputs, .. } = args;
        let mut d_parameters = args.d_parameters;
        let [d_states, d_attention, ..] = args.scratch;
        let isa = context.isa;
        let attention = self.attention.map(|node| values[node].column());
        let units = d_out.cols();
        let schedule = Schedule::new(context.graph, chunk, self.input);
        let weight = Rhs::Packed(&context.weights.packed(self.weight).backward);
        let dx = d_inputs.exclusive(self.input);
        d_states.resize_zeroed(schedule.sequences.len(), units);
        d_attention.resize(dx.rows(), 1);

        if attention.is_some() {
            for (rank, sequence) in schedule.sequences.iter().enumerate() {
                d_states.row_mut(rank).copy_from_slice(d_out.row(sequence.sample));
            }
        }
        for (step, rows) in schedule.steps.iter().enumerate().rev() {
            for (rank, sequence) in schedule.sequences[..rows.len()].iter().enumerate() {
                let position = sequence.positions.start + step;
                let d_state = d_states.row_mut(rank);
                if attention.is_none() {
                    for (d_state, dy) in d_state.iter_mut().zip(d_out.row(position)) {
                        *d_state += dy;
                    }
                }
                let factor = attention.map_or(1.0, |attention| attention[position]);
                let cell = cells.row_mut(rows.start + rank);
                let d_factor = isa.gru_cell_backward(factor, cell, d_state, dx.row_mut(position));
                d_attention.column_mut()[position] = d_factor;
            }
            let d_products = cells.block(rows.clone(), 0..3 * units);
            let d_previous = d_states.block_mut(0..rows.len(), 0..units);
            isa.gemm(d_products, weight, d_previous, Epilogue::accumulate(true));
        }

        let d_products = cells.block(0..cells.rows(), 0..3 * units);
        let previous = cells.block(0..cells.rows(), 4 * units..5 * units);
        isa.add_column_sums(d_products, d_parameters.of(self.bias));
        let d_weight = matrix_mut(d_parameters.of(self.weight), units);
        isa.gemm(d_products.t(), Rhs::View(previous), d_weight, Epilogue::default());
        if let Some(attention) = self.attention {
            d_inputs.add(attention, d_attention.view());
        }
    }
}
