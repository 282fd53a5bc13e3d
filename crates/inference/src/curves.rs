//! The ROC and the calibration of scored rows, in as many points as a plot needs.

use std::collections::BTreeMap;

use xdl_checkpoint::Curves;
use xdl_spec::{Loss, Task};

use crate::Predictions;
use crate::metrics::Point;

/// The ROC gets a point each time that it has moved this far, right and up together.
const ROC_STEP: f64 = 1.0 / 32.0;
const CALIBRATION_GROUPS: f64 = 10.0;

impl Predictions {
    /// The curves of each logistic task with one output and both classes.
    pub fn curves(&self, tasks: &[Task]) -> BTreeMap<String, Curves> {
        let mut all = BTreeMap::new();
        for (at, (task, logits)) in tasks.iter().zip(&self.rows.dense).enumerate() {
            if task.loss != Loss::Logistic || logits.width != 1 {
                continue;
            }
            if let Some(curves) = curves(self.points(task.loss, at, 0).collect()) {
                all.insert(task.name.clone(), curves);
            }
        }
        all
    }
}

/// Rows of similar scores, which make one point of the calibration curve.
#[derive(Default)]
struct Group {
    weight: f64,
    /// The scores and the labels are summed by weight.
    scores: f64,
    labels: f64,
}

/// The weights of the negatives and of the positives.
fn classes(points: &[Point]) -> [f64; 2] {
    let sum = |share: fn(f32) -> f32| {
        points.iter().map(|point| f64::from(point.weight * share(point.label))).sum()
    };
    [sum(|label| 1.0 - label), sum(|label| label)]
}

fn curves(mut points: Vec<Point>) -> Option<Curves> {
    let all = classes(&points);
    if all.contains(&0.0) || points.iter().any(|point| point.score.is_nan()) {
        return None;
    }
    points.sort_unstable_by(|a, b| b.score.total_cmp(&a.score));
    let mut curves = Curves { roc: vec![[0.0; 2]], calibration: Vec::new() };
    // The shares of the negatives and of the positives that have a higher score.
    let mut passed = [0.0; 2];
    let mut drawn = 0.0;
    let mut group = Group::default();
    let mut ties = points.chunk_by(|a, b| a.score == b.score).peekable();
    while let Some(tied) = ties.next() {
        let [negative, positive] = classes(tied);
        let is_last = ties.peek().is_none();
        passed = [passed[0] + negative / all[0], passed[1] + positive / all[1]];
        if is_last || passed[0] + passed[1] >= drawn + ROC_STEP {
            drawn = passed[0] + passed[1];
            curves.roc.push(passed.map(|share| share as f32));
        }
        let weight = negative + positive;
        group.weight += weight;
        group.scores += weight * f64::from(tied[0].score);
        group.labels += positive;
        if group.weight >= (all[0] + all[1]) / CALIBRATION_GROUPS || (is_last && group.weight > 0.0)
        {
            let means = [group.scores, group.labels].map(|sum| (sum / group.weight) as f32);
            curves.calibration.insert(0, means);
            group = Group::default();
        }
    }
    Some(curves)
}
