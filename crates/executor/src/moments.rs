//! A batch norm's statistics. In training they are the whole batch's, so each chunk sums its own
//! rows, and all chunks meet once in each direction to add those sums up.

use xdl_graph::Layout;
use xdl_graph::ops::BatchNorm;
use xdl_kernels::Matrix;

/// For each column of two matrices `a` and `b`, sums over their rows.
#[derive(Default)]
pub(crate) struct ColumnSums {
    pub of_a: Vec<f64>,
    pub of_a_times_b: Vec<f64>,
}

impl ColumnSums {
    pub fn set(&mut self, a: &Matrix, b: &Matrix) {
        for sums in [&mut self.of_a, &mut self.of_a_times_b] {
            sums.clear();
            sums.resize(a.cols(), 0.0);
        }
        for row in 0..a.rows() {
            let values = a.row(row).iter().zip(b.row(row));
            let sums = self.of_a.iter_mut().zip(&mut self.of_a_times_b);
            for ((&a, &b), (sum, product_sum)) in values.zip(sums) {
                *sum += f64::from(a);
                *product_sum += f64::from(a) * f64::from(b);
            }
        }
    }

    /// Adds up the chunks' sums, in their order.
    pub fn total<'a>(
        chunks: impl Iterator<Item = &'a ColumnSums> + Clone,
        width: usize,
    ) -> ColumnSums {
        let of_a = |column: usize| chunks.clone().map(|sums| sums.of_a[column]).sum();
        let of_both = |column: usize| chunks.clone().map(|sums| sums.of_a_times_b[column]).sum();
        ColumnSums {
            of_a: (0..width).map(of_a).collect(),
            of_a_times_b: (0..width).map(of_both).collect(),
        }
    }
}

/// Each field has a number for each column.
#[derive(Clone, Default)]
pub(crate) struct Moments {
    /// What the running mean should move towards.
    pub observed_means: Vec<f32>,
    /// What the running variance should move towards.
    pub observed_variances: Vec<f32>,
    /// The output is `x * scale + shift`.
    pub scales: Vec<f32>,
    pub shifts: Vec<f32>,
    /// The batch's means of `dy`.
    pub gradient_means: Vec<f32>,
    /// The batch's means of `dy * y`.
    pub gradient_product_means: Vec<f32>,
}

impl Moments {
    /// For scoring: from the running statistics in `weights`.
    pub fn running(op: &BatchNorm, layout: &Layout, weights: &[f32]) -> Moments {
        Moments::of_batch(op, layout, weights, &ColumnSums::default(), 0)
    }

    /// From the sums of `x` and `x * x` over `rows` or, with fewer than two, the running statistics.
    pub fn of_batch(
        op: &BatchNorm,
        layout: &Layout,
        weights: &[f32],
        sums: &ColumnSums,
        rows: usize,
    ) -> Moments {
        let running_means = &weights[layout.range(op.running_mean)];
        let running_variances = &weights[layout.range(op.running_variance)];
        let mut moments = Moments::default();
        for column in 0..running_means.len() {
            let mut mean = f64::from(running_means[column]);
            let mut variance = f64::from(running_variances[column]);
            let mut unbiased = variance;
            if rows >= 2 {
                mean = sums.of_a[column] / rows as f64;
                variance = (sums.of_a_times_b[column] / rows as f64 - mean * mean).max(0.0);
                unbiased = variance * rows as f64 / (rows - 1) as f64;
            }
            let scale = (variance + op.eps).sqrt().recip();
            moments.observed_means.push(mean as f32);
            moments.observed_variances.push(unbiased as f32);
            moments.scales.push(scale as f32);
            moments.shifts.push((-mean * scale) as f32);
        }
        moments
    }

    /// Takes the sums of `dy` and `dy * y` over `rows`.
    pub fn set_gradient_sums(&mut self, sums: &ColumnSums, rows: usize) {
        let mean = |sum: &f64| if rows >= 2 { (sum / rows as f64) as f32 } else { 0.0 };
        self.gradient_means = sums.of_a.iter().map(mean).collect();
        self.gradient_product_means = sums.of_a_times_b.iter().map(mean).collect();
    }
}
