//! Platt scaling, held back where the evaluated rows are too few to tell.
//!
//! ```text
//! score = sigmoid(scale * logit + shift)
//! ```
//!
//! A fit to a few thousand rows has noise of its own, which can be larger than the error that it
//! mends. So the level and the slope each keep the share `1 - 4 / z^2` of their fitted change, where
//! `z` is that change in standard errors, and none of it below two. That is Breiman's garrote: it
//! leaves scores that are right alone, mends those that are far off, and has no jump between.

use xdl_batch::Dense;
use xdl_checkpoint::{Calibration, Calibrations};
use xdl_spec::{Loss, Task};

use crate::Predictions;
use crate::metrics::Point;

/// With fewer rows of either class, not even a standard error can be trusted.
const LEAST_ROWS_OF_A_CLASS: f64 = 20.0;
/// Rows that the logits separate would ask for an endless slope, and rows that they say nothing of
/// for none. A positive one keeps their order.
const LEAST_SCALE: f64 = 0.25;
const MOST_SCALE: f64 = 2.0;
const LEAST_STANDARD_ERRORS: f64 = 2.0;
const NEWTON_STEPS: usize = 100;
/// In logits.
const LONGEST_STEP: f64 = 1.0;
const TOLERANCE: f64 = 1e-6;

fn sigmoid(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

/// The slope and the curvature of the cross entropy along one parameter, and that slope's variance.
#[derive(Default)]
struct Derivatives {
    slope: f64,
    curvature: f64,
    variance: f64,
}

impl Derivatives {
    fn newton_step(&self) -> f64 {
        (-self.slope / self.curvature).clamp(-LONGEST_STEP, LONGEST_STEP)
    }

    /// What is kept of a fitted `change`.
    fn trusted(&self, change: f64) -> f64 {
        let z_squared = (change * self.curvature).powi(2) / self.variance;
        change * (1.0 - LEAST_STANDARD_ERRORS.powi(2) / z_squared).max(0.0)
    }
}

/// `scale * (logit - pivot) + pivot + level`. Around the right pivot, the two are independent.
#[derive(Clone, Copy)]
struct Line {
    scale: f64,
    pivot: f64,
    level: f64,
}

impl Line {
    fn score(&self, point: &Point) -> f64 {
        sigmoid(self.scale * (f64::from(point.logit) - self.pivot) + self.pivot + self.level)
    }

    /// `lever` gives how far the parameter moves a row's logit.
    fn derivatives(&self, points: &[Point], lever: impl Fn(&Point) -> f64) -> Derivatives {
        let mut sums = Derivatives::default();
        for point in points {
            let score = self.score(point);
            let weight = f64::from(point.weight);
            let lever = lever(point);
            let slope = weight * (score - f64::from(point.label)) * lever;
            sums.slope += slope;
            sums.variance += slope * slope;
            sums.curvature += weight * score * (1.0 - score) * lever * lever;
        }
        sums
    }

    fn along_level(&self, points: &[Point]) -> Derivatives {
        self.derivatives(points, |_| 1.0)
    }

    fn along_scale(&self, points: &[Point]) -> Derivatives {
        self.derivatives(points, |point| f64::from(point.logit) - self.pivot)
    }

    /// Brings the sum of the scores to that of the labels.
    fn fit_level(&mut self, points: &[Point]) {
        for _ in 0..NEWTON_STEPS {
            let step = self.along_level(points).newton_step();
            self.level += step;
            if step.abs() < TOLERANCE || step.is_nan() {
                break;
            }
        }
    }

    /// Moves the pivot to the logits' mean by their curvature, and leaves the line as it is.
    fn center(&mut self, points: &[Point]) {
        let mut sum = 0.0;
        let mut total = 0.0;
        for point in points {
            let score = self.score(point);
            let curvature = f64::from(point.weight) * score * (1.0 - score);
            sum += curvature * f64::from(point.logit);
            total += curvature;
        }
        let pivot = sum / total;
        self.level += (self.scale - 1.0) * (pivot - self.pivot);
        self.pivot = pivot;
    }

    fn fit_scale(&mut self, points: &[Point]) {
        for _ in 0..NEWTON_STEPS {
            self.center(points);
            let step = self.along_scale(points).newton_step();
            // Logits that are all the same leave the slope open.
            let step = if step.is_nan() { 0.0 } else { step };
            let before = self.scale;
            self.scale = (before + step).clamp(before / 1.5, before * 1.5);
            self.scale = self.scale.clamp(LEAST_SCALE, MOST_SCALE);
            self.fit_level(points);
            if (self.scale - before).abs() < TOLERANCE {
                break;
            }
        }
    }
}

fn has_both_classes(points: &[Point]) -> bool {
    let weighed = || points.iter().filter(|point| point.weight > 0.0);
    let positives: f64 = weighed().map(|point| f64::from(point.label)).sum();
    positives.min(weighed().count() as f64 - positives) >= LEAST_ROWS_OF_A_CLASS
}

fn fit(points: &[Point]) -> Option<Calibration> {
    if !has_both_classes(points) || points.iter().any(|point| !point.logit.is_finite()) {
        return None;
    }
    // The level alone: by how much the scores' sum should change.
    let mut level = Line { scale: 1.0, pivot: 0.0, level: 0.0 };
    level.fit_level(points);
    let mut line = level;
    level.level = level.along_level(points).trusted(level.level);

    line.fit_scale(points);
    line.scale = 1.0 + line.along_scale(points).trusted(line.scale - 1.0);

    // The slope must leave that sum alone.
    let targets = points.iter().map(|point| Point { label: level.score(point) as f32, ..*point });
    line.fit_level(&targets.collect::<Vec<_>>());
    let shift = line.pivot * (1.0 - line.scale) + line.level;
    let calibration = Calibration { scale: line.scale as f32, shift: shift as f32 };
    let changes = line.scale != 1.0 || level.level != 0.0;
    (changes && shift.is_finite()).then_some(calibration)
}

impl Predictions {
    /// Calibrates each task's logits.
    pub fn calibrate(&mut self, calibrations: &Calibrations, tasks: &[Task]) {
        calibrate(calibrations, tasks, &mut self.rows.dense);
    }

    /// A calibration for each logistic task whose scores these rows show to be off.
    pub fn fit_calibrations(&self, tasks: &[Task]) -> Calibrations {
        const UNCHANGED: Calibration = Calibration { scale: 1.0, shift: 0.0 };
        let mut all = Calibrations::new();
        for (at, (task, logits)) in tasks.iter().zip(&self.rows.dense).enumerate() {
            if task.loss != Loss::Logistic {
                continue;
            }
            let of_output = |output| fit(&self.points(task.loss, at, output).collect::<Vec<_>>());
            let fits: Vec<_> = (0..logits.width).map(of_output).collect();
            if fits.iter().any(Option::is_some) {
                let fits = fits.into_iter().map(|fit| fit.unwrap_or(UNCHANGED));
                all.insert(task.name.clone(), fits.collect());
            }
        }
        all
    }
}

/// Calibrates each task's `logits`. A task that is given another stays at most as likely as that.
pub(crate) fn calibrate(calibrations: &Calibrations, tasks: &[Task], logits: &mut [Dense]) {
    if calibrations.is_empty() || logits.is_empty() {
        return;
    }
    for (task, logits) in tasks.iter().zip(logits.iter_mut()) {
        let Some(outputs) = calibrations.get(&task.name) else { continue };
        for (logit, own) in logits.values.iter_mut().zip(outputs.iter().cycle()) {
            *logit = own.scale * *logit + own.shift;
        }
    }
    for (at, task) in tasks.iter().enumerate() {
        for given in std::iter::successors(task.given, |&given| tasks[given].given) {
            let [own, given] =
                logits.get_disjoint_mut([at, given]).expect("no task is given itself");
            for (logit, most) in own.values.iter_mut().zip(&given.values) {
                *logit = logit.min(*most);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use xdl_batch::Random;

    use super::*;

    /// Rows whose true logit is `scale * logit + shift`.
    fn points(seed: u64, rows: usize, scale: f32, shift: f32) -> Vec<Point> {
        let mut random = Random::new(seed, "test");
        let point = |row| {
            let logit = random.uniform(2.0) - 1.5;
            let label = f32::from(random.unit() < xdl_executor::sigmoid(scale * logit + shift));
            Point { row, logit, score: 0.0, label, weight: 1.0 }
        };
        (0..rows).map(point).collect()
    }

    #[test]
    fn it_finds_the_line_that_made_the_labels() {
        for (scale, shift) in [(0.5, 0.0), (1.5, -1.0), (1.0, 0.7), (0.7, -3.0)] {
            let found = fit(&points(1, 100_000, scale, shift)).unwrap();
            assert!((found.scale - scale).abs() < 0.05, "{found:?}");
            assert!((found.shift - shift).abs() < 0.05, "{found:?}");
        }
    }

    #[test]
    fn a_weight_counts_as_that_many_rows() {
        let mut rows = points(2, 100_000, 1.0, 0.0);
        rows.retain(|point| point.label == 1.0 || point.row % 5 == 0);
        assert!((fit(&rows).unwrap().shift - 5f32.ln()).abs() < 0.06);
        rows.iter_mut().filter(|point| point.label == 0.0).for_each(|point| point.weight = 5.0);
        assert!(fit(&rows).is_none_or(|found| found.shift.abs() < 0.05));
    }

    #[test]
    fn a_few_rows_do_scores_that_are_right_a_tenth_of_the_harm_of_a_plain_fit() {
        let mut ours = 0.0;
        let mut plain = 0.0;
        for seed in 0..200 {
            let rows = points(seed, 300, 1.0, 0.0);
            let mut line = Line { scale: 1.0, pivot: 0.0, level: 0.0 };
            line.fit_scale(&rows);
            let found = fit(&rows).unwrap_or(Calibration { scale: 1.0, shift: 0.0 });
            for point in &rows {
                let truth = sigmoid(point.logit.into());
                ours += (sigmoid((found.scale * point.logit + found.shift).into()) - truth).powi(2);
                plain += (line.score(point) - truth).powi(2);
            }
        }
        assert!(ours < 0.1 * plain, "{ours} against {plain}");
    }

    #[test]
    fn odd_rows_give_a_finite_rising_line_or_none() {
        let with = |change: fn(&mut Point)| {
            let mut rows = points(3, 2000, 1.0, 0.0);
            rows.iter_mut().for_each(change);
            fit(&rows)
        };
        assert_eq!(with(|point| point.label = 0.0), None);
        assert_eq!(with(|point| point.logit = f32::NAN), None);
        let separated = with(|point| point.label = f32::from(point.logit > -1.0)).unwrap();
        assert!(separated.scale > 1.0 && separated.scale <= 2.0);
        assert!(with(|point| point.logit = -point.logit).unwrap().scale >= 0.25);
        let level = with(|point| (point.logit, point.label) = (3.0, f32::from(point.row % 2 == 0)));
        let level = level.unwrap();
        assert!((3.0 * level.scale + level.shift).abs() < 0.01, "{level:?}");
    }
}
