//! Metrics from the predictions that workers have sent. This is the work of two effects.

use std::collections::BTreeMap;

use xdl_checkpoint::{Calibrations, Curves, Manifest, Metrics};
use xdl_inference::{IdCounts, Predictions};
use xdl_job::Job;
use xdl_spec::{Model, Task};

/// What the evaluation of one step's weights has found.
pub(crate) struct Evaluation {
    pub step: u64,
    pub metrics: Metrics,
    /// Those that the gate judges by, if the run has one.
    pub judged_metrics: Metrics,
    curves: BTreeMap<String, Curves>,
    calibration: Calibrations,
    ids: Vec<IdCounts>,
}

fn concatenated(parts: Vec<Predictions>) -> Predictions {
    let mut parts = parts.into_iter();
    let mut all = parts.next().unwrap_or_default();
    for part in parts {
        all.add(&part);
    }
    all
}

/// The tasks' own metrics, which are `reported`, with any others that the gate needs.
fn for_gate(predictions: &Predictions, tasks: &[Task], reported: &Metrics) -> Metrics {
    let mut lacking = tasks.to_vec();
    for task in &mut lacking {
        let judged = xdl_gate::judged_metrics(task);
        task.metrics = judged.into_iter().filter(|own| !task.metrics.contains(own)).collect();
    }
    let mut all = predictions.metrics(&lacking);
    for (task, metrics) in reported {
        all.entry(task.clone()).or_default().extend(metrics.clone());
    }
    all
}

impl Evaluation {
    /// The metrics are of the calibrated scores, as users will get them.
    pub fn new(step: u64, parts: Vec<Predictions>, job: &Job) -> Evaluation {
        let model = job.model();
        let tasks = &model.tasks;
        let mut predictions = concatenated(parts);
        let mut calibration = Calibrations::new();
        if model.data.calibrate {
            calibration = predictions.fit_calibrations(tasks);
            predictions.calibrate(&calibration, tasks);
        }
        let metrics = predictions.metrics(tasks);
        let mut judged_metrics = Metrics::new();
        if job.is_gated() {
            judged_metrics = for_gate(&predictions, tasks, &metrics);
        }
        Evaluation {
            step,
            metrics,
            judged_metrics,
            curves: predictions.curves(tasks),
            calibration,
            ids: predictions.ids,
        }
    }

    pub fn add_to(&self, manifest: &mut Manifest, model: &Model) {
        manifest.eval = Some(self.metrics.clone());
        manifest.curves.clone_from(&self.curves);
        manifest.calibration.clone_from(&self.calibration);
        for (feature, ids) in model.sparse.iter().zip(&self.ids) {
            if let Some(stats) = manifest.features.get_mut(&feature.name) {
                stats.unseen_share = ids.unseen_share();
            }
        }
    }
}

/// The metrics of progressive validation. Retrieval is left out, since its ranking would hold the run up.
pub(crate) fn running_metrics(batches: Vec<Predictions>, tasks: &[Task]) -> Metrics {
    let mut tasks = tasks.to_vec();
    for task in tasks.iter_mut().filter(|task| task.candidate.is_some()) {
        task.metrics.clear();
    }
    concatenated(batches).metrics(&tasks)
}
