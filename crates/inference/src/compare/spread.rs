//! The jackknife's standard error, and Student's interval around an estimate.
//!
//! With `e[u]` the change from leaving out unit `u` of `n`, less the mean of those changes:
//!
//! ```text
//! variance = (n - 1) / n * sum(e^2)
//! freedom  = 2 * sum(e^2)^2 / (sum(e^4) - sum(e^2)^2 / n)
//! ```
//!
//! The second is Satterthwaite's rule: it is about `n` if the changes are normal, and far less if a few
//! heavy users or rare hits make the difference, which widens the interval as it should.

use distrs::StudentsT;

use crate::metrics::Ratio;

/// A metric that rests on fewer has no interval.
pub(super) const FEWEST_UNITS: usize = 10;

pub(super) struct Estimate {
    /// It is not finite where the metric is undefined.
    pub value: f64,
    /// How the value changes without each unit.
    pub shifts: Vec<f64>,
    /// How many units it rests on.
    pub support: usize,
}

impl Estimate {
    /// `lost` has what leaving out each unit takes from `total`.
    pub fn of_ratio(total: Ratio, lost: &[Ratio]) -> Estimate {
        let value = total.value();
        let shift = |unit: &Ratio| {
            (value * unit.denominator - unit.numerator) / (total.denominator - unit.denominator)
        };
        let support = lost.iter().filter(|unit| unit.denominator != 0.0).count();
        Estimate { value, shifts: lost.iter().map(shift).collect(), support }
    }

    /// Of a task's outputs, which are at least one.
    pub fn mean(all: Vec<Estimate>) -> Estimate {
        let count = all.len() as f64;
        let shift = |unit: usize| all.iter().map(|own| own.shifts[unit]).sum::<f64>() / count;
        Estimate {
            value: all.iter().map(|own| own.value).sum::<f64>() / count,
            shifts: (0..all[0].shifts.len()).map(shift).collect(),
            support: all.iter().map(|own| own.support).min().unwrap_or(0),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub standard_error: f64,
    pub freedom: f64,
}

impl Spread {
    fn of(shifts: &[f64], support: usize) -> Option<Spread> {
        let units = shifts.len() as f64;
        let mean = shifts.iter().sum::<f64>() / units;
        let moment = |power| shifts.iter().map(|shift| (shift - mean).powi(power)).sum::<f64>();
        let squares = moment(2);
        if support < FEWEST_UNITS || !squares.is_finite() {
            return None;
        }
        let unevenness = moment(4) - squares.powi(2) / units;
        let freedom = if unevenness > 0.0 { 2.0 * squares.powi(2) / unevenness } else { units };
        Some(Spread {
            standard_error: (squares * (units - 1.0) / units).sqrt(),
            freedom: freedom.clamp(1.0, (support - 1) as f64),
        })
    }

    /// The interval that misses the truth with this chance.
    pub fn around(self, value: f64, miss: f64) -> [f64; 2] {
        let reach = StudentsT::ppf(1.0 - miss / 2.0, self.freedom) * self.standard_error;
        [value - reach, value + reach]
    }
}

/// One metric of two runs on the same rows.
#[derive(Clone)]
pub(super) struct Paired {
    pub baseline: f64,
    pub value: f64,
    /// That of `value - baseline`.
    pub spread: Option<Spread>,
    /// That of `value + baseline`.
    pub spread_of_sum: Option<Spread>,
}

impl Paired {
    pub fn new(baseline: &Estimate, run: &Estimate) -> Paired {
        let spread = |sign: f64| {
            let both = run.shifts.iter().zip(&baseline.shifts);
            let shifts: Vec<_> = both.map(|(own, theirs)| own + sign * theirs).collect();
            Spread::of(&shifts, run.support.min(baseline.support))
        };
        Paired {
            baseline: baseline.value,
            value: run.value,
            spread: spread(-1.0),
            spread_of_sum: spread(1.0),
        }
    }

    /// The labels are the same, so only scores that are not numbers leave the run's alone undefined.
    pub fn is_broken(&self) -> bool {
        self.baseline.is_finite() && !self.value.is_finite()
    }
}
