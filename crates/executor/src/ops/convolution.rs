//! A convolution that keeps the image's size, as one matrix product for each sample (im2col).
//!
//! ```text
//! x         [samples, pixels * channels]
//! patches   [pixels, kernel * kernel * channels]    one sample's
//! weight    [filters, kernel * kernel * channels]
//! y         [samples, pixels * filters]             a row is activation(patches weight' + bias)
//! ```

use std::ops::Range;

use xdl_graph::ops::{Convolution, ImageShape};
use xdl_kernels::{Epilogue, Matrix, Rhs};

use crate::context::{Backward, CpuOp, Forward};
use crate::math::{kernel_activation, matrix, matrix_mut};

impl CpuOp for Convolution {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, scratch: [patches, ..], .. } = args;
        let bias = context.parameter(self.bias);
        let activation = kernel_activation(self.activation);
        let epilogue = Epilogue { accumulate: false, bias: Some(bias), activation };
        let weight = Rhs::Packed(&context.weights.packed(self.weight).forward);
        clear_patches(self, patches);
        for row in 0..out.rows() {
            fill_patches(self, values[self.input].row(row), patches);
            let y = matrix_mut(out.row_mut(row), bias.len());
            context.isa.gemm(patches.view(), weight, y, epilogue);
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, node, values, d_out, mut d_inputs, mut d_parameters, .. } = args;
        let [patches, d_patches, ..] = args.scratch;
        let isa = context.isa;
        let filters = context.parameter(self.bias).len();
        let activation = kernel_activation(self.activation);
        clear_patches(self, patches);
        clear_patches(self, d_patches);
        let mut d_input = d_inputs.accumulator(self.input);
        for row in 0..d_out.rows() {
            let y = matrix(values[node].row(row), filters);
            isa.activate_backward(activation, y, matrix_mut(d_out.row_mut(row), filters));
            let dy = matrix(d_out.row(row), filters);
            isa.add_column_sums(dy, d_parameters.of(self.bias));
            fill_patches(self, values[self.input].row(row), patches);
            let d_weight = matrix_mut(d_parameters.of(self.weight), patches.cols());
            isa.gemm(dy.t(), Rhs::View(patches.view()), d_weight, Epilogue::accumulate(true));

            let Some(d_input) = &mut d_input else { continue };
            let weight = Rhs::Packed(&context.weights.packed(self.weight).backward);
            isa.gemm(dy, weight, d_patches.view_mut(), Epilogue::default());
            let dx = d_input.row_mut(row);
            isa.vectorize(
                #[inline(always)]
                || {
                    for_each_run(self, |pixel, in_patch, in_image| {
                        let d_patch = &d_patches.row(pixel)[in_patch..];
                        for (dx, g) in dx[in_image].iter_mut().zip(d_patch) {
                            *dx += g;
                        }
                    })
                },
            );
        }
    }
}

/// What lies beyond the image's edge stays the zero that this makes it.
fn clear_patches(op: &Convolution, patches: &mut Matrix) {
    patches.resize_zeroed(op.image.pixels(), op.kernel * op.kernel * op.image.channels);
}

fn fill_patches(op: &Convolution, image: &[f32], patches: &mut Matrix) {
    for_each_run(op, |pixel, in_patch, in_image| {
        let run = &image[in_image];
        patches.row_mut(pixel)[in_patch..in_patch + run.len()].copy_from_slice(run);
    });
}

/// Each line of a pixel's patch is a run of neighbouring floats in the image. Calls `visit` with the
/// pixel, where the run starts in its patch, and where it lies in the image.
#[inline(always)]
fn for_each_run(op: &Convolution, mut visit: impl FnMut(usize, usize, Range<usize>)) {
    let ImageShape { height, width, channels } = op.image;
    let kernel = op.kernel;
    let before = (kernel - 1) / 2;
    for y in 0..height {
        for x in 0..width {
            let columns = x.saturating_sub(before)..width.min(x + kernel - before);
            for line in y.saturating_sub(before)..height.min(y + kernel - before) {
                let in_patch = (line + before - y) * kernel + columns.start + before - x;
                let start = (line * width + columns.start) * channels;
                let end = (line * width + columns.end) * channels;
                visit(y * width + x, in_patch * channels, start..end);
            }
        }
    }
}
