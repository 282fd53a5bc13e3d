//! The inner loops of recurrent and transformer layers.

use crate::activation::{exp, logistic};
use crate::isa::dispatch;
use crate::matrix::Rows;
use crate::simd::{Simd, for_vectors};
use crate::{Isa, View, ViewMut};

const LAYER_NORM_EPS: f32 = 1e-5;

impl Isa {
    /// One step of a GRU, for one sample. Both `x` and the start of `cell` hold a product for each
    /// gate, of the input and of the last state `h`.
    ///
    /// ```text
    /// cell before   | hr | hz | hn |    | h |     r = sigmoid(xr + hr)     n = tanh(xn + r * hn)
    /// cell after    | r  | z  | hn | n  | h |     z = sigmoid(xz + hz)     state = h + attention * (1 - z) * (n - h)
    /// ```
    pub fn gru_cell(self, x: &[f32], attention: f32, cell: &mut [f32], state: &mut [f32]) {
        let units = state.len();
        assert_eq!([x.len(), cell.len()], [3 * units, 5 * units]);
        let (x, cell, state) = (x.as_ptr(), cell.as_mut_ptr(), state.as_mut_ptr());
        // SAFETY: the lengths were checked above.
        unsafe {
            dispatch!(self, S => {
                for_vectors!(S, 2 * units, |at, n| {
                    let sum = S::load_up_to(x.add(at), n).add(S::load_up_to(cell.add(at), n));
                    logistic(sum, 1.0, 1.0).store_up_to(cell.add(at), n);
                });
                for_vectors!(S, units, |at, n| {
                    let (cell, one) = (cell.add(at), S::splat(1.0));
                    let (r, z) = (S::load_up_to(cell, n), S::load_up_to(cell.add(units), n));
                    let (hn, h) = (S::load_up_to(cell.add(2 * units), n), S::load_up_to(cell.add(4 * units), n));
                    let new = logistic(r.mul_add(hn, S::load_up_to(x.add(2 * units + at), n)), 2.0, 2.0).sub(one);
                    new.store_up_to(cell.add(3 * units), n);
                    one.sub(z).mul(S::splat(attention)).mul_add(new.sub(h), h).store_up_to(state.add(at), n);
                });
            })
        }
    }

    /// `g` comes as the state's gradient, and leaves as the part of `h`'s that passes no product.
    /// The gradients of the products go to `dx` and to the start of `cell`. Returns the attention's.
    pub fn gru_cell_backward(
        self,
        attention: f32,
        cell: &mut [f32],
        g: &mut [f32],
        dx: &mut [f32],
    ) -> f32 {
        let units = g.len();
        assert_eq!([dx.len(), cell.len()], [3 * units, 5 * units]);
        let (dx, cell, g) = (dx.as_mut_ptr(), cell.as_mut_ptr(), g.as_mut_ptr());
        // SAFETY: the lengths were checked above.
        unsafe {
            dispatch!(self, S => {
                let (one, attention, mut d_attention) = (S::splat(1.0), S::splat(attention), S::splat(0.0));
                for_vectors!(S, units, |at, n| {
                    let (cell, dx, d_state) = (cell.add(at), dx.add(at), S::load_up_to(g.add(at), n));
                    let (r, z) = (S::load_up_to(cell, n), S::load_up_to(cell.add(units), n));
                    let (hn, new) = (S::load_up_to(cell.add(2 * units), n), S::load_up_to(cell.add(3 * units), n));
                    let open = d_state.mul(one.sub(z));
                    let moved = open.mul(new.sub(S::load_up_to(cell.add(4 * units), n)));
                    d_attention = d_attention.add(moved);
                    let dn = open.mul(attention).mul(one.sub(new.mul(new)));
                    let dz = S::splat(0.0).sub(moved.mul(attention).mul(z));
                    let dr = dn.mul(hn).mul(r.mul(one.sub(r)));
                    for (to, last) in [(dx, dn), (cell, dn.mul(r))] {
                        dr.store_up_to(to, n);
                        dz.store_up_to(to.add(units), n);
                        last.store_up_to(to.add(2 * units), n);
                    }
                    d_state.sub(open.mul(attention)).store_up_to(g.add(at), n);
                });
                d_attention.sum()
            })
        }
    }

    /// Makes each column the softmax of `scale` times it. Down columns, no lane needs another.
    pub fn softmax_columns(self, scale: f32, mut x: ViewMut) {
        let ((rows, cols), x) = (x.dim(), Rows::of_mut(&mut x));
        // SAFETY: every access lies within the view.
        unsafe {
            dispatch!(self, S => for_vectors!(S, cols, |at, n| {
                let (mut most, mut total) = ([S::splat(f32::NEG_INFINITY); 2], S::splat(0.0));
                for row in 0..rows {
                    most = [most[1], most[0].max(S::load_up_to(x.at(row, at), n))];
                }
                let shift = most[0].max(most[1]).mul(S::splat(-scale));
                for row in 0..rows {
                    let e = exp(S::load_up_to(x.at(row, at), n).mul_add(S::splat(scale), shift));
                    total = total.add(e);
                    e.store_up_to(x.at(row, at), n);
                }
                let share = S::splat(1.0).div(total);
                for row in 0..rows {
                    S::load_up_to(x.at(row, at), n).mul(share).store_up_to(x.at(row, at), n);
                }
            }))
        }
    }

    /// Turns the gradient of the output `y` into that of the input, in place.
    pub fn softmax_columns_backward(self, scale: f32, y: View, mut gradient: ViewMut) {
        assert_eq!(y.dim(), gradient.dim());
        let ((rows, cols), y, g) = (y.dim(), Rows::of(&y), Rows::of_mut(&mut gradient));
        // SAFETY: both views have this shape.
        unsafe {
            dispatch!(self, S => for_vectors!(S, cols, |at, n| {
                let mut dot = [S::splat(0.0); 2];
                for row in 0..rows {
                    dot = [dot[1], S::load_up_to(y.at(row, at), n).mul_add(S::load_up_to(g.at(row, at), n), dot[0])];
                }
                let dot = dot[0].add(dot[1]);
                for row in 0..rows {
                    let centred = S::load_up_to(g.at(row, at), n).sub(dot).mul(S::splat(scale));
                    centred.mul(S::load_up_to(y.at(row, at), n)).store_up_to(g.at(row, at), n);
                }
            }))
        }
    }

    /// Gives each row of `x` a mean of 0 and a variance of 1, and writes what it was multiplied by.
    pub fn standardize_rows(self, mut x: ViewMut, scales: &mut [f32]) {
        assert_eq!(x.nrows(), scales.len());
        let (cols, x) = (x.ncols(), Rows::of_mut(&mut x));
        let share = 1.0 / cols as f32;
        // SAFETY: every access lies within the view, which has a row for each scale.
        unsafe {
            dispatch!(self, S => {
                // Row after row in each pass, so that the sums of neighbouring rows overlap in time.
                for row in 0..scales.len() {
                    let mut sum = S::splat(0.0);
                    for_vectors!(S, cols, |at, n| { sum = sum.add(S::load_up_to(x.at(row, at), n)); });
                    let mean = S::splat(sum.sum() * share);
                    for_vectors!(S, cols, |at, n| { S::load_up_to(x.at(row, at), n).sub(mean).store_up_to(x.at(row, at), n); });
                }
                for (row, scale) in scales.iter_mut().enumerate() {
                    let mut squares = S::splat(0.0);
                    for_vectors!(S, cols, |at, n| {
                        let x = S::load_up_to(x.at(row, at), n);
                        squares = x.mul_add(x, squares);
                    });
                    *scale = (squares.sum() * share + LAYER_NORM_EPS).sqrt().recip();
                    for_vectors!(S, cols, |at, n| { S::load_up_to(x.at(row, at), n).mul(S::splat(*scale)).store_up_to(x.at(row, at), n); });
                }
            })
        }
    }

    /// `g = (g - mean(g) - y * mean(g * y)) * scale`, where `y` is the output.
    pub fn standardize_rows_backward(self, y: View, scales: &[f32], mut gradient: ViewMut) {
        assert!(y.dim() == gradient.dim() && y.nrows() == scales.len());
        let (cols, y, g) = (y.ncols(), Rows::of(&y), Rows::of_mut(&mut gradient));
        let share = 1.0 / cols as f32;
        // SAFETY: both views have this shape, with a row for each scale.
        unsafe {
            dispatch!(self, S => for (row, &scale) in scales.iter().enumerate() {
                let (mut sum, mut along) = (S::splat(0.0), S::splat(0.0));
                for_vectors!(S, cols, |at, n| {
                    let g = S::load_up_to(g.at(row, at), n);
                    (sum, along) = (sum.add(g), g.mul_add(S::load_up_to(y.at(row, at), n), along));
                });
                let (mean, along) = (S::splat(sum.sum() * share), S::splat(along.sum() * share));
                for_vectors!(S, cols, |at, n| {
                    let shift = S::load_up_to(y.at(row, at), n).mul_add(along, mean);
                    S::load_up_to(g.at(row, at), n).sub(shift).mul(S::splat(scale)).store_up_to(g.at(row, at), n);
                });
            })
        }
    }
}
