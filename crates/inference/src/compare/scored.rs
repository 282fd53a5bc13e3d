//! One run's scores on the rows of a comparison.

use std::collections::BTreeSet;
use std::sync::Arc;

use xdl_batch::{GroundTruth, TaskTargets};
use xdl_data::{ListedFile, ProgressCallback};
use xdl_spec::{Loss, Metric, Model, Task};

use super::measures::Measure;
use crate::recall::ranks;
use crate::{Error, Predictions, Predictor};

pub(super) struct ScoredRun {
    /// The checkpoint's folder.
    pub checkpoint: String,
    model: Arc<Model>,
    pub predictions: Predictions,
}

/// What one run brings to one measure.
pub(super) struct Side<'a> {
    pub predictions: &'a Predictions,
    /// The task's position in this run's model.
    pub task: usize,
    pub loss: Loss,
    pub metric: Metric,
    /// For `recall@K`: how far each row's candidate is found, or NaN if the row was not ranked.
    pub found: Vec<f32>,
}

/// The first row for which two tasks are measured against different things.
fn first_difference(tasks: [&Task; 2], targets: [&TaskTargets; 2], rows: usize) -> Option<usize> {
    match targets.map(|own| &own.truth) {
        [GroundTruth::Labels(one), GroundTruth::Labels(other)] if one.width == other.width => {
            let differ =
                |(one, other): (&f32, &f32)| one != other && !(one.is_nan() && other.is_nan());
            one.values.iter().zip(&other.values).position(differ).map(|at| at / one.width)
        }
        [GroundTruth::Candidates(one), GroundTruth::Candidates(other)] => {
            // Two models may spell one column's ids differently.
            let is_one_column = tasks[0].label == tasks[1].label;
            (0..rows).find(|&row| match [one.ids.first_id(row), other.ids.first_id(row)] {
                [Some(_), Some(_)] if is_one_column => false,
                [one, other] => one != other,
            })
        }
        _ => Some(0),
    }
}

impl ScoredRun {
    /// The model is freed as this returns.
    pub fn new(
        predictor: Predictor,
        files: &[ListedFile],
        progress: ProgressCallback,
    ) -> Result<ScoredRun, Error> {
        let predictions = predictor.evaluate(files, progress)?;
        if predictions.rows() == 0 {
            return Err(Error::Other(
                "--data has no rows\n  help: compare on labelled data".into(),
            ));
        }
        let checkpoint = predictor.checkpoint.folder.to_string();
        Ok(ScoredRun { checkpoint, model: predictor.network.model.clone(), predictions })
    }

    fn task(&self, name: &str) -> Result<usize, Error> {
        self.model.tasks.iter().position(|task| task.name == name).ok_or_else(|| {
            Error::Other(format!("{} has been replaced while it was read", self.checkpoint))
        })
    }

    /// Checks that each task means the same in both, and takes the baseline's weights and groups, so
    /// that only the scores differ.
    pub fn align_with(&mut self, baseline: &ScoredRun, measures: &[Measure]) -> Result<(), Error> {
        self.predictions.check_rows(baseline.predictions.rows())?;
        for name in BTreeSet::from_iter(measures.iter().map(|measure| &measure.task)) {
            let own = self.task(name)?;
            let theirs = baseline.task(name)?;
            self.check_labels(own, baseline, theirs)?;

            let wanted = &baseline.predictions.rows.targets[theirs];
            let targets = &mut self.predictions.rows.targets[own];
            let weighs_otherwise = (0..baseline.predictions.rows())
                .any(|row| targets.weight(row) != wanted.weight(row));
            let has_other_groups = targets.groups.is_some()
                && wanted.groups.is_some()
                && targets.groups != wanted.groups;
            if weighs_otherwise || has_other_groups {
                tracing::info!(
                    "{name}: {} is measured with the baseline's {}",
                    self.checkpoint,
                    if weighs_otherwise { "weights" } else { "`group_by`" }
                );
            }
            targets.weights.clone_from(&wanted.weights);
            targets.groups.clone_from(&wanted.groups);
        }
        Ok(())
    }

    fn check_labels(&self, own: usize, baseline: &ScoredRun, theirs: usize) -> Result<(), Error> {
        let task = &self.model.tasks[own];
        let other = &baseline.model.tasks[theirs];
        let targets =
            [&self.predictions.rows.targets[own], &baseline.predictions.rows.targets[theirs]];
        let both_retrieve = task.candidate.is_some() && other.candidate.is_some();
        let what = if task.loss != other.loss && !both_retrieve {
            "another `loss`".to_owned()
        } else if let Some(row) = first_difference([task, other], targets, self.predictions.rows())
        {
            format!(
                "other labels, first in row {}: it reads \"{}\", and the baseline \"{}\"",
                row + 1,
                task.label,
                other.label
            )
        } else {
            return Ok(());
        };
        Err(Error::Usage(format!(
            "tasks.{}: {} has {what}\n  help: metrics of different labels do not compare; see the task's `label`, `positive` and `given`, or name the other tasks with --metric",
            task.name, self.checkpoint
        )))
    }

    pub fn side(&self, measure: &Measure) -> Result<Side<'_>, Error> {
        let task = self.task(&measure.task)?;
        let mut found = Vec::new();
        if let Metric::Recall(k) = measure.metric {
            found.resize(self.predictions.rows(), f32::NAN);
            for rank in ranks(&self.predictions.rows, task, k) {
                found[rank.row] = rank.found(k) as f32;
            }
        }
        let loss = self.model.tasks[task].loss;
        Ok(Side { predictions: &self.predictions, task, loss, metric: measure.metric, found })
    }
}
