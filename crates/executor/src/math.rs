//! Small helpers between the graph's words, slices and the kernels.

use ndarray::ArrayView1;
use xdl_graph::ops::FusibleActivation;
use xdl_kernels::{Activation, Isa, Matrix, Pooling, View, ViewMut};

/// Views whole rows of `cols` floats as a matrix.
pub fn matrix(values: &[f32], cols: usize) -> View<'_> {
    View::from_shape((values.len() / cols, cols), values).expect("whole rows")
}

pub fn matrix_mut(values: &mut [f32], cols: usize) -> ViewMut<'_> {
    ViewMut::from_shape((values.len() / cols, cols), values).expect("whole rows")
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    ArrayView1::from(a).dot(&ArrayView1::from(b))
}

/// `values *= factors`.
#[inline(always)]
pub(crate) fn multiply(values: &mut [f32], factors: &[f32]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}

/// `values *= factor`.
#[inline(always)]
pub(crate) fn rescale(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

/// `sums += factor * addends`.
#[inline(always)]
pub(crate) fn add_scaled(sums: &mut [f32], factor: f32, addends: &[f32]) {
    for (sum, addend) in sums.iter_mut().zip(addends) {
        *sum += factor * addend;
    }
}

/// `out[row] = x[row] * scales + shifts`.
pub(crate) fn scale_and_shift(
    isa: Isa,
    x: &Matrix,
    scales: &[f32],
    shifts: &[f32],
    out: &mut Matrix,
) {
    let shifts = ArrayView1::from(shifts);
    let shifts = shifts.broadcast((x.rows(), x.cols())).expect("one shift for each column");
    isa.add_scaled_columns(shifts, x.view(), scales, out.view_mut());
}

pub(crate) fn kernel_activation(activation: FusibleActivation) -> Activation {
    match activation {
        FusibleActivation::Identity => Activation::Identity,
        FusibleActivation::Relu => Activation::Relu,
        FusibleActivation::Sigmoid => Activation::Sigmoid,
        FusibleActivation::Tanh => Activation::Tanh,
    }
}

pub(crate) fn kernel_pooling(pooling: xdl_spec::Pooling) -> Pooling {
    match pooling {
        xdl_spec::Pooling::Sum => Pooling::Sum,
        xdl_spec::Pooling::Mean => Pooling::Mean,
        xdl_spec::Pooling::Sqrtn => Pooling::Sqrtn,
        xdl_spec::Pooling::Max => Pooling::Max,
    }
}
