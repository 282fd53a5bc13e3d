//! The parts of a transformer that are not plain products.

use std::ops::Range;

use xdl_kernels::{Epilogue, Isa, Matrix, Rhs, View};

use super::{Backward, Forward};

/// Adds a learnt vector for each distance from a sequence's end. The last stands for all beyond it.
pub(crate) struct Positions {
    pub input: usize,
    pub table: usize,
}

/// Each of a sample's positions, with the numbers of its vector in the table.
fn places(
    span: Range<usize>,
    width: usize,
    floats: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    span.rev().enumerate().map(move |(distance, position)| {
        let start = (distance * width).min(floats - width);
        (position, start..start + width)
    })
}

impl Positions {
    pub fn forward(&self, Forward { pass, chunk, node, values, out, .. }: Forward) {
        let (table, width) = (pass.parameter(self.table), out.cols());
        for (position, own) in
            chunk.sequences(pass.graph, node).flat_map(|(_, span)| places(span, width, table.len()))
        {
            let terms = values[self.input].row(position).iter().zip(&table[own]);
            out.row_mut(position).iter_mut().zip(terms).for_each(|(y, (x, place))| *y = x + place);
        }
    }

    pub fn backward(
        &self,
        Backward { pass, chunk, node, d_out, mut d_inputs, mut d_parameters, .. }: Backward,
    ) {
        let (floats, d_table) = (pass.parameter(self.table).len(), d_parameters.of(self.table));
        for (position, own) in chunk
            .sequences(pass.graph, node)
            .flat_map(|(_, span)| places(span, d_out.cols(), floats))
        {
            d_table[own].iter_mut().zip(d_out.row(position)).for_each(|(sum, g)| *sum += g);
        }
        d_inputs.add(self.input, d_out.view());
    }
}

/// The sum of two nodes, with each row brought to a mean of 0 and a variance of 1.
pub(crate) struct Standardize {
    pub terms: [usize; 2],
}

impl Standardize {
    pub fn forward(&self, Forward { pass, values, out, memory: scales, .. }: Forward) {
        for (at, term) in self.terms.into_iter().enumerate() {
            pass.isa.assign(values[term].view(), out.view_mut(), at > 0);
        }
        scales.resize(out.rows(), 1);
        pass.isa.standardize_rows(out.view_mut(), scales.column_mut());
    }

    pub fn backward(
        &self,
        Backward { pass, node, values, d_out, memory: scales, mut d_inputs, .. }: Backward,
    ) {
        pass.isa.standardize_rows_backward(values[node].view(), scales.column(), d_out.view_mut());
        self.terms.into_iter().for_each(|term| d_inputs.add(term, d_out.view()));
    }
}

/// `softmax(Q K' / sqrt(dim)) V` for each sample and head, from rows of `[Q, K, V]`.
///
/// It works on transposes, with a column for each query. Then the products are as wide as the
/// sequence however narrow a head is, and the softmax runs down whole vectors. The weights of one
/// head are all that exists at a time: the way back computes them again.
pub(crate) struct SelfAttention {
    pub input: usize,
    pub heads: usize,
}

/// Zero columns up to a whole vector are cheaper than products with a ragged edge.
fn transpose_padded(isa: Isa, from: View, to: &mut Matrix) {
    to.resize_zeroed(from.ncols(), from.nrows().next_multiple_of(8));
    isa.transpose(from, to.block_mut(0..from.ncols(), 0..from.nrows()));
}

/// Fills `weights`, which is `[keys, queries]`, and returns the scale of the scores.
fn attend(isa: Isa, keys: View, queries: View, weights: &mut Matrix) -> f32 {
    let scale = (keys.ncols() as f32).sqrt().recip();
    weights.resize(keys.nrows(), queries.ncols());
    isa.gemm(keys, Rhs::View(queries), weights.view_mut(), Epilogue::default());
    isa.softmax_columns(scale, weights.view_mut());
    scale
}

impl SelfAttention {
    /// Each head's columns of the queries, the keys and the values.
    fn columns(&self, width: usize) -> impl Iterator<Item = [Range<usize>; 3]> {
        let dim = width / self.heads;
        (0..self.heads).map(move |head| {
            [0, 1, 2].map(|part| part * width + head * dim).map(|start| start..start + dim)
        })
    }

    pub fn forward(&self, Forward { pass, chunk, node, values, out, temporaries, .. }: Forward) {
        let (isa, x, width, [queries, weights, mixed, ..]) =
            (pass.isa, &values[self.input], out.cols(), temporaries);
        for (_, span) in chunk.sequences(pass.graph, node) {
            transpose_padded(isa, x.block(span.clone(), 0..width), queries);
            let (own, all) = (|columns| x.block(span.clone(), columns), 0..queries.cols());
            mixed.resize(width, all.end);
            for [q, k, v] in self.columns(width) {
                attend(isa, own(k), queries.block(q.clone(), all.clone()), weights);
                isa.gemm(
                    own(v).t(),
                    Rhs::View(weights.view()),
                    mixed.block_mut(q, all.clone()),
                    Epilogue::default(),
                );
            }
            isa.transpose(mixed.block(0..width, 0..span.len()), out.block_mut(span, 0..width));
        }
    }

    pub fn backward(
        &self,
        Backward { pass, chunk, node, values, d_out, mut d_inputs, temporaries, .. }: Backward,
    ) {
        let (isa, x, width, plain) =
            (pass.isa, &values[self.input], d_out.cols(), Epilogue::default());
        let [queries, weights, d_mixed, d_weights, d_queries, _] = temporaries;
        let (dx, begun) = d_inputs.target(self.input).expect("a product that trains");
        assert!(!begun, "nothing else reads it");
        for (_, span) in chunk.sequences(pass.graph, node) {
            transpose_padded(isa, x.block(span.clone(), 0..width), queries);
            transpose_padded(isa, d_out.block(span.clone(), 0..width), d_mixed);
            let (own, all, len) =
                (|columns| x.block(span.clone(), columns), 0..queries.cols(), span.len());
            d_weights.resize(len, all.end);
            d_queries.resize(width, all.end);
            for [q, k, v] in self.columns(width) {
                let scale =
                    attend(isa, own(k.clone()), queries.block(q.clone(), all.clone()), weights);
                isa.gemm(
                    own(v.clone()),
                    Rhs::View(d_mixed.block(q.clone(), all.clone())),
                    d_weights.view_mut(),
                    plain,
                );
                let g = Rhs::View(d_out.block(span.clone(), q.clone()));
                isa.gemm(weights.block(0..len, 0..len), g, dx.block_mut(span.clone(), v), plain);
                isa.softmax_columns_backward(scale, weights.view(), d_weights.view_mut());
                isa.gemm(
                    own(k.clone()).t(),
                    Rhs::View(d_weights.view()),
                    d_queries.block_mut(q.clone(), all.clone()),
                    plain,
                );
                isa.gemm(
                    d_weights.block(0..len, 0..len),
                    Rhs::View(own(q)),
                    dx.block_mut(span.clone(), k),
                    plain,
                );
            }
            isa.transpose(d_queries.block(0..width, 0..len), dx.block_mut(span, 0..width));
        }
    }
}
