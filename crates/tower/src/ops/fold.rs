//! DIN's first attention layer, folded. With `W = [Wq, Wk, Wd, Wp]`, each `[units, width]`:
//!
//! ```text
//! W [q, k, q - k, q * k] + b  =  (Wk - Wd + Wp diag(q)) k  +  ((Wq + Wd) q + b)
//! ```
//!
//! Both brackets are the same for all of a sample's keys, so each key costs a quarter of the plain
//! product, and the concatenation is never built.

use ndarray::{Axis, s};
use xdl_kernels::{Activation, Epilogue, Isa, Matrix, Rhs, View};

use super::{Backward, Forward, matrix_mut};

pub(crate) struct Fold {
    pub query: usize,
    pub keys: usize,
    pub weight: usize,
    pub bias: usize,
    pub activation: Activation,
}

/// The matrices of the formula, each also transposed.
#[derive(Default)]
pub(crate) struct Folded {
    query: [Matrix; 2],
    keys: [Matrix; 2],
    product: [Matrix; 2],
}

const PLAIN: usize = 0;
const TRANSPOSED: usize = 1;

impl Folded {
    pub fn prepare(&mut self, isa: Isa, weight: View) {
        let (units, width) = (weight.nrows(), weight.ncols() / 4);
        let [q, k, d, p] =
            [0, 1, 2, 3].map(|part| weight.slice(s![.., part * width..(part + 1) * width]));
        for ([plain, transposed], base, sign) in
            [(&mut self.query, q, 1.0), (&mut self.keys, k, -1.0), (&mut self.product, p, 0.0)]
        {
            plain.resize(units, width);
            transposed.resize(width, units);
            isa.assign(base, plain.view_mut(), false);
            plain.view_mut().scaled_add(sign, &d);
            isa.transpose(plain.view(), transposed.view_mut());
        }
    }
}

impl Fold {
    pub fn forward(&self, Forward { pass, chunk, node, values, out, temporaries, .. }: Forward) {
        let (isa, folded) = (pass.isa, &pass.weights.prepared[node].folded);
        let (q, k) = (&values[self.query], &values[self.keys]);
        let (units, width) = (out.cols(), k.cols());
        let [constants, matrix, ..] = temporaries;
        constants.resize(q.rows(), units);
        matrix.resize(width, units);

        let bias = Epilogue { bias: Some(pass.parameter(self.bias)), ..Epilogue::default() };
        isa.gemm(q.view(), Rhs::View(folded.query[TRANSPOSED].view()), constants.view_mut(), bias);
        for (sample, span) in chunk.sequences(pass.graph, node) {
            isa.add_scaled_rows(
                folded.keys[TRANSPOSED].view(),
                folded.product[TRANSPOSED].view(),
                q.row(sample),
                matrix.view_mut(),
            );
            let epilogue = Epilogue {
                accumulate: false,
                bias: Some(constants.row(sample)),
                activation: self.activation,
            };
            isa.gemm(
                k.block(span.clone(), 0..width),
                Rhs::View(matrix.view()),
                out.block_mut(span, 0..units),
                epilogue,
            );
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
            mut d_inputs,
            mut d_parameters,
            temporaries,
            ..
        }: Backward,
    ) {
        let (isa, folded) = (pass.isa, &pass.weights.prepared[node].folded);
        let (q, k) = (&values[self.query], &values[self.keys]);
        let (units, width) = (d_out.cols(), k.cols());
        let [d_constants, matrix, d_matrix, d_keys_matrix, d_product_matrix, dq] = temporaries;
        d_constants.resize_zeroed(q.rows(), units);
        dq.resize_zeroed(q.rows(), width);
        for buffer in [&mut *matrix, d_matrix, d_keys_matrix, d_product_matrix] {
            buffer.resize_zeroed(units, width);
        }

        let mut dk = d_inputs.target(self.keys);
        for (sample, span) in chunk.sequences(pass.graph, node) {
            isa.activate_backward(
                self.activation,
                values[node].block(span.clone(), 0..units),
                d_out.block_mut(span.clone(), 0..units),
            );
            let (g, query, product) =
                (d_out.block(span.clone(), 0..units), q.row(sample), folded.product[PLAIN].view());
            isa.add_column_sums(g, d_constants.row_mut(sample));
            isa.gemm(
                g.t(),
                Rhs::View(k.block(span.clone(), 0..width)),
                d_matrix.view_mut(),
                Epilogue::default(),
            );
            let sums = (d_keys_matrix.view_mut(), d_product_matrix.view_mut(), dq.row_mut(sample));
            isa.add_scaled_columns_backward(d_matrix.view(), (product, query), sums);
            if let Some((dk, begun)) = &mut dk {
                isa.add_scaled_columns(
                    folded.keys[PLAIN].view(),
                    product,
                    query,
                    matrix.view_mut(),
                );
                isa.gemm(
                    g,
                    Rhs::View(matrix.view()),
                    dk.block_mut(span, 0..width),
                    Epilogue::accumulate(*begun),
                );
            }
        }
        isa.gemm(
            d_constants.view(),
            Rhs::View(folded.query[PLAIN].view()),
            dq.view_mut(),
            Epilogue::accumulate(true),
        );
        d_inputs.add(self.query, dq.view());
        isa.add_column_sums(d_constants.view(), d_parameters.of(self.bias));

        let d_query_matrix = d_matrix;
        isa.gemm(
            d_constants.view().t(),
            Rhs::View(q.view()),
            d_query_matrix.view_mut(),
            Epilogue::default(),
        );
        let d_difference_matrix = matrix;
        isa.assign(d_query_matrix.view(), d_difference_matrix.view_mut(), false);
        d_difference_matrix.view_mut().scaled_add(-1.0, &d_keys_matrix.view());
        let mut d_weight = matrix_mut(d_parameters.of(self.weight), 4 * width);
        let parts = [d_query_matrix, d_keys_matrix, d_difference_matrix, d_product_matrix];
        for (part, columns) in parts.into_iter().zip(d_weight.axis_chunks_iter_mut(Axis(1), width))
        {
            isa.assign(part.view(), columns, false);
        }
    }
}
