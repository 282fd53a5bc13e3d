//! Small kernels on whole rows. `x[r]` is a row, and `*` between rows goes element by element.

use crate::isa::dispatch;
use crate::matrix::Rows;
use crate::simd::{Simd, for_vectors};
use crate::{Isa, View, ViewMut, tally};

/// Rows that a column sum takes at a time, so that it reads each cache line once.
const SUM_ROWS: usize = 32;

impl Isa {
    /// `to = from`, or `to += from` with `accumulate`. `from` may be a broadcast row.
    pub fn assign(self, from: View, mut to: ViewMut, accumulate: bool) {
        assert_eq!(from.dim(), to.dim());
        let ((rows, cols), x, y) = (from.dim(), Rows::of(&from), Rows::of_mut(&mut to));
        // SAFETY: both views have this shape.
        unsafe {
            dispatch!(self, S => for row in 0..rows {
                for_vectors!(S, cols, |at, n| {
                    let mut value = S::load_up_to(x.at(row, at), n);
                    if accumulate {
                        value = value.add(S::load_up_to(y.at(row, at), n));
                    }
                    value.store_up_to(y.at(row, at), n);
                });
            })
        }
    }

    /// `to = a * b`, or `to += a * b` with `accumulate`.
    pub fn assign_product(self, a: View, b: View, mut to: ViewMut, accumulate: bool) {
        assert_eq!([a.dim(), b.dim()], [to.dim(); 2]);
        let ((rows, cols), a, b, y) = (a.dim(), Rows::of(&a), Rows::of(&b), Rows::of_mut(&mut to));
        // SAFETY: the three views have this shape.
        unsafe {
            dispatch!(self, S => for row in 0..rows {
                for_vectors!(S, cols, |at, n| {
                    let old = if accumulate { S::load_up_to(y.at(row, at), n) } else { S::splat(0.0) };
                    S::load_up_to(a.at(row, at), n).mul_add(S::load_up_to(b.at(row, at), n), old).store_up_to(y.at(row, at), n);
                });
            })
        }
    }

    /// `to[c][r] = from[r][c]`.
    pub fn transpose(self, from: View, mut to: ViewMut) {
        const BAND: usize = 16;
        assert_eq!(from.t().dim(), to.dim());
        let ((rows, cols), x, y) = (from.dim(), Rows::of(&from), Rows::of_mut(&mut to));
        #[cfg(target_arch = "x86_64")]
        if rows >= 8
            && cols >= 8
            && matches!(self.kind(), crate::isa::Kind::Avx2 | crate::isa::Kind::Avx512)
        {
            // The last squares overlap those before them.
            let starts = |from: usize, to: usize, all: usize| {
                (from..to.min(all)).step_by(8).map(move |at| at.min(all - 8))
            };
            return self.vectorize(
                #[inline(always)]
                || {
                    for band in (0..cols).step_by(BAND) {
                        for row in starts(0, rows, rows) {
                            for col in starts(band, band + BAND, cols) {
                                // SAFETY: both kinds have AVX2, and the square lies within the shapes.
                                unsafe {
                                    crate::simd::transpose_8_by_8(
                                        x.at(row, col),
                                        x.stride,
                                        y.at(col, row),
                                        y.stride,
                                    )
                                }
                            }
                        }
                    }
                },
            );
        }
        for band in (0..cols).step_by(BAND) {
            let columns = band..cols.min(band + BAND);
            let whole = rows - rows % 4;
            // SAFETY: every index lies within the shapes that were checked above.
            unsafe {
                for row in (0..whole).step_by(4) {
                    for col in columns.clone() {
                        let four = [0, 1, 2, 3].map(|i| x.at(row + i, col).read());
                        y.at(col, row).cast::<[f32; 4]>().write(four);
                    }
                }
                for row in whole..rows {
                    columns.clone().for_each(|col| y.at(col, row).write(x.at(row, col).read()));
                }
            }
        }
    }

    /// `sums += sum of x[r]`.
    pub fn add_column_sums(self, x: View, sums: &mut [f32]) {
        assert_eq!(x.ncols(), sums.len());
        let (from, to) = (Rows::of(&x), sums.as_mut_ptr());
        // SAFETY: `sums` is as long as a row.
        unsafe {
            dispatch!(self, S => for first in (0..x.nrows()).step_by(SUM_ROWS) {
                for_vectors!(S, x.ncols(), |at, n| {
                    let mut sum = S::load_up_to(to.add(at), n);
                    for row in first..x.nrows().min(first + SUM_ROWS) {
                        sum = sum.add(S::load_up_to(from.at(row, at), n));
                    }
                    sum.store_up_to(to.add(at), n);
                });
            })
        }
    }

    /// `out[r] = dot(x[r], v)`.
    pub fn row_dots(self, x: View, v: &[f32], out: &mut [f32]) {
        assert_eq!(x.dim(), (out.len(), v.len()));
        tally::add(x.len());
        let from = Rows::of(&x);
        // SAFETY: `v` is as long as a row, and `out` has one value for each row.
        unsafe {
            dispatch!(self, S => for (row, out) in out.iter_mut().enumerate() {
                let mut sum = S::splat(0.0);
                for_vectors!(S, v.len(), |at, n| {
                    let v = S::load_up_to(v.as_ptr().add(at), n);
                    sum = S::load_up_to(from.at(row, at), n).mul_add(v, sum);
                });
                *out = sum.sum();
            })
        }
    }

    /// `out[r] = base[r] + x[r] * scales[r]`.
    pub fn add_scaled_rows(self, base: View, x: View, scales: &[f32], mut out: ViewMut) {
        assert!(base.dim() == x.dim() && x.dim() == out.dim() && scales.len() == x.nrows());
        let (base, from, to) = (Rows::of(&base), Rows::of(&x), Rows::of_mut(&mut out));
        // SAFETY: the three views have one shape, with a row for each scale.
        unsafe {
            dispatch!(self, S => for (row, &scale) in scales.iter().enumerate() {
                for_vectors!(S, x.ncols(), |at, n| {
                    let (x, base) = (S::load_up_to(from.at(row, at), n), S::load_up_to(base.at(row, at), n));
                    x.mul_add(S::splat(scale), base).store_up_to(to.at(row, at), n);
                });
            })
        }
    }

    /// `out[r] = base[r] + x[r] * scales`.
    pub fn add_scaled_columns(self, base: View, x: View, scales: &[f32], mut out: ViewMut) {
        assert!(base.dim() == x.dim() && x.dim() == out.dim() && scales.len() == x.ncols());
        let (base, from, to) = (Rows::of(&base), Rows::of(&x), Rows::of_mut(&mut out));
        // SAFETY: the three views have one shape, and `scales` is as long as a row.
        unsafe {
            dispatch!(self, S => for_vectors!(S, scales.len(), |at, n| {
                let scale = S::load_up_to(scales.as_ptr().add(at), n);
                for row in 0..x.nrows() {
                    let base = S::load_up_to(base.at(row, at), n);
                    S::load_up_to(from.at(row, at), n).mul_add(scale, base).store_up_to(to.at(row, at), n);
                }
            }))
        }
    }

    /// The backward pass of [`Isa::add_scaled_columns`]: given the gradient `g` of its output,
    /// adds `g[r]` to `d_base[r]`, `g[r] * scales` to `d_x[r]`, and `g[r] * x[r]` to `d_scales`.
    pub fn add_scaled_columns_backward(
        self,
        g: View,
        (x, scales): (View, &[f32]),
        (mut d_base, mut d_x, d_scales): (ViewMut, ViewMut, &mut [f32]),
    ) {
        assert_eq!([x.dim(), d_base.dim(), d_x.dim()], [g.dim(); 3]);
        assert_eq!([scales.len(), d_scales.len()], [g.ncols(); 2]);
        let (rows, g, x) = (g.nrows(), Rows::of(&g), Rows::of(&x));
        let (d_base, d_x) = (Rows::of_mut(&mut d_base), Rows::of_mut(&mut d_x));
        // SAFETY: the four views have one shape, and both slices are as long as a row.
        unsafe {
            dispatch!(self, S => for_vectors!(S, scales.len(), |at, n| {
                let scale = S::load_up_to(scales.as_ptr().add(at), n);
                let mut d_scale = S::load_up_to(d_scales.as_ptr().add(at), n);
                for row in 0..rows {
                    let g = S::load_up_to(g.at(row, at), n);
                    let (d_base, d_x) = (d_base.at(row, at), d_x.at(row, at));
                    g.add(S::load_up_to(d_base, n)).store_up_to(d_base, n);
                    g.mul_add(scale, S::load_up_to(d_x, n)).store_up_to(d_x, n);
                    d_scale = g.mul_add(S::load_up_to(x.at(row, at), n), d_scale);
                }
                d_scale.store_up_to(d_scales.as_mut_ptr().add(at), n);
            }))
        }
    }

    /// Whether no value is infinite or NaN.
    pub fn all_finite(self, values: &[f32]) -> bool {
        self.vectorize(
            #[inline(always)]
            || values.iter().fold(true, |finite, x| finite & x.is_finite()),
        )
    }
}
