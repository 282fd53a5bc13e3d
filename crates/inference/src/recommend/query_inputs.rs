//! The columns that a row may give, and those that say whose items are wanted.

use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::DataType;
use xdl_data::{BadRequest, Input, has_column, with_column};
use xdl_spec::{HISTORY_PREFIX, Model, Recommending, Transform, near_miss, nearest};

pub(super) struct QueryInputs {
    pub inputs: Vec<Input>,
    /// A row gives at least one: a history, or a user's id.
    pub subjects: Vec<String>,
    /// The history whose events have times, and the columns of those.
    timed: Option<(String, Vec<String>)>,
}

fn add_new(names: &mut Vec<String>, more: impl IntoIterator<Item = String>) {
    for name in more {
        if !names.contains(&name) {
            names.push(name);
        }
    }
}

fn subjects(model: &Model, task: Recommending, inputs: &[Input]) -> Vec<String> {
    let columns_of = |features: Vec<usize>| {
        let columns = features.into_iter().flat_map(|feature| &model.sparse[feature].columns);
        columns.map(|column| column.name.clone())
    };
    let mut subjects = Vec::new();
    add_new(&mut subjects, columns_of(task.histories()));
    if !task.predicts_next_item() {
        let others = columns_of(task.query_features());
        add_new(&mut subjects, others.filter(|name| !name.starts_with(HISTORY_PREFIX)));
    }
    if subjects.is_empty() {
        subjects = inputs.iter().map(|input| input.name.clone()).collect();
    }
    let is_subject = |input: &&Input| subjects.contains(&input.name);
    let makers: Vec<_> =
        inputs.iter().filter(is_subject).flat_map(|input| &input.made_by).collect();
    for lookup in model.lookups.iter().filter(|lookup| makers.contains(&&lookup.entry())) {
        let keys = lookup.on.iter().filter(|key| inputs.iter().any(|input| input.name == **key));
        add_new(&mut subjects, keys.cloned());
    }
    subjects
}

impl QueryInputs {
    pub fn new(model: &Model, task: Recommending, inputs: Vec<Input>) -> QueryInputs {
        let times = model.dense.iter().filter(|dense| dense.transform == Transform::Gaps);
        let times = times.map(|dense| dense.column.clone()).collect();
        let history = task.predicted_sequence().map(|at| model.sparse[at].columns[0].name.clone());
        let timed = history.map(|history| (history, times));
        QueryInputs { subjects: subjects(model, task, &inputs), inputs, timed }
    }

    /// A history that comes without its times has none. Those of the stored history would not fit it.
    pub fn with_null_times(&self, rows: &RecordBatch) -> RecordBatch {
        let mut rows = rows.clone();
        if let Some((history, times)) = &self.timed
            && has_column(&rows, history)
        {
            for name in times {
                if !has_column(&rows, name) {
                    rows =
                        with_column(&rows, name, new_null_array(&DataType::Null, rows.num_rows()));
                }
            }
        }
        rows
    }

    /// Refuses rows that would all be cold for want of a column. `others` came in its place.
    pub fn check_subject(&self, rows: &RecordBatch, others: &[&str]) -> Result<(), BadRequest> {
        if self.subjects.iter().any(|name| has_column(rows, name)) {
            return Ok(());
        }
        let quoted: Vec<_> = self.subjects.iter().map(|name| format!("\"{name}\"")).collect();
        let near = self.subjects.iter().find_map(|name| {
            let near = nearest(name, others.iter().copied())?;
            Some(format!("rename \"{near}\" to \"{name}\", or "))
        });
        Err(BadRequest(format!(
            "neither a history nor a user is given\n  help: {}give {}; an empty or null one gets the popular items",
            near.unwrap_or_default(),
            quoted.join(" or ")
        )))
    }
}

/// Refuses rows that lack one of the `inputs`, and have another column that is nearly its name.
pub(super) fn check_near_misses(
    inputs: &[Input],
    rows: &RecordBatch,
    others: &[&str],
) -> Result<(), BadRequest> {
    for input in inputs.iter().filter(|input| !has_column(rows, &input.name)) {
        if let Some(near) = near_miss(&input.name, others.iter().copied()) {
            return Err(BadRequest::misspelt(near, &input.name));
        }
    }
    Ok(())
}
