//! `y = sum of weight[i] * field[i]`, where the weights are `softmax(gate)`, or all 1.
//!
//! ```text
//! x         [rows, fields * dim]
//! gate      [rows, fields]
//! weights   [rows, fields]          they are saved
//! y         [rows, dim]
//! ```

use xdl_graph::ops::SumFields;
use xdl_kernels::Matrix;

use crate::context::{Backward, CpuOp, Forward};
use crate::math::{dot, matrix};

impl CpuOp for SumFields {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, saved: all_weights, .. } = args;
        let x = &values[self.input];
        let dim = out.cols();
        all_weights.resize(x.rows(), x.cols() / dim);
        for row in 0..out.rows() {
            let weights = all_weights.row_mut(row);
            match self.gate {
                Some(gate) => context.isa.softmax(values[gate].row(row), weights),
                None => weights.fill(1.0),
            }
            let y = out.row_mut(row);
            if dim == 1 {
                y[0] = dot(x.row(row), weights);
                continue;
            }
            y.fill(0.0);
            for (field, weight) in x.row(row).chunks_exact(dim).zip(&*weights) {
                for (y, x) in y.iter_mut().zip(field) {
                    *y += weight * x;
                }
            }
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, values, d_out, saved: all_weights, mut d_inputs, .. } = args;
        if let Some(d_input) = d_inputs.accumulator(self.input) {
            add_field_gradients(d_out, all_weights, d_input);
        }
        let Some(gate) = self.gate else { return };
        let [d_gate, ..] = args.scratch;
        d_gate.resize(all_weights.rows(), all_weights.cols());
        for row in 0..d_out.rows() {
            // The row is the weights' gradient at first, which then goes back through the softmax.
            let gradient = d_gate.row_mut(row);
            let fields = matrix(values[self.input].row(row), d_out.cols());
            context.isa.row_dots(fields, d_out.row(row), gradient);
            let weights = all_weights.row(row);
            let mean = dot(weights, gradient);
            for (g, weight) in gradient.iter_mut().zip(weights) {
                *g = weight * (*g - mean);
            }
        }
        d_inputs.add(gate, d_gate.view());
    }
}

/// `d_field[i] += weight[i] * dy`.
fn add_field_gradients(d_out: &Matrix, weights: &Matrix, d_input: &mut Matrix) {
    let dim = d_out.cols();
    for row in 0..d_out.rows() {
        let dx = d_input.row_mut(row);
        // Fields of one number make one long loop, which compiles to vectors.
        if let [dy] = d_out.row(row) {
            for (dx, weight) in dx.iter_mut().zip(weights.row(row)) {
                *dx += weight * dy;
            }
            continue;
        }
        for (d_field, weight) in dx.chunks_exact_mut(dim).zip(weights.row(row)) {
            for (dx, dy) in d_field.iter_mut().zip(d_out.row(row)) {
                *dx += weight * dy;
            }
        }
    }
}
