//! `data.negatives_kept`, which says how the data's negative rows were down-sampled.

use std::ops::Bound::Included;

use crate::error::{Result, suggest};
use crate::keys::{Conditional, Optional, Required, keys};
use crate::kinds::{Choice, Number, Text};
use crate::model_file::ModelFile;
use crate::section::Section;
use crate::tasks::{Loss, Task};

/// The shares of the negative rows that the data still holds.
#[derive(Clone, Debug, PartialEq)]
pub struct NegativesKept {
    /// The column in which those rows are 0, or the name of its task.
    pub label: String,
    pub train: f64,
    pub eval: Option<f64>,
    pub test: Option<f64>,
    pub correction: Correction,
}

/// How training makes up for the negatives that were dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Correction {
    /// The label's task learns from the rows as they are, with its odds shifted by the share.
    Offset,
    /// Each negative that was kept weighs as much as those that it stands for.
    Weights,
}

pub(crate) const CORRECTIONS: Choice<Correction> =
    Choice(&[("offset", Correction::Offset), ("weights", Correction::Weights)]);

const SHARE: Number = Number::new("a share from a millionth to 1", Included(1e-6), Included(1.0));

keys! {
    /// The keys of `data.negatives_kept`. With the shorthand, the error for a lone number asks for
    /// the missing `label`.
    struct NegativesKeptKeys shorthand train {
        /// A logistic task or its label
        label: Required<String> = Text;
        /// The share of the negatives that is left
        train: Required<f64> = SHARE;
        /// The same for evaluation data
        eval: Optional<f64> = SHARE;
        /// The same for test data
        test: Optional<f64> = SHARE;
        /// By default offset for one task, and weights for several
        correction: Conditional<Correction> = CORRECTIONS;
    }
}

pub(crate) fn read_negatives_kept(
    section: &mut Section<NegativesKeptKeys>,
    task_count: usize,
) -> Result<NegativesKept> {
    // The other tasks need weights in any case, and an offset would upset the balance among them.
    let usual = if task_count == 1 { Correction::Offset } else { Correction::Weights };
    Ok(NegativesKept {
        label: section.get(NegativesKeptKeys::label())?,
        train: section.get(NegativesKeptKeys::train())?,
        eval: section.get(NegativesKeptKeys::eval())?,
        test: section.get(NegativesKeptKeys::test())?,
        correction: section.get(NegativesKeptKeys::correction().or(usual))?,
    })
}

impl NegativesKept {
    /// The position of the task whose negatives were dropped.
    pub fn task(&self, tasks: &[Task]) -> Option<usize> {
        let is_logistic = |task: &Task| task.loss == Loss::Logistic;
        let by_label = tasks.iter().position(|task| is_logistic(task) && task.label == self.label);
        let by_name = tasks.iter().position(|task| is_logistic(task) && task.name == self.label);
        by_label.or(by_name)
    }

    /// Checks that `label` names a task or its column, and makes it the column where that is clear.
    pub(crate) fn resolve_label(&mut self, file: &ModelFile, tasks: &[Task]) -> Result<()> {
        let logistic = tasks.iter().filter(|task| task.loss == Loss::Logistic);
        let labels: Vec<_> = logistic.map(|task| task.label.as_str()).collect();
        let Some(index) = self.task(tasks) else {
            let message = format!("`{}` is not a logistic task or its label", self.label);
            let help = if labels.is_empty() {
                "remove `negatives_kept`".into()
            } else {
                suggest(&self.label, "labels", &labels)
            };
            return Err(file.error("data.negatives_kept.label", message).help(help));
        };
        // Another task may make other classes of the same column.
        let column = &tasks[index].label;
        if labels.iter().filter(|label| *label == column).count() == 1 {
            self.label.clone_from(column);
        }
        Ok(())
    }
}
