//! Encodes each task's targets: labels or candidates, sample weights, and ids to group by.

use xdl_batch::{Candidates, Dense, GroundTruth, Sparse, TaskTargets};
use xdl_spec::{IdColumn, Loss, Model, Task};

use super::dense::{each_value, fixed_width};
use super::frequencies::Frequencies;
use super::labels::{Labels, label_key};
use super::purpose::Purpose;
use super::seen::{SeenUntil, seen_items};
use super::sparse::encode_column;
use crate::error::Fault;
use crate::values::{Amount, Budget, Cells, Rows};

const ONE_CLASS: &str = "give a softmax the class's number, or a list of each class's probability";
const LABEL_WIDTH: &str = "a task has one label for each output of its `input`; for one label, end that layer with `output_units = 1`";

/// The part of an encoder that targets depend on.
pub(super) struct TargetEncoder<'a> {
    pub model: &'a Model,
    pub purpose: Purpose,
    /// Each task's number of outputs.
    pub label_widths: &'a [usize],
    /// How common each task's candidates are. It may be empty.
    pub frequencies: &'a [Frequencies],
}

impl TargetEncoder<'_> {
    /// Each task's targets for these rows.
    pub fn encode(&self, rows: &dyn Rows) -> Result<Vec<TaskTargets>, Fault> {
        let mut targets = Vec::with_capacity(self.label_widths.len());
        for (index, (task, &width)) in self.model.tasks.iter().zip(self.label_widths).enumerate() {
            targets.push(self.task_targets(rows, task, width, self.frequencies.get(index))?);
        }
        if let Some(task) = self.purpose.reads_seen(self.model)
            && let GroundTruth::Candidates(candidates) = &mut targets[task.index].truth
        {
            candidates.seen = Some(seen_items(rows, self.model, task, SeenUntil::RowTime)?);
        }
        fill_conditional_labels(&self.model.tasks, &mut targets);
        self.reweight_negatives(rows.num_rows(), &mut targets);
        Ok(targets)
    }

    fn task_targets(
        &self,
        rows: &dyn Rows,
        task: &Task,
        label_width: usize,
        frequencies: Option<&Frequencies>,
    ) -> Result<TaskTargets, Fault> {
        let blame = |key: &str, column: &str, fault: Fault| {
            fault.of(&format!("tasks.{}.{key}", task.name), column)
        };
        let mut groups = None;
        if let Some(column) = &task.group_by
            && self.purpose.has_metrics(self.model)
        {
            let ids = single_ids(rows, &plain_column(column));
            groups = Some(ids.map_err(|fault| blame("group_by", column, fault))?);
        }
        let truth = if task.candidate.is_some() {
            let ranking = self.purpose.reads_seen(self.model).filter(|own| own.task == task);
            let column = ranking.map_or_else(|| plain_column(&task.label), |own| own.item_column());
            candidates(rows, &column, frequencies).map(GroundTruth::Candidates)
        } else {
            labels(rows, task, label_width).map(GroundTruth::Labels)
        };
        let truth = truth.map_err(|fault| blame(label_key(task), &task.label, fault))?;
        let mut weights = None;
        if let Some(column) = &task.weight_column {
            let values = sample_weights(rows, column);
            weights = Some(values.map_err(|fault| blame("weight_column", column, fault))?);
        }
        Ok(TaskTargets { truth, weights, groups })
    }

    /// In down-sampled data, each negative row that was kept also stands for those that were
    /// dropped, in every task.
    fn reweight_negatives(&self, rows: usize, targets: &mut [TaskTargets]) {
        let data = &self.model.data;
        let Some(kept) = &data.negatives_kept else { return };
        let share = match self.purpose {
            Purpose::Evaluate if data.holdout.is_none() => kept.eval.unwrap_or(1.0),
            _ => kept.train,
        };
        let sampled_task = kept.task(&self.model.tasks).expect("the model file checks this");
        for task in 0..targets.len() {
            let ones = || Dense { width: 1, values: vec![1.0; rows] };
            let mut weights = targets[task].weights.take().unwrap_or_else(ones);
            let labels = targets[sampled_task].labels();
            for (weight, row) in weights.values.iter_mut().zip(labels.values.chunks(labels.width)) {
                if row.iter().all(|&label| label == 0.0) {
                    *weight /= share as f32;
                }
            }
            targets[task].weights = Some(weights);
        }
    }
}

/// Makes a missing label 0 where the label of a task that it is `given` is 0: no click, no purchase.
fn fill_conditional_labels(tasks: &[Task], targets: &mut [TaskTargets]) {
    for (index, task) in tasks.iter().enumerate() {
        for given in std::iter::successors(task.given, |&given| tasks[given].given) {
            let [own, given] =
                targets.get_disjoint_mut([index, given]).expect("no task is given itself");
            for (own, &given) in own.labels_mut().values.iter_mut().zip(&given.labels().values) {
                if own.is_nan() && given == 0.0 {
                    *own = 0.0;
                }
            }
        }
    }
}

/// Without `frequencies`, as in an evaluation, all candidates count as equally common.
fn candidates(
    rows: &dyn Rows,
    column: &IdColumn,
    frequencies: Option<&Frequencies>,
) -> Result<Candidates, Fault> {
    let ids = single_ids(rows, column)?;
    let log_frequency = |row: usize| match ids.first_id(row) {
        Some(id) => frequencies.map_or(0.0, |frequencies| frequencies.log(id)),
        None => f32::NAN,
    };
    let values = (0..rows.num_rows()).map(log_frequency).collect();
    Ok(Candidates { ids, log_frequencies: Dense { width: 1, values }, seen: None })
}

/// `[rows, width]`. A softmax's labels become each class's probability.
fn labels(rows: &dyn Rows, task: &Task, width: usize) -> Result<Dense, Fault> {
    let cells = Cells::of_numbers(rows, &task.label)?;
    match task.loss {
        Loss::Logistic => {
            let labels = Labels::of(&cells)?;
            each_value(&cells, width, LABEL_WIDTH, |at| match at {
                Some(at) => labels.class(at, &task.classes),
                None => Ok(f32::NAN),
            })
        }
        Loss::Softmax if cells.is_list() => class_probabilities(rows, &task.label, width),
        Loss::Softmax => {
            refuse_class_names(&cells)?;
            one_hot_classes(rows, &task.label, width)
        }
        Loss::Mse => regression_values(rows, &task.label, width),
        Loss::InBatchSoftmax | Loss::NextItem => unreachable!("a retrieval task has candidates"),
    }
}

/// Reads a column that holds the number of each row's class.
fn one_hot_classes(rows: &dyn Rows, column: &str, width: usize) -> Result<Dense, Fault> {
    let classes = fixed_width(rows, column, 1, LABEL_WIDTH, |class| match class {
        None => Ok(f32::NAN),
        Some(class) if class.fract() == 0.0 && (0.0..width as f64).contains(&class) => {
            Ok(class as f32)
        }
        Some(class) => Err(Fault::new(
            format!("the label {class} is not one of the softmax's classes, 0 to {}", width - 1),
            "number the classes from 0, and give the task's `input` an output for each",
        )),
    })?;
    let mut values = vec![0.0; classes.values.len() * width];
    for (row, class) in values.chunks_mut(width).zip(classes.values) {
        if class.is_nan() {
            row.fill(f32::NAN);
        } else {
            row[class as usize] = 1.0;
        }
    }
    Ok(Dense { width, values })
}

/// Reads a column that holds a list of each class's probability.
fn class_probabilities(rows: &dyn Rows, column: &str, width: usize) -> Result<Dense, Fault> {
    let labels = fixed_width(rows, column, width, LABEL_WIDTH, |label| match label {
        None => Ok(f32::NAN),
        Some(label @ 0.0..=1.0) => Ok(label as f32),
        Some(label) => {
            Err(Fault::new(format!("the label {label} is not a probability"), ONE_CLASS))
        }
    })?;
    let is_whole = |row: &[f32]| {
        (row.iter().sum::<f32>() - 1.0).abs() < 1e-3 || row.iter().all(|label| label.is_nan())
    };
    match labels.values.chunks(width).position(|row| !is_whole(row)) {
        Some(row) => Err(Fault::new("its probabilities do not add up to 1", ONE_CLASS).at(row)),
        None => Ok(labels),
    }
}

fn regression_values(rows: &dyn Rows, column: &str, width: usize) -> Result<Dense, Fault> {
    fixed_width(rows, column, width, LABEL_WIDTH, |label| match label {
        None => Ok(f32::NAN),
        Some(label) if (label as f32).is_finite() => Ok(label as f32),
        Some(label) => {
            Err(Fault::new(format!("the label {label:e} is too large"), "scale the labels down"))
        }
    })
}

fn refuse_class_names(cells: &Cells) -> Result<(), Fault> {
    let Some(texts) = cells.strings() else { return Ok(()) };
    for (row, text) in texts.iter().enumerate() {
        if let Some(name) = text.filter(|text| Amount::parse(text) == Amount::Invalid) {
            let name: String = name.chars().take(60).collect();
            let help = "number the classes from 0; for one class against the rest, use the logistic loss with `positive`";
            return Err(Fault::new(format!("the label {name:?} is a class's name"), help).at(row));
        }
    }
    Ok(())
}

fn sample_weights(rows: &dyn Rows, column: &str) -> Result<Dense, Fault> {
    fixed_width(rows, column, 1, "give each row one weight", |weight| {
        match weight.unwrap_or(1.0) as f32 {
            weight @ 0.0..=f32::MAX => Ok(weight),
            weight => Err(Fault::new(
                format!("the weight {weight} is negative or infinite"),
                "use 0 to leave a row out",
            )),
        }
    })
}

fn plain_column(name: &str) -> IdColumn {
    IdColumn { name: name.to_owned(), ..IdColumn::default() }
}

/// Reads a column that has at most one id in each row.
fn single_ids(rows: &dyn Rows, column: &IdColumn) -> Result<Sparse, Fault> {
    let ids = encode_column(rows, "", column, false, &[], &Budget::new(usize::MAX))?;
    match (0..rows.num_rows()).find(|&row| ids.span(row..row + 1).len() > 1) {
        Some(row) => {
            Err(Fault::new("holds several ids", "name a column with one id for each row").at(row))
        }
        None => Ok(ids),
    }
}
