//! A checkpoint against the last one that passed, on the same evaluation rows.

use serde::{Deserialize, Serialize};
use xdl_checkpoint::Metrics;
use xdl_spec::{Gate as Bounds, Loss, Metric, Model, Task};

/// By how much of itself a loss may rise, and a retrieval metric may fall.
const LOSS_INCREASE: f64 = 0.25;
const RETRIEVAL_DECREASE: f64 = 0.5;
const AUC_DROP: f64 = 0.1;
/// The default bounds are wider by this over the root of the number of rows, for their noise.
const NOISE: f64 = 2.0;

/// The rows that a run evaluates on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvalRows {
    /// It is equal only for the same rows.
    pub fingerprint: String,
    pub count: u64,
}

/// The metrics that the next checkpoint is held to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub step: u64,
    pub rows: EvalRows,
    pub metrics: Metrics,
}

/// The metrics that the gate judges a task by, whether or not the task reports them.
pub fn judged_metrics(task: &Task) -> Vec<Metric> {
    let mut metrics = match task.loss {
        Loss::Logistic => vec![Metric::Logloss, Metric::Auc, Metric::Calibration],
        Loss::Softmax => vec![Metric::Logloss],
        Loss::Mse => vec![Metric::Mse],
        Loss::InBatchSoftmax | Loss::NextItem => Vec::new(),
    };
    let is_judged = |metric: &&Metric| {
        use Metric::{Gauc, HitRate, Mrr, Ndcg, Recall};
        matches!(metric, Gauc | Recall(_) | Ndcg(_) | HitRate(_) | Mrr)
    };
    metrics.extend(task.metrics.iter().filter(is_judged));
    metrics
}

/// The worst value that passes, where the last checkpoint had `before`.
fn bound(metric: Metric, before: f64, bounds: &Bounds, rows: u64) -> f64 {
    let noise = NOISE / (rows as f64).sqrt();
    match metric {
        Metric::Logloss | Metric::Mse => {
            before * (1.0 + bounds.max_loss_increase.unwrap_or(LOSS_INCREASE + noise))
        }
        Metric::Calibration => bounds.max_calibration_factor.unwrap_or(f64::INFINITY).max(before),
        Metric::Auc | Metric::Gauc => before - bounds.max_auc_drop.unwrap_or(AUC_DROP + noise),
        _ => match bounds.max_loss_increase {
            Some(share) => before * (1.0 - share),
            None => before * (1.0 - RETRIEVAL_DECREASE) - noise * before.sqrt(),
        },
    }
}

impl Reference {
    /// Why `metrics` fail against it. A metric that was defined and no longer is fails too.
    pub fn reasons_against(&self, metrics: &Metrics, model: &Model) -> Vec<String> {
        let mut reasons = Vec::new();
        for task in &model.tasks {
            for metric in judged_metrics(task) {
                let name = metric.name();
                let value_in = |all: &Metrics| {
                    let value = (*all.get(&task.name)?.get(&name)?)?;
                    // Scores may be too high or too low by a factor.
                    Some(if metric == Metric::Calibration { value.max(1.0 / value) } else { value })
                };
                let Some(before) = value_in(&self.metrics) else { continue };
                let bound = bound(metric, before, &model.gate, self.rows.count);
                let now = value_in(metrics).unwrap_or(f64::NAN);
                let is_error =
                    matches!(metric, Metric::Logloss | Metric::Mse | Metric::Calibration);
                let passes = if is_error { now <= bound } else { now >= bound };
                if !passes {
                    let is =
                        if metric == Metric::Calibration { "is off by a factor of" } else { "is" };
                    reasons.push(format!(
                        "tasks.{}: {name} on the evaluation rows {is} {now:.4}, where step {} had {before:.4} and {bound:.4} is the bound",
                        task.name, self.step
                    ));
                }
            }
        }
        reasons
    }
}
