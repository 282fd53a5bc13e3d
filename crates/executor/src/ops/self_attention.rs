//! `softmax(Q K' / sqrt(dim)) V` for each sample and head, where `dim = width / heads`.
//!
//! ```text
//! x         [positions, 3 * width]    Q, K and V side by side
//! queries   [width, padded]           one sample's Q, transposed
//! weights   [length, padded]          one head's attention, with a column for each query
//! mixed     [width, padded]           one sample's output, transposed
//! y         [positions, width]
//! ```
//!
//! `length` is the sample's number of positions, and `padded` that up to a whole vector. On
//! transposes, the products are as wide as the sequence however narrow a head is, and the softmax
//! runs down whole vectors. The weights of one head are all that exists at a time: the backward pass
//! computes them again.

use xdl_graph::ops::SelfAttention;
use xdl_kernels::{Epilogue, Isa, Matrix, Rhs, View};

use super::heads::{heads, transpose_padded};
use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for SelfAttention {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, scratch, .. } = args;
        let [queries, weights, mixed, ..] = scratch;
        let isa = context.isa;
        let x = &values[self.input];
        let width = out.cols();
        for (_, span) in chunk.sequences(context.graph, node) {
            transpose_padded(isa, x.block(span.clone(), 0..width), queries);
            let padded = queries.cols();
            mixed.resize(width, padded);
            for head in heads(self.heads, width) {
                let k = x.block(span.clone(), head.k);
                let v = x.block(span.clone(), head.v);
                attend(isa, k, queries.block(head.q.clone(), 0..padded), weights);
                let head_mixed = mixed.block_mut(head.q, 0..padded);
                isa.gemm(v.t(), Rhs::View(weights.view()), head_mixed, Epilogue::default());
            }
            isa.transpose(mixed.block(0..width, 0..span.len()), out.block_mut(span, 0..width));
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, chunk, node, values, d_out, mut d_inputs, scratch, .. } = args;
        let [queries, weights, d_mixed, d_weights, d_queries, _] = scratch;
        let isa = context.isa;
        let x = &values[self.input];
        let dx = d_inputs.exclusive(self.input);
        let width = d_out.cols();
        let plain = Epilogue::default();
        for (_, span) in chunk.sequences(context.graph, node) {
            transpose_padded(isa, x.block(span.clone(), 0..width), queries);
            transpose_padded(isa, d_out.block(span.clone(), 0..width), d_mixed);
            let length = span.len();
            let padded = queries.cols();
            d_weights.resize(length, padded);
            d_queries.resize(width, padded);
            for head in heads(self.heads, width) {
                let q = x.block(span.clone(), head.q.clone());
                let k = x.block(span.clone(), head.k.clone());
                let v = x.block(span.clone(), head.v.clone());
                let scale = attend(isa, k, queries.block(head.q.clone(), 0..padded), weights);

                let d_head_mixed = d_mixed.block(head.q.clone(), 0..padded);
                isa.gemm(v, Rhs::View(d_head_mixed), d_weights.view_mut(), plain);
                let dy = d_out.block(span.clone(), head.q.clone());
                let dv = dx.block_mut(span.clone(), head.v);
                isa.gemm(weights.block(0..length, 0..length), Rhs::View(dy), dv, plain);

                // From here on, `d_weights` is the gradient of the dot products.
                isa.softmax_columns_backward(scale, weights.view(), d_weights.view_mut());
                let d_head_queries = d_queries.block_mut(head.q, 0..padded);
                isa.gemm(k.t(), Rhs::View(d_weights.view()), d_head_queries, plain);
                let dk = dx.block_mut(span.clone(), head.k);
                isa.gemm(d_weights.block(0..length, 0..length), Rhs::View(q), dk, plain);
            }
            isa.transpose(d_queries.block(0..width, 0..length), dx.block_mut(span, 0..width));
        }
    }
}

/// Fills one head's `weights`, and returns the scale of its dot products.
fn attend(isa: Isa, keys: View, queries: View, weights: &mut Matrix) -> f32 {
    let scale = (keys.ncols() as f32).sqrt().recip();
    weights.resize(keys.nrows(), queries.ncols());
    isa.gemm(keys, Rhs::View(queries), weights.view_mut(), Epilogue::default());
    isa.softmax_columns(scale, weights.view_mut());
    scale
}
