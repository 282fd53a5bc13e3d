//! Activations, and their derivatives.

use std::ops::Range;

use crate::isa::dispatch;
use crate::matrix::Rows;
use crate::simd::{Four, Simd, for_vectors};
use crate::{Isa, View, ViewMut};

/// The activations whose derivative follows from their output, so that a product can apply them
/// without keeping their input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activation {
    #[default]
    Identity,
    Relu,
    Sigmoid,
    Tanh,
}

/// `e^x` within three units in the last place, for `x` clamped to where the result is normal.
#[inline(always)]
pub(crate) unsafe fn exp<S: Simd>(x: S) -> S {
    /// Adding it rounds to a whole number, and leaves that number plus 127 in the low bits.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    /// A minimax fit of `e^r` for `|r| <= ln(2) / 2`, highest power first.
    const POLYNOMIAL: [f32; 6] =
        [0.008_297_655, 0.041_915_38, 0.166_675_75, 0.499_988_95, 0.999_999_7, 1.0];
    // SAFETY: arithmetic only; the caller has the instruction set.
    unsafe {
        let x = S::splat(87.0).min(S::splat(-87.0).max(x));
        let rounded = x.mul_add(S::splat(std::f32::consts::LOG2_E), S::splat(ROUND));
        let n = rounded.sub(S::splat(ROUND));
        let r = n.mul_add(S::splat(-LN_2_LOW), n.mul_add(S::splat(-LN_2_HIGH), x));
        let mut y = S::splat(POLYNOMIAL[0]);
        for coefficient in &POLYNOMIAL[1..] {
            y = y.mul_add(r, S::splat(*coefficient));
        }
        y.mul(rounded.low_bits_as_exponent())
    }
}

/// `height / (1 + e^(-slope x))`.
#[inline(always)]
pub(crate) unsafe fn logistic<S: Simd>(x: S, slope: f32, height: f32) -> S {
    // SAFETY: arithmetic only.
    unsafe { S::splat(height).div(S::splat(1.0).add(exp(x.mul(S::splat(-slope))))) }
}

/// The standard normal distribution at `x` and its density, by Abramowitz and Stegun's 26.2.17.
#[inline(always)]
unsafe fn normal<S: Simd>(x: S) -> (S, S) {
    const POLYNOMIAL: [f32; 5] =
        [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53];
    // SAFETY: arithmetic only.
    unsafe {
        let one = S::splat(1.0);
        let density = exp(x.mul(x).mul(S::splat(-0.5))).mul(S::splat(0.398_942_3));
        let t = one.div(S::splat(0.0).sub(x).max(x).mul_add(S::splat(0.231_641_9), one));
        let mut tail = S::splat(POLYNOMIAL[0]);
        for coefficient in &POLYNOMIAL[1..] {
            tail = tail.mul_add(t, S::splat(*coefficient));
        }
        let tail = tail.mul(t).mul(density);
        (x.if_positive(one.sub(tail), tail), density)
    }
}

#[inline(always)]
unsafe fn tanh<S: Simd>(x: S) -> S {
    // SAFETY: arithmetic only.
    unsafe { logistic(x, 2.0, 2.0).sub(S::splat(1.0)) }
}

macro_rules! map {
    ($simd:ty, $from:ident, $to:ident, $len:ident, |$x:ident| $y:expr) => {
        for_vectors!($simd, $len, |at, n| {
            let $x = <$simd>::load_up_to($from.add(at), n);
            $y.store_up_to($to.add(at), n);
        })
    };
}

impl Activation {
    /// Both pointers cover `len` floats, and may be equal.
    #[inline(always)]
    pub(crate) unsafe fn apply_row<S: Simd>(self, from: *const f32, to: *mut f32, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Activation::Identity => map!(S, from, to, len, |x| x),
                Activation::Relu => map!(S, from, to, len, |x| S::splat(0.0).max(x)),
                Activation::Sigmoid => map!(S, from, to, len, |x| logistic(x, 1.0, 1.0)),
                Activation::Tanh => map!(S, from, to, len, |x| tanh(x)),
            }
        }
    }

    /// As [`Activation::apply_row`] on each row. An exponential is one long chain of steps, so
    /// four rows go through it side by side.
    #[inline(always)]
    pub(crate) unsafe fn apply_rows<S: Simd>(
        self,
        from: Rows,
        to: Rows,
        rows: Range<usize>,
        len: usize,
    ) {
        let mut row = rows.start;
        // SAFETY: the caller's promise, for each of the rows.
        unsafe {
            while row + 4 <= rows.end && matches!(self, Activation::Sigmoid | Activation::Tanh) {
                for_vectors!(S, len, |at, n| {
                    let load = |r: usize| from.at(row + r, at);
                    let x = Four([
                        S::load_up_to(load(0), n),
                        S::load_up_to(load(1), n),
                        S::load_up_to(load(2), n),
                        S::load_up_to(load(3), n),
                    ]);
                    let y = if self == Activation::Tanh { tanh(x) } else { logistic(x, 1.0, 1.0) };
                    for (r, y) in y.0.into_iter().enumerate() {
                        y.store_up_to(to.at(row + r, at), n);
                    }
                });
                row += 4;
            }
            for row in row..rows.end {
                self.apply_row::<S>(from.at(row, 0), to.at(row, 0), len);
            }
        }
    }
}

/// For each element: `$out = $value`, with `$x` from `$input` and `$old` from `$out`.
macro_rules! zip {
    ($simd:ty, $input:ident, $out:ident, |$x:ident, $old:ident| $value:expr) => {{
        assert_eq!($input.dim(), $out.dim());
        let (from, to) = (Rows::of(&$input), Rows::of_mut(&mut $out));
        for row in 0..$input.nrows() {
            for_vectors!($simd, $input.ncols(), |at, n| {
                let $x = <$simd>::load_up_to(from.at(row, at), n);
                let $old = <$simd>::load_up_to(to.at(row, at), n);
                $value.store_up_to(to.at(row, at), n);
            });
        }
    }};
}

impl Isa {
    /// `y = activation(x)`.
    pub fn activate(self, activation: Activation, x: View, mut y: ViewMut) {
        assert_eq!(x.dim(), y.dim());
        let (from, to) = (Rows::of(&x), Rows::of_mut(&mut y));
        // SAFETY: both views have these rows, of this length.
        unsafe {
            dispatch!(self, S => activation.apply_rows::<S>(from, to, 0..x.nrows(), x.ncols()))
        }
    }

    pub(crate) fn activate_in_place(self, activation: Activation, mut x: ViewMut) {
        let (rows, cols) = x.dim();
        let x = Rows::of_mut(&mut x);
        // SAFETY: the view has these rows, of this length.
        unsafe { dispatch!(self, S => activation.apply_rows::<S>(x, x, 0..rows, cols)) }
    }

    /// Turns the gradient of the output `y` into that of the activation's input, in place.
    pub fn activate_backward(self, activation: Activation, y: View, mut gradient: ViewMut) {
        // SAFETY: `zip` checks that the shapes agree, and stays inside them.
        unsafe {
            dispatch!(self, S => {
                let (zero, one) = (S::splat(0.0), S::splat(1.0));
                match activation {
                    Activation::Identity => {}
                    Activation::Relu => zip!(S, y, gradient, |y, g| y.if_positive(g, zero)),
                    Activation::Sigmoid => zip!(S, y, gradient, |y, g| g.mul(y.mul(one.sub(y)))),
                    Activation::Tanh => zip!(S, y, gradient, |y, g| g.mul(one.sub(y.mul(y)))),
                }
            })
        }
    }

    /// `y = x` where it is positive, else `slope * x`.
    pub fn prelu(self, slope: f32, x: View, mut y: ViewMut) {
        // SAFETY: `zip` checks that the shapes agree, and stays inside them.
        unsafe {
            dispatch!(self, S => zip!(S, x, y, |x, _y| x.if_positive(x, x.mul(S::splat(slope)))))
        }
    }

    /// Turns the output's gradient into the input's, in place, and returns the slope's.
    pub fn prelu_backward(self, slope: f32, x: View, mut gradient: ViewMut) -> f32 {
        // SAFETY: `zip` checks that the shapes agree, and stays inside them.
        unsafe {
            dispatch!(self, S => {
                let mut sum = S::splat(0.0);
                zip!(S, x, gradient, |x, g| {
                    sum = sum.add(S::splat(0.0).min(x).mul(g));
                    x.if_positive(g, g.mul(S::splat(slope)))
                });
                sum.sum()
            })
        }
    }

    /// `y = x * P(N(0, 1) < x)`.
    pub fn gelu(self, x: View, mut y: ViewMut) {
        // SAFETY: `zip` checks that the shapes agree, and stays inside them.
        unsafe { dispatch!(self, S => zip!(S, x, y, |x, _y| x.mul(normal(x).0))) }
    }

    /// Turns the output's gradient into the input's, in place.
    pub fn gelu_backward(self, x: View, mut gradient: ViewMut) {
        // SAFETY: `zip` checks that the shapes agree, and stays inside them.
        unsafe {
            dispatch!(self, S => zip!(S, x, gradient, |x, g| {
                let (distribution, density) = normal(x);
                g.mul(x.mul_add(density, distribution))
            }))
        }
    }

    /// `y = e^x / sum of e^x`.
    pub fn softmax(self, x: &[f32], y: &mut [f32]) {
        assert_eq!(x.len(), y.len());
        let most = x.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        // SAFETY: both slices have this length.
        unsafe {
            let y = &mut *y;
            dispatch!(self, S => for_vectors!(S, x.len(), |at, n| {
                let shifted = S::load_up_to(x.as_ptr().add(at), n).sub(S::splat(most));
                exp(shifted).store_up_to(y.as_mut_ptr().add(at), n);
            }))
        }
        let scale = 1.0 / y.iter().sum::<f32>();
        y.iter_mut().for_each(|y| *y *= scale);
    }
}
