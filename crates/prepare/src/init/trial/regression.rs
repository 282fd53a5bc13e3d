//! Ridge regression on fields, by Newton steps on one field at a time.
//!
//! The objective is the sum of the training rows' losses, plus `ridge / 2` times each weight's square.
//! So a ridge is one over a prior's variance, and holds for any number of rows.

use std::ops::Range;

use super::field::Field;

/// In logits. Far from the optimum, a whole Newton step overshoots.
const LONGEST_STEP: f32 = 2.0;

/// What is predicted. The training rows come first, and then the validation rows.
pub(super) struct Targets {
    /// NaN where there is none. A quantity is scaled to be as hard to predict as an even coin.
    pub labels: Vec<f32>,
    pub is_logistic: bool,
    pub train_rows: usize,
}

impl Targets {
    fn valid(&self) -> Range<usize> {
        self.train_rows..self.labels.len()
    }

    fn loss(&self, row: usize, margin: f32) -> f64 {
        let label = self.labels[row];
        f64::from(if label.is_nan() {
            0.0
        } else if self.is_logistic {
            margin.max(0.0) - margin * label + (-margin.abs()).exp().ln_1p()
        } else {
            (margin - label).powi(2) / 8.0
        })
    }

    /// The loss's slope and its curvature.
    fn derivatives(&self, row: usize, margin: f32) -> [f32; 2] {
        let label = self.labels[row];
        if label.is_nan() {
            [0.0; 2]
        } else if self.is_logistic {
            let score = 1.0 / (1.0 + (-margin).exp());
            [score - label, score * (1.0 - score)]
        } else {
            [(margin - label) / 4.0, 0.25]
        }
    }
}

/// By how much a new field lowers the validation rows' loss.
#[derive(Clone, Copy, Default)]
pub(super) struct Gain {
    pub ridge: f32,
    pub loss: f64,
    pub standard_error: f64,
}

#[derive(Clone)]
pub(super) struct Regression<'a> {
    targets: &'a Targets,
    /// Each row's logit.
    margins: Vec<f32>,
}

/// For each key, the slope and the curvature of the training rows' loss. A row's entries move
/// together, so each gets the curvature of them all, which keeps a step from overshooting.
fn sum_by_key(field: &Field, rows: impl Iterator<Item = [f32; 2]>) -> Vec<[f32; 2]> {
    let mut sums = vec![[0.0; 2]; field.size];
    for (row, [slope, curvature]) in rows.enumerate() {
        let total: f32 = field.row(row).map(|(_, value)| value.abs()).sum();
        for (key, value) in field.row(row) {
            sums[key][0] += slope * value;
            sums[key][1] += curvature * value.abs() * total;
        }
    }
    sums
}

fn newton_step([slope, curvature]: [f32; 2], weight: f32, ridge: f32) -> f32 {
    (-(slope + ridge * weight) / (curvature + ridge)).clamp(-LONGEST_STEP, LONGEST_STEP)
}

impl<'a> Regression<'a> {
    pub fn new(targets: &'a Targets) -> Regression<'a> {
        Regression { targets, margins: vec![0.0; targets.labels.len()] }
    }

    /// The slope and the curvature of each training row's loss.
    pub fn derivatives(&self) -> impl Iterator<Item = [f32; 2]> {
        (0..self.targets.train_rows).map(|row| self.targets.derivatives(row, self.margins[row]))
    }

    /// The loss of each validation row.
    pub fn losses(&self) -> impl Iterator<Item = f64> {
        self.targets.valid().map(|row| self.targets.loss(row, self.margins[row]))
    }

    /// One Newton step on the `weights` of a field.
    pub fn step(&mut self, field: &Field, weights: &mut [f32], ridge: f32) {
        let sums = sum_by_key(field, self.derivatives());
        let steps: Vec<f32> = sums
            .iter()
            .zip(&*weights)
            .map(|(&sums, &weight)| newton_step(sums, weight, ridge))
            .collect();
        for (weight, step) in weights.iter_mut().zip(&steps) {
            *weight += step;
        }
        for (row, margin) in self.margins.iter_mut().enumerate() {
            *margin += field.row(row).map(|(key, value)| steps[key] * value).sum::<f32>();
        }
    }

    /// The gain of one step on a new field, with the best of `ridges`, which must fall.
    /// `derivatives` and `losses` are this regression's.
    pub fn try_field(
        &self,
        field: &Field,
        derivatives: &[[f32; 2]],
        losses: &[f64],
        ridges: &[f32],
    ) -> Gain {
        let sums = sum_by_key(field, derivatives.iter().copied());
        let mut best = Gain::default();
        for &ridge in ridges {
            let mut sum = 0.0;
            let mut squares = 0.0;
            for (row, before) in self.targets.valid().zip(losses) {
                let steps =
                    field.row(row).map(|(key, value)| newton_step(sums[key], 0.0, ridge) * value);
                let gain = before - self.targets.loss(row, self.margins[row] + steps.sum::<f32>());
                sum += gain;
                squares += gain * gain;
            }
            if sum <= best.loss {
                break;
            }
            best = Gain { ridge, loss: sum, standard_error: squares.sqrt() };
        }
        best
    }
}
