//! Ops whose output is shaped as their input, and whose rows do not see each other.

use ndarray::{ArrayView1, Zip};
use xdl_batch::Random;
use xdl_kernels::{Activation, Matrix};

use super::{Backward, Forward, Pass, dot, scale_and_shift};
use crate::chunk::Chunk;

pub(crate) struct Activate {
    pub input: usize,
    pub function: Function,
}

#[derive(Clone, Copy)]
pub(crate) enum Function {
    Plain(Activation),
    Prelu { slope: usize },
    Gelu,
}

impl Activate {
    pub fn forward(&self, Forward { pass, values, out, .. }: Forward) {
        let (x, y) = (values[self.input].view(), out.view_mut());
        match self.function {
            Function::Plain(activation) => pass.isa.activate(activation, x, y),
            Function::Prelu { slope } => pass.isa.prelu(pass.parameter(slope)[0], x, y),
            Function::Gelu => pass.isa.gelu(x, y),
        }
    }

    pub fn backward(
        &self,
        Backward { pass, node, values, d_out, mut d_inputs, mut d_parameters, .. }: Backward,
    ) {
        let (x, g) = (values[self.input].view(), d_out.view_mut());
        match self.function {
            Function::Plain(activation) => {
                pass.isa.activate_backward(activation, values[node].view(), g)
            }
            Function::Prelu { slope } => {
                d_parameters.of(slope)[0] = pass.isa.prelu_backward(pass.parameter(slope)[0], x, g)
            }
            Function::Gelu => pass.isa.gelu_backward(x, g),
        }
        d_inputs.add(self.input, d_out.view());
    }
}

/// `y = x * scale + shift`, with a pair for each column.
pub(crate) struct Affine {
    pub input: usize,
    pub scale: usize,
    pub shift: usize,
}

impl Affine {
    pub fn forward(&self, Forward { pass, values, out, .. }: Forward) {
        scale_and_shift(
            pass.isa,
            &values[self.input],
            pass.parameter(self.scale),
            pass.parameter(self.shift),
            out,
        );
    }

    pub fn backward(
        &self,
        Backward { pass, values, d_out, mut d_inputs, mut d_parameters, .. }: Backward,
    ) {
        pass.isa.add_column_sums(d_out.view(), d_parameters.of(self.shift));
        let (scales, d_scales) = (pass.parameter(self.scale), d_parameters.of(self.scale));
        pass.isa.vectorize(
            #[inline(always)]
            || {
                for row in 0..d_out.rows() {
                    let columns = d_out.row_mut(row).iter_mut().zip(values[self.input].row(row));
                    for ((g, x), (scale, d_scale)) in columns.zip(scales.iter().zip(&mut *d_scales))
                    {
                        *d_scale += *g * x;
                        *g *= scale;
                    }
                }
            },
        );
        d_inputs.add(self.input, d_out.view());
    }
}

/// `y = x * (p + (1 - p) * alpha)`, where `p = sigmoid(normalized)`.
pub(crate) struct Dice {
    pub input: usize,
    pub normalized: usize,
    pub alpha: usize,
}

impl Dice {
    pub fn forward(&self, Forward { pass, values, out, .. }: Forward) {
        pass.isa.activate(Activation::Sigmoid, values[self.normalized].view(), out.view_mut());
        Zip::from(out.view_mut())
            .and(values[self.input].view())
            .and_broadcast(ArrayView1::from(pass.parameter(self.alpha)))
            .for_each(|p, x, alpha| *p = x * (*p + (1.0 - *p) * alpha));
    }

    pub fn backward(
        &self,
        Backward { pass, values, d_out, mut d_inputs, mut d_parameters, temporaries, .. }: Backward,
    ) {
        let gate = &mut temporaries[0];
        gate.resize(d_out.rows(), d_out.cols());
        pass.isa.activate(Activation::Sigmoid, values[self.normalized].view(), gate.view_mut());
        let (alphas, d_alphas) = (pass.parameter(self.alpha), d_parameters.of(self.alpha));
        for row in 0..d_out.rows() {
            let columns = d_out
                .row_mut(row)
                .iter_mut()
                .zip(gate.row_mut(row))
                .zip(values[self.input].row(row));
            for (((g, gate), x), (alpha, d_alpha)) in columns.zip(alphas.iter().zip(&mut *d_alphas))
            {
                let p = *gate;
                *d_alpha += *g * x * (1.0 - p);
                *gate = *g * x * (1.0 - alpha) * p * (1.0 - p);
                *g *= p + (1.0 - p) * alpha;
            }
        }
        d_inputs.add(self.input, d_out.view());
        d_inputs.add(self.normalized, gate.view());
    }
}

/// In training, zeroes each value with probability `rate` and scales the others up.
pub(crate) struct Dropout {
    pub input: usize,
    pub rate: f32,
    pub random: Random,
}

impl Dropout {
    /// The mask is a function of the batch's number and the row's place in it, so it is not stored.
    fn mask(&self, pass: Pass, chunk: &Chunk, node: usize, values: &mut Matrix) {
        let Some(batch) = pass.training else { return };
        let first = chunk.rows_in_batch(pass.inputs.batch, pass.graph.nodes[node].axis).start;
        let kept = 1.0 / (1.0 - self.rate);
        for row in 0..values.rows() {
            let mut random = self.random.fork(batch).fork((first + row) as u64);
            values
                .row_mut(row)
                .iter_mut()
                .for_each(|x| *x *= f32::from(random.unit() >= self.rate) * kept);
        }
    }

    pub fn forward(&self, Forward { pass, chunk, node, values, out, .. }: Forward) {
        pass.isa.assign(values[self.input].view(), out.view_mut(), false);
        self.mask(pass, chunk, node, out);
    }

    pub fn backward(&self, Backward { pass, chunk, node, d_out, mut d_inputs, .. }: Backward) {
        self.mask(pass, chunk, node, d_out);
        d_inputs.add(self.input, d_out.view());
    }
}

/// `y = x / max(|x|, 1e-12)`, row by row.
pub(crate) struct L2Normalize {
    pub input: usize,
}

fn inverse_norm(x: &[f32]) -> f32 {
    dot(x, x).sqrt().max(1e-12).recip()
}

impl L2Normalize {
    pub fn forward(&self, Forward { values, out, .. }: Forward) {
        for row in 0..out.rows() {
            let x = values[self.input].row(row);
            let scale = inverse_norm(x);
            out.row_mut(row).iter_mut().zip(x).for_each(|(y, x)| *y = x * scale);
        }
    }

    /// `dx = (dy - y * dot(y, dy)) / |x|`.
    pub fn backward(&self, Backward { node, values, d_out, mut d_inputs, .. }: Backward) {
        for row in 0..d_out.rows() {
            let (y, g) = (values[node].row(row), d_out.row_mut(row));
            let (along, scale) = (dot(y, g), inverse_norm(values[self.input].row(row)));
            g.iter_mut().zip(y).for_each(|(g, y)| *g = (*g - y * along) * scale);
        }
        d_inputs.add(self.input, d_out.view());
    }
}
