//! The ROC and the calibration of scored rows, in as many points as a plot needs.

use std::collections::BTreeMap;

use xdl_checkpoint::Curves;
use xdl_spec::{Loss, Task};

use crate::Tally;
use crate::metrics::Point;

/// The ROC gets a point each time that it has moved this far, right and up together.
const ROC_STEP: f64 = 1.0 / 32.0;
const CALIBRATION_GROUPS: f64 = 10.0;

impl Tally {
    /// For each logistic task with one output and both classes.
    pub fn curves(&self, tasks: &[Task]) -> BTreeMap<String, Curves> {
        let plain = tasks.iter().zip(&self.rows.dense).enumerate();
        let plain =
            plain.filter(|(_, (task, logits))| task.loss == Loss::Logistic && logits.width == 1);
        plain
            .filter_map(|(at, (task, _))| {
                Some((task.name.clone(), curves(self.points(task.loss, at, 0).collect())?))
            })
            .collect()
    }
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
    // The group under way has its weight, and its scores and labels summed by that.
    let (mut passed, mut drawn, mut group) = ([0.0; 2], 0.0, [0.0; 3]);
    let mut ties = points.chunk_by(|a, b| a.score == b.score).peekable();
    while let Some(tied) = ties.next() {
        let ([negative, positive], is_last) = (classes(tied), ties.peek().is_none());
        passed = [passed[0] + negative / all[0], passed[1] + positive / all[1]];
        if is_last || passed[0] + passed[1] >= drawn + ROC_STEP {
            drawn = passed[0] + passed[1];
            curves.roc.push(passed.map(|share| share as f32));
        }
        let weight = negative + positive;
        group =
            [group[0] + weight, group[1] + weight * f64::from(tied[0].score), group[2] + positive];
        if group[0] >= (all[0] + all[1]) / CALIBRATION_GROUPS || (is_last && group[0] > 0.0) {
            curves.calibration.insert(0, [group[1], group[2]].map(|sum| (sum / group[0]) as f32));
            group = [0.0; 3];
        }
    }
    Some(curves)
}
