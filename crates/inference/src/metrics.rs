//! Exact metrics. Every score is kept and sorted, so no batch size or number of workers shows.

use std::iter::Sum;
use std::ops::AddAssign;

use xdl_batch::Batch;
use xdl_checkpoint::Metrics;
use xdl_executor::{log_sum_exp, logistic_loss, sigmoid};
use xdl_spec::{Loss, Metric, Task};

use crate::Predictions;
use crate::recall::{ranks, recall};

/// One labelled output of one row. A label between 0 and 1 counts in part as each class.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub row: usize,
    pub logit: f32,
    pub score: f32,
    pub label: f32,
    pub weight: f32,
}

/// A metric before its division, or what some rows add to that.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ratio {
    pub numerator: f64,
    pub denominator: f64,
}

impl Ratio {
    /// One value's part in a weighted mean.
    pub fn mean(value: f64, weight: f64) -> Ratio {
        Ratio { numerator: weight * value, denominator: weight }
    }

    pub fn value(self) -> f64 {
        self.numerator / self.denominator
    }
}

impl AddAssign for Ratio {
    fn add_assign(&mut self, more: Ratio) {
        self.numerator += more.numerator;
        self.denominator += more.denominator;
    }
}

impl Sum for Ratio {
    fn sum<I: Iterator<Item = Ratio>>(all: I) -> Ratio {
        let mut sum = Ratio::default();
        for more in all {
            sum += more;
        }
        sum
    }
}

impl Point {
    /// What it adds to a metric that does not rank.
    pub fn terms(self, metric: Metric) -> Ratio {
        let weight = f64::from(self.weight);
        let error = f64::from(self.score - self.label);
        match metric {
            Metric::Logloss => Ratio::mean(logistic_loss(self.logit, self.label), weight),
            Metric::Calibration => Ratio {
                numerator: weight * f64::from(self.score),
                denominator: weight * f64::from(self.label),
            },
            Metric::Accuracy => {
                Ratio::mean(((self.score > 0.5) == (self.label > 0.5)).into(), weight)
            }
            Metric::Mse => Ratio::mean(error.powi(2), weight),
            Metric::Mae => Ratio::mean(error.abs(), weight),
            Metric::Auc
            | Metric::Gauc
            | Metric::Recall(_)
            | Metric::Ndcg(_)
            | Metric::HitRate(_)
            | Metric::Mrr
            | Metric::Coverage(_) => unreachable!("it is not a sum over one output's points"),
        }
    }
}

impl Predictions {
    /// A task with several outputs gets the mean of their metrics.
    pub fn metrics(&self, tasks: &[Task]) -> Metrics {
        let task_metrics = |(index, task): (usize, &Task)| {
            let outputs = self.rows.dense.get(index).map_or(0, |logits| logits.width);
            let depths = task.metrics.iter().filter_map(|metric| match metric {
                Metric::Recall(k) => Some(*k),
                _ => None,
            });
            let ranks = depths.max().map_or(Vec::new(), |k| ranks(&self.rows, index, k));
            let mean = |&metric: &Metric| {
                let value = match (task.loss, metric) {
                    (_, Metric::Recall(k)) => recall(&ranks, k),
                    (Loss::Softmax, _) => self.of_classes(metric, index),
                    (loss, _) => {
                        (0..outputs)
                            .map(|output| self.metric(metric, loss, index, output))
                            .sum::<f64>()
                            / outputs as f64
                    }
                };
                (metric.name(), value)
            };
            let of_logits =
                task.metrics.iter().filter(|metric| !metric.ranks_catalogue()).map(mean);
            let values = of_logits.chain(self.catalogue_metrics(index, task));
            let defined = |(name, value): (_, f64)| (name, value.is_finite().then_some(value));
            (task.name.clone(), values.map(defined).collect())
        };
        tasks.iter().enumerate().map(task_metrics).collect()
    }

    /// A softmax's accuracy or cross entropy.
    fn of_classes(&self, metric: Metric, task: usize) -> f64 {
        (0..self.rows())
            .filter_map(|row| self.class_terms(metric, task, row))
            .sum::<Ratio>()
            .value()
    }

    /// What a row adds to that, unless its label is null.
    pub(crate) fn class_terms(&self, metric: Metric, task: usize, row: usize) -> Option<Ratio> {
        let Batch { dense: logits, targets, .. } = &self.rows;
        let best = |values: &[f32]| {
            (0..values.len())
                .reduce(|best, other| if values[other] > values[best] { other } else { best })
        };
        let logits = logits[task].samples(row..row + 1);
        let labels = targets[task].labels().samples(row..row + 1);
        let value = match metric {
            _ if labels[0].is_nan() => return None,
            Metric::Accuracy => f32::from(best(logits) == best(labels)),
            _ => {
                log_sum_exp(logits)
                    - logits.iter().zip(labels).map(|(logit, label)| logit * label).sum::<f32>()
            }
        };
        Some(Ratio::mean(value.into(), targets[task].weight(row).into()))
    }

    /// `None` if the label is null.
    pub(crate) fn point(
        &self,
        loss: Loss,
        task: usize,
        output: usize,
        row: usize,
    ) -> Option<Point> {
        let Batch { dense: logits, targets, .. } = &self.rows;
        let logit = logits[task].samples(row..row + 1)[output];
        let label = targets[task].labels().samples(row..row + 1)[output];
        let score = if loss == Loss::Logistic { sigmoid(logit) } else { logit };
        let weight = targets[task].weight(row);
        (!label.is_nan()).then_some(Point { row, logit, score, label, weight })
    }

    pub(crate) fn points(
        &self,
        loss: Loss,
        task: usize,
        output: usize,
    ) -> impl Iterator<Item = Point> {
        (0..self.rows()).filter_map(move |row| self.point(loss, task, output, row))
    }

    /// The result is not finite where it is undefined.
    fn metric(&self, metric: Metric, loss: Loss, task: usize, output: usize) -> f64 {
        let points = || self.points(loss, task, output);
        match metric {
            Metric::Auc => {
                auc(&mut points().map(|point| ranked((), point)).collect::<Vec<_>>()).value
            }
            Metric::Gauc => {
                let group = |point: Point| {
                    let groups = self.rows.targets[task].groups.as_ref()?;
                    Some(ranked(groups.first_id(point.row)?, point))
                };
                let mut all: Vec<_> = points().filter_map(group).collect();
                all.sort_unstable_by_key(|point| point.group);
                let groups = all.chunk_by_mut(|a, b| a.group == b.group);
                groups.map(|group| auc(group).terms()).sum::<Ratio>().value()
            }
            _ => points().map(|point| point.terms(metric)).sum::<Ratio>().value(),
        }
    }
}

pub(crate) struct Ranked<G> {
    pub group: G,
    pub score: f32,
    pub positive: f32,
    pub negative: f32,
}

/// Rows are ranked by the scores that users get, which tie where the sigmoid has saturated.
pub(crate) fn ranked<G>(group: G, Point { score, label, weight, .. }: Point) -> Ranked<G> {
    Ranked { group, score, positive: weight * label, negative: weight * (1.0 - label) }
}

pub(crate) struct Auc {
    /// The chance that a positive is scored above a negative, with ties as half.
    pub value: f64,
    /// The total weight of the rows.
    weight: f64,
}

impl Auc {
    /// What a group adds to a GAUC. One with only one class adds nothing.
    pub fn terms(&self) -> Ratio {
        if self.value.is_finite() { Ratio::mean(self.value, self.weight) } else { Ratio::default() }
    }
}

/// It leaves the points sorted by score.
pub(crate) fn auc<G>(points: &mut [Ranked<G>]) -> Auc {
    points.sort_unstable_by(|a, b| a.score.total_cmp(&b.score));
    let mut pairs = 0.0;
    let mut positives = 0.0;
    let mut negatives = 0.0;
    for tied in points.chunk_by(|a, b| a.score == b.score) {
        let positive: f64 = tied.iter().map(|point| f64::from(point.positive)).sum();
        let negative: f64 = tied.iter().map(|point| f64::from(point.negative)).sum();
        pairs +=
            if tied[0].score.is_nan() { f64::NAN } else { positive * (negatives + negative / 2.0) };
        positives += positive;
        negatives += negative;
    }
    Auc { value: pairs / (positives * negatives), weight: positives + negatives }
}

#[cfg(test)]
mod tests {
    use xdl_batch::{Dense, GroundTruth, Random, Sparse, TaskTargets};

    use super::*;

    /// Each row is its group, logit, label and weight.
    fn predictions(rows: &[(u64, f32, f32, f32)]) -> Predictions {
        let column = |get: fn(&(u64, f32, f32, f32)) -> f32| Dense {
            width: 1,
            values: rows.iter().map(get).collect(),
        };
        let groups = Sparse {
            ids: rows.iter().map(|row| row.0).collect(),
            values: Vec::new(),
            segments: (0..=rows.len() as u32).collect(),
        };
        let targets = TaskTargets {
            truth: GroundTruth::Labels(column(|row| row.2)),
            weights: Some(column(|row| row.3)),
            groups: Some(groups),
        };
        Predictions {
            rows: Batch {
                rows: rows.len(),
                sparse: Vec::new(),
                dense: vec![column(|row| row.1)],
                targets: vec![targets],
            },
            ids: Vec::new(),
        }
    }

    fn by_all_pairs(rows: &[(u64, f32, f32, f32)]) -> f64 {
        let mut right = 0.0;
        let mut all = 0.0;
        for positive in rows.iter().filter(|row| row.2 == 1.0) {
            for negative in rows.iter().filter(|row| row.2 == 0.0) {
                let weight = f64::from(positive.3 * negative.3);
                right += weight
                    * (f64::from(positive.1 > negative.1)
                        + f64::from(positive.1 == negative.1) / 2.0);
                all += weight;
            }
        }
        right / all
    }

    #[test]
    fn auc_and_gauc_equal_a_count_of_all_pairs_with_ties_weights_and_rare_positives() {
        for seed in 0..30 {
            let mut random = Random::new(seed, "test");
            let mut row = |_| {
                let label = [f32::NAN, 1.0]
                    .get((random.bits() % (3 + seed)) as usize)
                    .copied()
                    .unwrap_or(0.0);
                (
                    random.bits() % 9,
                    (random.bits() % 7) as f32 - 3.0,
                    label,
                    (random.bits() % 3) as f32,
                )
            };
            let rows: Vec<_> = (0..300).map(&mut row).collect();
            let mut pieces = Predictions::default();
            rows.chunks(1 + seed as usize).for_each(|piece| pieces.add(&predictions(piece)));
            pieces.add(&Predictions::default());
            assert!(
                (pieces.metric(Metric::Auc, Loss::Logistic, 0, 0) - by_all_pairs(&rows)).abs()
                    < 1e-12
            );

            let groups = (0..9).map(|group| {
                rows.iter()
                    .copied()
                    .filter(|row| row.0 == group && !row.2.is_nan())
                    .collect::<Vec<_>>()
            });
            let mixed: Vec<_> = groups
                .map(|rows| {
                    (by_all_pairs(&rows), rows.iter().map(|row| f64::from(row.3)).sum::<f64>())
                })
                .filter(|(auc, _)| !auc.is_nan())
                .collect();
            let want = mixed.iter().map(|(auc, weight)| auc * weight).sum::<f64>()
                / mixed.iter().map(|(_, weight)| weight).sum::<f64>();
            assert!((pieces.metric(Metric::Gauc, Loss::Logistic, 0, 0) - want).abs() < 1e-12);
        }
    }

    #[test]
    fn one_class_leaves_ranks_undefined_but_not_the_loss() {
        let negatives = predictions(&[(1, 0.0, 0.0, 1.0), (1, 0.0, 0.0, 3.0)]);
        assert!(
            [Metric::Auc, Metric::Gauc, Metric::Calibration]
                .iter()
                .all(|&metric| !negatives.metric(metric, Loss::Logistic, 0, 0).is_finite())
        );
        assert!((negatives.metric(Metric::Logloss, Loss::Logistic, 0, 0) - 2f64.ln()).abs() < 1e-7);
        assert_eq!(
            predictions(&[(1, 0.0, 1.0, 1.0), (1, 0.0, 0.0, 3.0)]).metric(
                Metric::Calibration,
                Loss::Logistic,
                0,
                0
            ),
            2.0
        );
    }
}
