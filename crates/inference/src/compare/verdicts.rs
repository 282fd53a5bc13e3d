//! From paired metrics to verdicts that stay right however many of them there are.
//!
//! The chance of a miss is divided among all intervals, by Bonferroni's rule. With slices, half of it is
//! kept for the figures on all rows, so that a thousand slices do not drown those.

use serde::Serialize;
use xdl_spec::Metric;

use super::measures::{Measure, MetricPattern};
use super::spread::Paired;

/// A calibration is measured so finely that any two trainings differ in it beyond chance.
const CALIBRATION_TOLERANCE: f64 = 0.02;

/// How much worse a metric may be.
#[derive(Clone, Debug)]
pub struct Tolerance {
    /// Without one, it is for all metrics.
    pub pattern: Option<MetricPattern>,
    pub amount: f64,
    /// Whether the amount is a share of the baseline's value.
    pub is_relative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Better,
    Worse,
    /// It is worse, but perhaps by no more than the tolerance.
    Tolerated,
    /// The interval holds 0.
    Unclear,
    /// The metric is undefined, or rests on too few units.
    Untested,
}

/// One metric of a run, against the baseline's. What is undefined is `None`.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    #[serde(skip)]
    pub task: String,
    #[serde(skip)]
    pub metric: Metric,
    pub baseline: Option<f64>,
    pub value: Option<f64>,
    pub difference: Option<f64>,
    pub standard_error: Option<f64>,
    pub degrees_of_freedom: Option<f64>,
    /// It holds with the stated confidence when it is looked at alone.
    pub interval: Option<[f64; 2]>,
    /// These all hold together with that confidence.
    pub joint_interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Better => "better",
            Verdict::Worse => "worse",
            Verdict::Tolerated => "tolerated",
            Verdict::Unclear => "unclear",
            Verdict::Untested => "untested",
        }
    }

    /// A slice can count against a run, but not for it. Nor can a calibration, beside other metrics.
    pub(super) fn of_run<'a>(
        on_all_rows: &'a [Difference],
        on_slices: impl Iterator<Item = &'a Difference>,
    ) -> Verdict {
        if on_all_rows.iter().chain(on_slices).any(|own| own.verdict == Verdict::Worse) {
            return Verdict::Worse;
        }
        let is_calibration = |own: &Difference| own.metric == Metric::Calibration;
        let has_others = !on_all_rows.iter().all(is_calibration);
        let deciding = on_all_rows.iter().filter(|own| !(has_others && is_calibration(own)));
        let is_given = |verdict: &Verdict| deciding.clone().any(|own| own.verdict == *verdict);
        [Verdict::Better, Verdict::Tolerated].into_iter().find(is_given).unwrap_or(Verdict::Unclear)
    }
}

/// It judges the differences of one family: those on all rows, or those on slices.
pub(super) struct Judge<'a> {
    tolerances: &'a [Tolerance],
    miss: f64,
    joint_miss: f64,
}

impl<'a> Judge<'a> {
    pub fn of_families<'p>(
        confidence: f64,
        tolerances: &'a [Tolerance],
        on_all_rows: impl Iterator<Item = &'p Paired>,
        on_slices: impl Iterator<Item = &'p Paired>,
    ) -> [Judge<'a>; 2] {
        let is_tested = |pair: &&Paired| pair.spread.is_some();
        let tests = [on_all_rows.filter(is_tested).count(), on_slices.filter(is_tested).count()];
        let families = tests.iter().filter(|&&tests| tests > 0).count();
        let miss = 1.0 - confidence;
        tests.map(|tests| {
            let joint_miss = miss / (families * tests).max(1) as f64;
            Judge { tolerances, miss, joint_miss }
        })
    }

    pub fn differences(&self, measures: &[Measure], pairs: &[Paired]) -> Vec<Difference> {
        measures.iter().zip(pairs).map(|(measure, pair)| self.difference(measure, pair)).collect()
    }

    fn difference(&self, measure: &Measure, pair: &Paired) -> Difference {
        let defined = |value: f64| value.is_finite().then_some(value);
        let difference = pair.value - pair.baseline;
        let joint_interval = pair.spread.map(|spread| spread.around(difference, self.joint_miss));
        let gain = joint_interval.and_then(|interval| self.gain(measure.metric, pair, interval));
        let verdict = match gain {
            _ if pair.is_broken() => Verdict::Worse,
            None => Verdict::Untested,
            Some([least, _]) if least > 0.0 => Verdict::Better,
            Some([_, most]) if most < -self.tolerance(measure, pair) => Verdict::Worse,
            Some([_, most]) if most < 0.0 => Verdict::Tolerated,
            Some(_) => Verdict::Unclear,
        };
        Difference {
            task: measure.task.clone(),
            metric: measure.metric,
            baseline: defined(pair.baseline),
            value: defined(pair.value),
            difference: defined(difference),
            standard_error: pair.spread.map(|spread| spread.standard_error),
            degrees_of_freedom: pair.spread.map(|spread| spread.freedom),
            interval: pair.spread.map(|spread| spread.around(difference, self.miss)),
            joint_interval,
            verdict,
        }
    }

    /// The least and the most by which the run is better, given the `interval` of the difference.
    fn gain(&self, metric: Metric, pair: &Paired, interval: [f64; 2]) -> Option<[f64; 2]> {
        // A calibration is better if it is nearer to 1, so it also matters where the two lie.
        let sum = pair.value + pair.baseline;
        let sums = match metric {
            Metric::Calibration => pair.spread_of_sum?.around(sum, self.joint_miss),
            _ => [sum; 2],
        };
        let mut least = f64::INFINITY;
        let mut most = f64::NEG_INFINITY;
        for sum in sums {
            for difference in interval {
                let gain = metric.goodness((sum + difference) / 2.0)
                    - metric.goodness((sum - difference) / 2.0);
                least = least.min(gain);
                most = most.max(gain);
            }
        }
        Some([least, most])
    }

    fn tolerance(&self, measure: &Measure, pair: &Paired) -> f64 {
        let fits = |own: &&Tolerance| own.pattern.as_ref().is_none_or(|own| own.fits(measure));
        match self.tolerances.iter().rfind(fits) {
            Some(own) if own.is_relative => own.amount * pair.baseline.abs(),
            Some(own) => own.amount,
            None if measure.metric == Metric::Calibration => CALIBRATION_TOLERANCE,
            None => 0.0,
        }
    }
}
