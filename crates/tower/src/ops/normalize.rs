//! `y = (x - mean) / sqrt(variance + eps)`, column by column.
//!
//! In training the moments are the whole batch's, so all chunks meet once on the way forward and
//! once on the way back. Outside training they are the running ones. So they are for a batch with
//! fewer than two rows, whose own moments would erase its input and with it its gradient.

use xdl_kernels::Matrix;

use super::{Backward, Forward, scale_and_shift};

pub(crate) struct Normalize {
    pub input: usize,
    pub mean: usize,
    pub variance: usize,
    pub eps: f64,
}

/// For each column.
#[derive(Clone, Default)]
pub(crate) struct Moments {
    /// What the running mean and variance should move towards.
    pub observed: [Vec<f32>; 2],
    scale: Vec<f32>,
    shift: Vec<f32>,
    /// The means of `dy` and of `dy * y`.
    gradient_means: [Vec<f32>; 2],
}

impl Moments {
    /// One chunk's sums of `a` and of `a * b`, for each column.
    pub fn partial_sums(a: &Matrix, b: &Matrix, [sums, products]: &mut [Vec<f64>; 2]) {
        for totals in [&mut *sums, products] {
            totals.clear();
            totals.resize(a.cols(), 0.0);
        }
        for row in 0..a.rows() {
            for ((&a, &b), (sum, product)) in
                a.row(row).iter().zip(b.row(row)).zip(sums.iter_mut().zip(&mut *products))
            {
                *sum += f64::from(a);
                *product += f64::from(a) * f64::from(b);
            }
        }
    }

    /// `sums` are those of `x` and `x * x` over `rows`; `running` is the mean and the variance.
    pub fn of_values(sums: &[Vec<f64>; 2], rows: usize, running: [&[f32]; 2], eps: f64) -> Moments {
        let mut moments = Moments::default();
        for column in 0..running[0].len() {
            let [mut mean, mut variance] = running.map(|values| f64::from(values[column]));
            let mut unbiased = variance;
            if rows >= 2 {
                mean = sums[0][column] / rows as f64;
                variance = (sums[1][column] / rows as f64 - mean * mean).max(0.0);
                unbiased = variance * rows as f64 / (rows - 1) as f64;
            }
            let scale = (variance + eps).sqrt().recip();
            moments.observed[0].push(mean as f32);
            moments.observed[1].push(unbiased as f32);
            moments.scale.push(scale as f32);
            moments.shift.push((-mean * scale) as f32);
        }
        moments
    }

    /// `sums` are those of `dy` and `dy * y` over `rows`.
    pub fn set_gradient_sums(&mut self, sums: &[Vec<f64>; 2], rows: usize) {
        let mean = |sum: &f64| if rows >= 2 { (sum / rows as f64) as f32 } else { 0.0 };
        self.gradient_means = sums.each_ref().map(|sums| sums.iter().map(mean).collect());
    }
}

impl Normalize {
    pub fn forward(&self, Forward { pass, node, values, out, .. }: Forward) {
        let moments = if pass.training.is_some() {
            &pass.moments[node]
        } else {
            &pass.weights.prepared[node].running
        };
        scale_and_shift(pass.isa, &values[self.input], &moments.scale, &moments.shift, out);
    }

    /// `dx = (dy - mean(dy) - y * mean(dy * y)) / sqrt(variance + eps)`.
    pub fn backward(&self, Backward { pass, node, values, d_out, mut d_inputs, .. }: Backward) {
        let Moments { scale, gradient_means: [means, alongs], .. } = &pass.moments[node];
        for row in 0..d_out.rows() {
            let columns = d_out.row_mut(row).iter_mut().zip(values[node].row(row));
            for ((g, y), ((scale, mean), along)) in columns.zip(scale.iter().zip(means).zip(alongs))
            {
                *g = (*g - mean - y * along) * scale;
            }
        }
        d_inputs.add(self.input, d_out.view());
    }
}
