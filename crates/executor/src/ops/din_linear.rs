//! `y = activation(W [q, k, q - k, q * k] + b)`, folded as `folded.rs` explains: for one sample, it
//! is a single matrix on the keys, plus a constant.
//!
//! ```text
//! q               [samples, width]
//! k               [positions, width]
//! W               [units, 4 * width]
//! constants       [samples, units]      (Wq + Wd) q + b
//! sample_weight   [units, width]        Wk - Wd + Wp diag(q), transposed in the forward pass
//! y               [positions, units]
//! ```

use ndarray::Axis;
use xdl_graph::ops::DinLinear;
use xdl_kernels::{Epilogue, Rhs};

use crate::context::{Backward, CpuOp, Forward};
use crate::math::{kernel_activation, matrix_mut};

impl CpuOp for DinLinear {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, scratch, .. } = args;
        let [constants, sample_weight, ..] = scratch;
        let isa = context.isa;
        let folded = &context.weights.packed(self.weight).folded;
        let activation = kernel_activation(self.activation);
        let queries = &values[self.query];
        let keys = &values[self.keys];
        let units = out.cols();
        let width = keys.cols();
        constants.resize(queries.rows(), units);
        sample_weight.resize(width, units);

        let with_bias =
            Epilogue { bias: Some(context.parameter(self.bias)), ..Epilogue::default() };
        let query_weight = Rhs::View(folded.query.transposed.view());
        isa.gemm(queries.view(), query_weight, constants.view_mut(), with_bias);
        for (sample, span) in chunk.sequences(context.graph, node) {
            isa.add_scaled_rows(
                folded.keys.transposed.view(),
                folded.product.transposed.view(),
                queries.row(sample),
                sample_weight.view_mut(),
            );
            let k = keys.block(span.clone(), 0..width);
            let y = out.block_mut(span, 0..units);
            let bias = Some(constants.row(sample));
            let epilogue = Epilogue { accumulate: false, bias, activation };
            isa.gemm(k, Rhs::View(sample_weight.view()), y, epilogue);
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, node, values, d_out, mut d_inputs, .. } = args;
        let mut d_parameters = args.d_parameters;
        let [d_constants, sample_weight, d_sample_weight, d_wk, d_wp, d_queries] = args.scratch;
        let isa = context.isa;
        let folded = &context.weights.packed(self.weight).folded;
        let activation = kernel_activation(self.activation);
        let queries = &values[self.query];
        let keys = &values[self.keys];
        let units = d_out.cols();
        let width = keys.cols();
        d_constants.resize_zeroed(queries.rows(), units);
        d_queries.resize_zeroed(queries.rows(), width);
        for buffer in [&mut *sample_weight, d_sample_weight, d_wk, d_wp] {
            buffer.resize_zeroed(units, width);
        }

        let wp = folded.product.plain.view();
        let mut d_keys = d_inputs.slot(self.keys);
        for (sample, span) in chunk.sequences(context.graph, node) {
            let y = values[node].block(span.clone(), 0..units);
            isa.activate_backward(activation, y, d_out.block_mut(span.clone(), 0..units));
            let dy = d_out.block(span.clone(), 0..units);
            let q = queries.row(sample);
            let k = keys.block(span.clone(), 0..width);
            isa.add_column_sums(dy, d_constants.row_mut(sample));
            isa.gemm(dy.t(), Rhs::View(k), d_sample_weight.view_mut(), Epilogue::default());
            let sums = (d_wk.view_mut(), d_wp.view_mut(), d_queries.row_mut(sample));
            isa.add_scaled_columns_backward(d_sample_weight.view(), (wp, q), sums);
            if let Some(d_keys) = &mut d_keys {
                isa.add_scaled_columns(folded.keys.plain.view(), wp, q, sample_weight.view_mut());
                let epilogue = Epilogue::accumulate(d_keys.accumulate);
                let dk = d_keys.gradient.block_mut(span, 0..width);
                isa.gemm(dy, Rhs::View(sample_weight.view()), dk, epilogue);
            }
        }
        let query_weight = Rhs::View(folded.query.plain.view());
        isa.gemm(
            d_constants.view(),
            query_weight,
            d_queries.view_mut(),
            Epilogue::accumulate(true),
        );
        d_inputs.add(self.query, d_queries.view());
        isa.add_column_sums(d_constants.view(), d_parameters.of(self.bias));

        // The samples are done with these two buffers, which now hold the other parts of dW.
        let d_wq = d_sample_weight;
        let d_wd = sample_weight;
        let q = Rhs::View(queries.view());
        isa.gemm(d_constants.view().t(), q, d_wq.view_mut(), Epilogue::default());
        isa.assign(d_wq.view(), d_wd.view_mut(), false);
        d_wd.view_mut().scaled_add(-1.0, &d_wk.view());
        let mut d_weight = matrix_mut(d_parameters.of(self.weight), 4 * width);
        let quarters = d_weight.axis_chunks_iter_mut(Axis(1), width);
        for (part, quarter) in [d_wq, d_wk, d_wd, d_wp].into_iter().zip(quarters) {
            isa.assign(part.view(), quarter, false);
        }
    }
}
