//! The dot products of all pairs of fields. Each row is `X: [fields, dim]`.

use xdl_kernels::{Epilogue, Rhs};

use super::{Backward, Forward, matrix, matrix_mut};

/// The part of `X X'` below the diagonal, row by row.
pub(crate) struct Interaction {
    pub input: usize,
    pub fields: usize,
    pub dim: usize,
}

/// Where the pairs of `field` with the earlier fields are in the output.
fn pairs(field: usize) -> std::ops::Range<usize> {
    field * (field - 1) / 2..field * (field + 1) / 2
}

impl Interaction {
    pub fn forward(&self, Forward { pass, values, out, temporaries, .. }: Forward) {
        let [transposed, gram, ..] = temporaries;
        // Zero columns up to a whole vector are cheaper than a product with a ragged edge.
        let padded = self.fields.next_multiple_of(8);
        transposed.resize_zeroed(self.dim, padded);
        gram.resize(self.fields, padded);
        for row in 0..out.rows() {
            let x = matrix(values[self.input].row(row), self.dim);
            pass.isa.transpose(x, transposed.block_mut(0..self.dim, 0..self.fields));
            pass.isa.gemm(x, Rhs::View(transposed.view()), gram.view_mut(), Epilogue::default());
            let out = out.row_mut(row);
            (1..self.fields)
                .for_each(|field| out[pairs(field)].copy_from_slice(&gram.row(field)[..field]));
        }
    }

    /// `dX = (G + G') X`, where `G` holds the output's gradient below its diagonal.
    pub fn backward(
        &self,
        Backward { pass, values, d_out, mut d_inputs, temporaries, .. }: Backward,
    ) {
        let Some((dx, begun)) = d_inputs.target(self.input) else { return };
        let [lower, symmetric, ..] = temporaries;
        lower.resize_zeroed(self.fields, self.fields);
        symmetric.resize(self.fields, self.fields);
        for row in 0..d_out.rows() {
            let g = d_out.row(row);
            (1..self.fields)
                .for_each(|field| lower.row_mut(field)[..field].copy_from_slice(&g[pairs(field)]));
            pass.isa.transpose(lower.view(), symmetric.view_mut());
            (1..self.fields).for_each(|field| {
                symmetric.row_mut(field)[..field].copy_from_slice(&g[pairs(field)])
            });
            let x = Rhs::View(matrix(values[self.input].row(row), self.dim));
            pass.isa.gemm(
                symmetric.view(),
                x,
                matrix_mut(dx.row_mut(row), self.dim),
                Epilogue::accumulate(begun),
            );
        }
    }
}

/// Their sum, in linear time: `(|sum of x|^2 - sum of |x|^2) / 2`.
pub(crate) struct Fm {
    pub input: usize,
    pub dim: usize,
}

impl Fm {
    pub fn forward(&self, Forward { pass, values, out, memory: sums, .. }: Forward) {
        sums.resize_zeroed(out.rows(), self.dim);
        for (row, y) in out.column_mut().iter_mut().enumerate() {
            let (x, mut squares) = (values[self.input].row(row), [[0.0]; 2]);
            pass.isa.add_column_sums(matrix(x, self.dim), sums.row_mut(row));
            for (x, square) in [sums.row(row), x].into_iter().zip(&mut squares) {
                pass.isa.row_dots(matrix(x, x.len()), x, square);
            }
            *y = (squares[0][0] - squares[1][0]) / 2.0;
        }
    }

    /// Each field's slope is the sum of the others.
    pub fn backward(
        &self,
        Backward { pass, values, d_out, memory: sums, mut d_inputs, .. }: Backward,
    ) {
        let Some(dx) = d_inputs.sum(self.input) else { return };
        pass.isa.vectorize(
            #[inline(always)]
            || {
                for (row, g) in d_out.column().iter().enumerate() {
                    let fields = values[self.input].row(row).chunks_exact(self.dim);
                    for (dx, x) in dx.row_mut(row).chunks_exact_mut(self.dim).zip(fields) {
                        dx.iter_mut()
                            .zip(x)
                            .zip(sums.row(row))
                            .for_each(|((dx, x), sum)| *dx += g * (sum - x));
                    }
                }
            },
        );
    }
}
