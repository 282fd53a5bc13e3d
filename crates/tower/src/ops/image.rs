//! Ops on images. A sample's row is `[height, width, channels]`, flattened.

use xdl_kernels::{Activation, Epilogue, Matrix, Rhs};

use super::{Backward, Forward, matrix, matrix_mut};

/// `[height, width, channels]`.
pub(crate) type Image = [usize; 3];

/// A convolution that keeps the image's size, as one product for each sample:
/// `[pixels, patch] x [patch, filters]`, where a patch is `[kernel, kernel, channels]`.
pub(crate) struct Conv {
    pub input: usize,
    pub image: Image,
    pub kernel: usize,
    pub weight: usize,
    pub bias: usize,
    pub activation: Activation,
}

impl Conv {
    /// Calls `visit` with a pixel, and a stretch of its patch and of the image that are the same
    /// numbers. An even kernel reaches further after a pixel than before it, as PyTorch's does.
    #[inline(always)]
    fn each_stretch(&self, mut visit: impl FnMut(usize, usize, std::ops::Range<usize>)) {
        let ([height, width, channels], kernel, before) =
            (self.image, self.kernel, (self.kernel - 1) / 2);
        for y in 0..height {
            for x in 0..width {
                let columns = x.saturating_sub(before)..width.min(x + kernel - before);
                for line in y.saturating_sub(before)..height.min(y + kernel - before) {
                    let in_patch = (line + before - y) * kernel + columns.start + before - x;
                    let in_image = (line * width + columns.start) * channels
                        ..(line * width + columns.end) * channels;
                    visit(y * width + x, in_patch * channels, in_image);
                }
            }
        }
    }

    /// What lies beyond the image's edge stays the zero that this makes it.
    fn clear(&self, patches: &mut Matrix) {
        patches.resize_zeroed(
            self.image[0] * self.image[1],
            self.kernel * self.kernel * self.image[2],
        );
    }

    fn unfold(&self, image: &[f32], patches: &mut Matrix) {
        self.each_stretch(|pixel, at, from| {
            patches.row_mut(pixel)[at..at + from.len()].copy_from_slice(&image[from])
        });
    }

    pub fn forward(&self, Forward { pass, node, values, out, temporaries, .. }: Forward) {
        let (patches, bias) = (&mut temporaries[0], pass.parameter(self.bias));
        let epilogue =
            Epilogue { accumulate: false, bias: Some(bias), activation: self.activation };
        self.clear(patches);
        for row in 0..out.rows() {
            self.unfold(values[self.input].row(row), patches);
            let weight = Rhs::Packed(&pass.weights.prepared[node].forward);
            pass.isa.gemm(
                patches.view(),
                weight,
                matrix_mut(out.row_mut(row), bias.len()),
                epilogue,
            );
        }
    }

    pub fn backward(
        &self,
        Backward { pass, node, values, d_out, mut d_inputs, mut d_parameters, temporaries, .. }: Backward,
    ) {
        let ([patches, d_patches, ..], isa, filters) =
            (temporaries, pass.isa, pass.parameter(self.bias).len());
        self.clear(patches);
        self.clear(d_patches);
        let mut dx = d_inputs.sum(self.input);
        for row in 0..d_out.rows() {
            isa.activate_backward(
                self.activation,
                matrix(values[node].row(row), filters),
                matrix_mut(d_out.row_mut(row), filters),
            );
            let g = matrix(d_out.row(row), filters);
            isa.add_column_sums(g, d_parameters.of(self.bias));
            self.unfold(values[self.input].row(row), patches);
            let d_weight = matrix_mut(d_parameters.of(self.weight), patches.cols());
            isa.gemm(g.t(), Rhs::View(patches.view()), d_weight, Epilogue::accumulate(true));
            let Some(dx) = dx.as_mut().map(|dx| dx.row_mut(row)) else { continue };
            isa.gemm(
                g,
                Rhs::Packed(&pass.weights.prepared[node].backward),
                d_patches.view_mut(),
                Epilogue::default(),
            );
            isa.vectorize(
                #[inline(always)]
                || {
                    self.each_stretch(|pixel, at, to| {
                        dx[to]
                            .iter_mut()
                            .zip(&d_patches.row(pixel)[at..])
                            .for_each(|(sum, g)| *sum += g)
                    })
                },
            );
        }
    }
}

/// The greatest of each square of pixels. Those that fill no square are dropped.
pub(crate) struct MaxPool {
    pub input: usize,
    pub image: Image,
    pub side: usize,
}

impl MaxPool {
    /// Calls `visit` with where an output pixel starts, and each pixel of its square, first to last.
    #[inline(always)]
    fn each_pair(&self, mut visit: impl FnMut(usize, usize, bool)) {
        let ([height, width, channels], side) = (self.image, self.side);
        for y in 0..height / side * side {
            for x in 0..width / side * side {
                let is_first = y % side == 0 && x % side == 0;
                visit(
                    (y / side * (width / side) + x / side) * channels,
                    (y * width + x) * channels,
                    is_first,
                );
            }
        }
    }

    pub fn forward(&self, Forward { values, out, .. }: Forward) {
        for row in 0..out.rows() {
            let (x, y) = (values[self.input].row(row), out.row_mut(row));
            self.each_pair(|to, from, is_first| {
                for (most, &x) in y[to..to + self.image[2]].iter_mut().zip(&x[from..]) {
                    *most = if is_first || x > *most { x } else { *most };
                }
            });
        }
    }

    /// The first pixel that holds the maximum takes its gradient, and leaves none for the others.
    pub fn backward(&self, Backward { node, values, d_out, mut d_inputs, .. }: Backward) {
        let Some(dx) = d_inputs.sum(self.input) else { return };
        for row in 0..d_out.rows() {
            let (x, y, g, dx) = (
                values[self.input].row(row),
                values[node].row(row),
                d_out.row_mut(row),
                dx.row_mut(row),
            );
            self.each_pair(|to, from, _| {
                let pooled = g[to..to + self.image[2]].iter_mut().zip(&y[to..]);
                for ((g, most), (dx, x)) in pooled.zip(dx[from..].iter_mut().zip(&x[from..])) {
                    let taken = if x == most { *g } else { 0.0 };
                    *dx += taken;
                    *g -= taken;
                }
            });
        }
    }
}
