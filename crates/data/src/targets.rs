//! What the tasks read: labels, sample weights, and ids to group by.

use ahash::AHashMap;
use xdl_batch::{Batch, Dense, Sparse};
use xdl_spec::{IdColumn, Loss, Task};

use crate::cells::{Cells, Rows};
use crate::encode::{each_value, fixed_width};
use crate::error::Fault;
use crate::labels::Labels;
use crate::sparse::{self, Budget};
use crate::{Amount, Encoder, Purpose};

/// How often each candidate of a retrieval task is in some rows.
#[derive(Clone, Default)]
pub struct Frequencies {
    counts: AHashMap<u64, u32>,
    rows: u32,
}

impl Frequencies {
    pub fn add(&mut self, ids: &[u64]) {
        ids.iter().for_each(|&id| *self.counts.entry(id).or_default() += 1);
        self.rows += ids.len() as u32;
    }

    /// One that was not seen counts as seen once.
    fn log(&self, id: u64) -> f32 {
        (f64::from(*self.counts.get(&id).unwrap_or(&1)) / f64::from(self.rows.max(1))).ln() as f32
    }
}

/// The key that names a task's `label`.
pub(crate) fn label_key(task: &Task) -> &'static str {
    if task.candidate.is_some() { "candidate_id" } else { "label" }
}

impl Encoder {
    /// A retrieval task's group is its candidate, and its label that one's log frequency.
    pub(crate) fn targets(&self, rows: &dyn Rows, batch: &mut Batch) -> Result<(), Fault> {
        let tasks = &self.model.tasks;
        let has_groups = self.has_metrics() || tasks.iter().any(|task| task.candidate.is_some());
        for (index, (task, &width)) in tasks.iter().zip(&self.label_widths).enumerate() {
            let blame = |name: &str, column: &str, fault: Fault| {
                fault.of(&format!("tasks.{}.{name}", task.name), column)
            };
            let blame_label = |fault| blame(label_key(task), &task.label, fault);
            let groups = match &task.group_by {
                _ if task.candidate.is_some() => groups(rows, &task.label).map_err(blame_label)?,
                Some(name) if self.has_metrics() => {
                    groups(rows, name).map_err(|fault| blame("group_by", name, fault))?
                }
                _ => Sparse {
                    segments: vec![0; if has_groups { batch.rows + 1 } else { 0 }],
                    ..Sparse::default()
                },
            };
            batch.labels.push(if task.candidate.is_some() {
                let log = |at: usize| {
                    self.frequencies.get(index).map_or(0.0, |counted| counted.log(groups.ids[at]))
                };
                Dense {
                    width,
                    values: (0..batch.rows)
                        .map(|row| groups.span(row..row + 1).next().map_or(f32::NAN, log))
                        .collect(),
                }
            } else {
                labels(rows, task, width).map_err(blame_label)?
            });
            let weights = task.weight_column.as_ref().map(|name| {
                sample_weights(rows, name).map_err(|fault| blame("weight_column", name, fault))
            });
            batch.weights.push(weights.transpose()?.unwrap_or_default());
            batch.groups.extend(has_groups.then_some(groups));
        }
        // What did not happen was followed by nothing.
        for (index, task) in tasks.iter().enumerate() {
            for given in std::iter::successors(task.given, |&given| tasks[given].given) {
                let [own, given] =
                    batch.labels.get_disjoint_mut([index, given]).expect("no task is given itself");
                let unknown = own
                    .values
                    .iter_mut()
                    .zip(&given.values)
                    .filter(|(own, given)| own.is_nan() && **given == 0.0);
                unknown.for_each(|(own, _)| *own = 0.0);
            }
        }
        self.restore_negatives(batch);
        Ok(())
    }

    /// Each negative row that was kept stands for those that were dropped, in every task.
    fn restore_negatives(&self, Batch { rows, labels, weights, .. }: &mut Batch) {
        let (data, tasks) = (&self.model.data, &self.model.tasks);
        let Some(kept) = &data.negatives_kept else { return };
        let share = match self.purpose {
            Purpose::Evaluate if data.holdout.is_none() => kept.eval.unwrap_or(1.0),
            _ => kept.train,
        };
        let labels = &labels[kept.task(tasks).expect("the model file checks this")];
        for weights in weights {
            weights.width = 1;
            weights.values.resize(*rows, 1.0);
            let negatives = weights
                .values
                .iter_mut()
                .zip(labels.values.chunks(labels.width))
                .filter(|(_, row)| row.iter().all(|&label| label == 0.0));
            negatives.for_each(|(weight, _)| *weight /= share as f32);
        }
    }
}

/// A softmax's labels become each class's probability.
fn labels(rows: &dyn Rows, task: &Task, width: usize) -> Result<Dense, Fault> {
    let help = "a task has one label for each output of its `input`; for one label, end that layer with `output_units = 1`";
    let cells = Cells::of_numbers(rows, &task.label)?;
    if task.loss == Loss::Logistic {
        let labels = Labels::of(&cells)?;
        return each_value(&cells, width, help, |at| match at {
            Some(at) => labels.class(at, &task.classes),
            None => Ok(f32::NAN),
        });
    }
    if task.loss == Loss::Softmax && !cells.is_list() {
        refuse_class_names(&cells)?;
        let classes = fixed_width(rows, &task.label, 1, help, |class| match class {
            None => Ok(f32::NAN),
            Some(class) if class.fract() == 0.0 && (0.0..width as f64).contains(&class) => {
                Ok(class as f32)
            }
            Some(class) => Err(Fault::new(
                format!(
                    "the label {class} is not one of the softmax's classes, 0 to {}",
                    width - 1
                ),
                "number the classes from 0, and give the task's `input` an output for each",
            )),
        })?;
        let one_hot =
            |class: f32| {
                (0..width).map(move |other| {
                    if class.is_nan() { class } else { f32::from(other == class as usize) }
                })
            };
        return Ok(Dense { width, values: classes.values.into_iter().flat_map(one_hot).collect() });
    }
    let labels = fixed_width(rows, &task.label, width, help, |label| match (label, task.loss) {
        (None, _) => Ok(f32::NAN),
        (Some(label), Loss::Mse) if (label as f32).is_finite() => Ok(label as f32),
        (Some(label), Loss::Mse) => {
            Err(Fault::new(format!("the label {label:e} is too large"), "scale the labels down"))
        }
        (Some(label @ 0.0..=1.0), _) => Ok(label as f32),
        (Some(label), _) => {
            Err(Fault::new(format!("the label {label} is not a probability"), ONE_CLASS))
        }
    })?;
    let is_whole = |row: &[f32]| {
        (row.iter().sum::<f32>() - 1.0).abs() < 1e-3 || row.iter().all(|label| label.is_nan())
    };
    match labels.values.chunks(width).position(|row| task.loss == Loss::Softmax && !is_whole(row)) {
        Some(row) => Err(Fault::new("its probabilities do not add up to 1", ONE_CLASS).at(row)),
        None => Ok(labels),
    }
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

const ONE_CLASS: &str = "give a softmax the class's number, or a list of each class's probability";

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

fn groups(rows: &dyn Rows, column: &str) -> Result<Sparse, Fault> {
    let groups = sparse::encode_column(
        rows,
        "",
        &IdColumn { name: column.to_owned(), ..IdColumn::default() },
        false,
        &[],
        &Budget::new(usize::MAX),
    )?;
    match (0..rows.num_rows()).find(|&row| groups.span(row..row + 1).len() > 1) {
        Some(row) => {
            Err(Fault::new("holds several ids", "name a column with one id for each row").at(row))
        }
        None => Ok(groups),
    }
}
