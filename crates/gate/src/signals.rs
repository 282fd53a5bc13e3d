//! What the gate watches in the training rows, and how far each signal may stray.
//!
//! The default bounds lie outside the bursts of real logs in time order, where one user or one
//! invoice may fill several batches. `bench/quality/gate.py` replays those.

use std::f64::consts::LN_2;

use xdl_spec::{Gate as Bounds, Loss};

use crate::sums::{FeatureCounts, TaskSums};
use crate::watch::{Fault, Observation};

const LEAST_ROWS: u64 = 256;
/// The factors by which the odds of a label may change, and may differ from those of the mean score.
const LABEL_FACTOR: f64 = 12.0;
const CALIBRATION_FACTOR: f64 = 50.0;
/// The same two for a regression, in standard deviations of its label.
const MEAN_DEVIATIONS: f64 = 2.0;
/// How much more loss than a constant the scores may have, in nats or in variances of the label.
const LOGISTIC_EXCESS: f64 = 0.02;
const CLASS_EXCESS: f64 = 0.05;
const REGRESSION_EXCESS: f64 = 0.25;
/// By how much of itself the loss may rise in a task with classes, and in retrieval.
const CLASS_LOSS_INCREASE: f64 = 2.0;
const RETRIEVAL_LOSS_INCREASE: f64 = 0.5;
/// A feature that is often null is so in bursts. It needs this many more rows, times its usual share.
const NULL_BURST_ROWS: f64 = 7000.0;
const MOST_NULL_BURST_ROWS: u64 = 2048;
/// Ids that are new come in bursts too, and a few users are no evidence.
pub(crate) const LEAST_DISTINCT_IDS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    /// The mean label.
    Label,
    /// The variance of a label that is no probability. It has no bound, and gives the others their scale.
    Spread,
    /// The share of such labels that differ from the one before, which no outlier moves.
    Variety,
    /// The mean label less the mean score.
    Calibration,
    /// The covariance of labels and scores.
    Ranking,
    /// The loss, less what it would be if each row had the batch's mean score.
    Excess,
    Loss,
    /// The share of the rows that have no value.
    Null,
    /// The share of the ids that have no row.
    Unseen,
}

/// A task's means in one batch, and the levels that its signals usually have.
pub(crate) struct TaskView<'a> {
    pub loss: Loss,
    pub bounds: &'a Bounds,
    /// Whether the evaluation rows are what the user's bound on the loss is for.
    pub has_eval_rows: bool,
    pub means: Means,
    pub usual_label: f64,
    pub usual_spread: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Means {
    /// What the weighted rows are worth in plain ones.
    pub count: f64,
    pub label: f64,
    pub label_variance: f64,
    pub score: f64,
    pub score_variance: f64,
    variety: f64,
    pub expected_variety: f64,
    constant_loss: f64,
    covariance: f64,
    loss: f64,
    loss_variance: f64,
}

impl Means {
    pub fn of(sums: &TaskSums) -> Means {
        let mean = |sum: f64| sum / sums.weight;
        let variance = |sum: f64, squares: f64| (mean(squares) - mean(sum).powi(2)).max(0.0);
        Means {
            count: sums.weight.powi(2) / sums.weight_squared,
            label: mean(sums.label),
            label_variance: variance(sums.label, sums.label_squared),
            score: mean(sums.score),
            score_variance: variance(sums.score, sums.score_squared),
            variety: sums.variety,
            expected_variety: sums.expected_variety,
            constant_loss: sums.constant_loss,
            covariance: mean(sums.label_times_score) - mean(sums.label) * mean(sums.score),
            loss: mean(sums.loss),
            loss_variance: variance(sums.loss, sums.loss_squared),
        }
    }
}

/// A probability that has a finite logit.
fn inside(share: f64) -> f64 {
    share.clamp(1e-7, 1.0 - 1e-7)
}

fn with_odds_times(share: f64, factor: f64) -> f64 {
    share * factor / (share * factor + 1.0 - share)
}

fn cross_entropy(label: f64, score: f64) -> f64 {
    let score = inside(score);
    -label * score.ln() - (1.0 - label) * (1.0 - score).ln()
}

/// The variance of a row's 0 or 1, halfway between two shares.
fn variance_between(one: f64, other: f64) -> f64 {
    (one * (1.0 - one) + other * (1.0 - other)) / 2.0
}

impl Signal {
    pub fn of_task(loss: Loss) -> &'static [Signal] {
        use Signal::{Calibration, Excess, Label, Ranking, Spread, Variety};
        match loss {
            Loss::Logistic => &[Label, Calibration, Ranking, Excess, Signal::Loss],
            Loss::Mse => &[Label, Spread, Variety, Calibration, Ranking, Excess, Signal::Loss],
            Loss::Softmax => &[Spread, Variety, Ranking, Excess, Signal::Loss],
            Loss::InBatchSoftmax | Loss::NextItem => &[Signal::Loss],
        }
    }

    /// Its part of a key in the stored state.
    pub fn name(self) -> &'static str {
        match self {
            Signal::Label => "label",
            Signal::Spread => "spread",
            Signal::Variety => "variety",
            Signal::Calibration => "calibration",
            Signal::Ranking => "ranking",
            Signal::Excess => "excess",
            Signal::Loss => "loss",
            Signal::Null => "null",
            Signal::Unseen => "unseen",
        }
    }

    /// Whether it is of the rows alone. Any other comes back to its level as the model learns the
    /// bad rows, so it cannot show that those have ended.
    pub fn is_of_data(self) -> bool {
        matches!(self, Signal::Label | Signal::Spread | Signal::Variety | Signal::Null)
    }

    /// `subject` is the task or the feature.
    pub fn describe(self, subject: &str, fault: &Fault) -> String {
        let Fault { value, expected, bound, .. } = *fault;
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let against_usual = |show: &dyn Fn(f64) -> String| {
            format!(
                "{}, where {} is usual and {} the bound",
                show(value),
                show(expected),
                show(bound)
            )
        };
        let number = |number: f64| format!("{number:.4}");
        let what = match self {
            Signal::Label => format!("the mean label was {}", against_usual(&number)),
            Signal::Spread => unreachable!("it has no bound"),
            Signal::Variety => {
                format!(
                    "the share of labels that differ from the one before was {}",
                    against_usual(&percent)
                )
            }
            Signal::Calibration => {
                let side = if value > 0.0 { "above" } else { "below" };
                format!("the mean label was {:.4} {side} the mean score", value.abs())
            }
            Signal::Ranking => "the higher scores went with the lower labels".into(),
            Signal::Excess => format!("the loss was {value:.4} above that of a constant score"),
            Signal::Loss => format!("the loss was {}", against_usual(&number)),
            Signal::Null => format!("the share with no value was {}", against_usual(&percent)),
            Signal::Unseen => format!("the share of unseen ids was {}", against_usual(&percent)),
        };
        format!("{subject}: {what}, in {} rows from step {} on", fault.rows, fault.first_step)
    }
}

impl TaskView<'_> {
    /// `usual` is the signal's own level.
    pub fn observe(&self, signal: Signal, usual: f64) -> Observation {
        let Means { count, label, label_variance, score_variance, .. } = self.means;
        let unbounded = Observation {
            value: 0.0,
            expected: usual,
            low: f64::NEG_INFINITY,
            high: f64::INFINITY,
            count,
            variance: 0.0,
            least_rows: LEAST_ROWS,
        };
        match signal {
            Signal::Label => {
                let factor = self.bounds.max_label_factor;
                Observation { value: label, ..self.around(usual, factor, LABEL_FACTOR, unbounded) }
            }
            Signal::Calibration => self.calibration(unbounded),
            Signal::Spread => {
                Observation { value: label_variance * count / (count - 1.0), ..unbounded }
            }
            Signal::Variety => {
                let factor = self.bounds.max_label_factor.filter(|_| self.loss == Loss::Softmax);
                Observation {
                    value: self.means.variety,
                    low: usual / factor.unwrap_or(LABEL_FACTOR),
                    // One rare label makes two changes.
                    count: (count - 1.0) / 2.0,
                    variance: variance_between(usual, self.means.variety).max(usual / 4.0),
                    ..unbounded
                }
            }
            Signal::Ranking => Observation {
                value: self.means.covariance,
                expected: usual.max(0.0),
                low: -0.1 * usual.abs() - 0.008 * self.label_scale(),
                variance: self.label_scale().max(label_variance) * score_variance,
                ..unbounded
            },
            Signal::Excess => self.excess(Observation { expected: usual.min(0.0), ..unbounded }),
            Signal::Loss => Observation {
                value: self.means.loss,
                high: self.loss_increase().map_or(f64::INFINITY, |share| usual * (1.0 + share)),
                variance: self.means.loss_variance,
                ..unbounded
            },
            Signal::Null | Signal::Unseen => unreachable!("it is of a feature"),
        }
    }

    /// The usual variance of a label.
    pub fn label_scale(&self) -> f64 {
        match self.loss {
            Loss::Logistic => self.usual_label * (1.0 - self.usual_label),
            _ => self.usual_spread,
        }
    }

    /// Bounds for the mean label on both sides of `center`, by the user's factor or else by default.
    fn around(
        &self,
        center: f64,
        factor: Option<f64>,
        default_factor: f64,
        rest: Observation,
    ) -> Observation {
        let rest = Observation { expected: center, ..rest };
        if self.loss == Loss::Logistic {
            let factor = factor.unwrap_or(default_factor);
            return Observation {
                low: with_odds_times(inside(center), 1.0 / factor),
                high: with_odds_times(inside(center), factor),
                variance: variance_between(center, self.means.label),
                ..rest
            };
        }
        let reach = MEAN_DEVIATIONS * self.usual_spread.sqrt();
        let ends = match factor {
            Some(factor) => [center / factor, center * factor],
            None => [center - reach, center + reach],
        };
        Observation {
            low: ends[0].min(ends[1]),
            high: ends[0].max(ends[1]),
            variance: (self.usual_spread + self.means.label_variance) / 2.0,
            ..rest
        }
    }

    fn calibration(&self, rest: Observation) -> Observation {
        let Means { label, score, .. } = self.means;
        let factor = self.bounds.max_calibration_factor;
        let bounded = self.around(score, factor, CALIBRATION_FACTOR, rest);
        Observation {
            value: label - score,
            expected: 0.0,
            low: bounded.low - score,
            high: bounded.high - score,
            ..bounded
        }
    }

    fn excess(&self, rest: Observation) -> Observation {
        let Means { label, score, score_variance, label_variance, loss, .. } = self.means;
        if self.loss == Loss::Softmax {
            let rarity = (0.5 - self.usual_spread).max(0.0);
            return Observation {
                value: loss - self.means.constant_loss,
                high: CLASS_EXCESS + rarity,
                variance: self.means.loss_variance,
                ..rest
            };
        }
        if self.loss == Loss::Mse {
            return Observation {
                value: loss - label_variance - (label - score).powi(2),
                high: REGRESSION_EXCESS * self.usual_spread,
                variance: 4.0 * score_variance * label_variance.max(self.usual_spread),
                ..rest
            };
        }
        // A burst of a rare label costs much, and flipping a rare label shows in its rate.
        let rarity = LN_2 - cross_entropy(self.usual_label, self.usual_label);
        Observation {
            value: loss - cross_entropy(label, score),
            high: LOGISTIC_EXCESS + rarity,
            variance: score_variance / (inside(score) * (1.0 - inside(score))) + 1e-3,
            ..rest
        }
    }

    fn loss_increase(&self) -> Option<f64> {
        let default = match self.loss {
            Loss::Logistic | Loss::Mse => None,
            Loss::Softmax => Some(CLASS_LOSS_INCREASE),
            Loss::InBatchSoftmax | Loss::NextItem => Some(RETRIEVAL_LOSS_INCREASE),
        };
        self.bounds.max_loss_increase.filter(|_| !self.has_eval_rows).or(default)
    }
}

/// A feature that is never null may be so in half of the rows, and any other in all but a few.
pub(crate) fn null_share(counts: &FeatureCounts, usual: f64, bounds: &Bounds) -> Observation {
    let value = f64::from(counts.nulls) / f64::from(counts.samples);
    let default_high = (0.5 + 10.0 * usual).min(1.0 - (1.0 - usual) / 50.0);
    let burst_rows = ((NULL_BURST_ROWS * usual) as u64).min(MOST_NULL_BURST_ROWS);
    Observation {
        value,
        expected: usual,
        low: f64::NEG_INFINITY,
        high: bounds.max_null_increase.map_or(default_high, |increase| usual + increase),
        count: counts.samples.into(),
        variance: variance_between(usual, value),
        least_rows: LEAST_ROWS + burst_rows,
    }
}

/// Unseen ids get rows as they are learnt, so the first batch must be evidence enough. `usual` is the
/// share with which rounds begin.
pub(crate) fn unseen_share(counts: &FeatureCounts, usual: f64, bounds: &Bounds) -> Observation {
    let value = f64::from(counts.unseen) / f64::from(counts.ids);
    let increase = bounds.max_unseen_increase.unwrap_or((1.0 - usual) / 2.0);
    let has_enough = counts.distinct >= LEAST_DISTINCT_IDS;
    Observation {
        value,
        expected: usual,
        low: f64::NEG_INFINITY,
        high: usual + increase,
        count: if has_enough { counts.distinct.into() } else { 0.0 },
        variance: variance_between(usual, value).max(0.05),
        least_rows: 0,
    }
}
