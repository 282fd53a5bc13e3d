//! Looks through the labels before a run: for -1 and 1, and for a `positive` that divides nothing.
//!
//! Each search ends at the first rows that settle it. Rows that do not read are left for training
//! to report, when it comes to them.

use std::ops::ControlFlow;

use arrow_array::RecordBatch;
use xdl_spec::{Classes, Loss, Model, Task};

use crate::encoding::{Label, Labels, Seen};
use crate::error::Error;
use crate::files::ListedFile;
use crate::reading::Footer;
use crate::values::Cells;

const BLOCK_ROWS: usize = 8192;

/// Where a run's rows come from.
#[derive(Clone, Copy)]
pub enum TrainingRows<'a> {
    Files(&'a [ListedFile]),
    /// The first rows of a command or a topic.
    Rows(&'a RecordBatch),
}

/// Gives `visit` each block's labels and the places of their values, until it has seen enough.
fn scan(
    data: TrainingRows,
    column: &str,
    mut visit: impl FnMut(&Labels, Vec<usize>) -> ControlFlow<()>,
) {
    let mut visit_rows = |rows: &RecordBatch| {
        let cells = Cells::of_numbers(rows, column).ok()?;
        let places = (0..cells.rows).flat_map(|row| cells.span(row)).collect();
        visit(&Labels::of(&cells).ok()?, places).continue_value()
    };
    let files = match data {
        TrainingRows::Files(files) => files,
        TrainingRows::Rows(rows) => {
            visit_rows(rows);
            return;
        }
    };
    let mut visit_file = |file: &ListedFile| {
        let footer = Footer::open(file).ok()?;
        let rows = 0..footer.rows();
        if !rows.is_empty() && !footer.has(column) {
            return None;
        }
        let mut reader = footer.read(&[column.to_owned()], rows, BLOCK_ROWS).ok()?;
        while !reader.rows.is_empty() {
            visit_rows(&reader.next(u64::MAX).ok()?)?;
        }
        Some(())
    };
    for file in files {
        if visit_file(file).is_none() {
            break;
        }
    }
}

/// Whether the first block that has a label other than 1 has only -1 and 1.
fn is_signed(data: TrainingRows, column: &str) -> bool {
    let mut is_signed = false;
    scan(data, column, |labels, places| {
        for at in places {
            match labels.get(at) {
                Label::Null | Label::Number(1.0) => {}
                Label::Number(-1.0) => is_signed = true,
                _ => {
                    is_signed = false;
                    return ControlFlow::Break(());
                }
            }
        }
        if is_signed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    is_signed
}

/// Among the logistic tasks that do not say which labels are positive.
fn sign_tasks(model: &mut Model, is_signed: impl Fn(&Task) -> bool) {
    for at in 0..model.tasks.len() {
        let task = &model.tasks[at];
        if task.loss == Loss::Logistic && !task.classes.are_given() && is_signed(task) {
            model.set_classes(at, Classes::signed());
        }
    }
}

/// Has the tasks that read -1 and 1 in `stored` go on doing so.
pub fn inherit_classes(model: &mut Model, stored: &Model) {
    sign_tasks(model, |task| {
        stored.tasks.iter().any(|own| own.name == task.name && own.classes == Classes::signed())
    });
}

/// Has the tasks whose labels are -1 and 1 read them so. `resumed` is the model of the run that goes
/// on, which has settled that.
pub fn infer_classes(
    model: &mut Model,
    data: TrainingRows,
    resumed: Option<&Model>,
) -> Result<(), Error> {
    match resumed {
        Some(stored) => inherit_classes(model, stored),
        None => sign_tasks_by(model, data),
    }
    // Other files are checked as they are planned.
    match data {
        TrainingRows::Rows(_) => warn_of_one_class(model, data),
        TrainingRows::Files(_) if model.data.follow && resumed.is_none() => {
            refuse_one_class(model, data)?
        }
        TrainingRows::Files(_) => {}
    }
    Ok(())
}

/// Gives the tasks whose labels in `data` are -1 and 1 those classes.
pub(super) fn sign_tasks_by(model: &mut Model, data: TrainingRows) {
    sign_tasks(model, |task| is_signed(data, &task.label));
}

/// The complaint about a task whose `positive` matches no row, or every row.
fn one_class(model: &Model, task: &Task, data: TrainingRows) -> Option<xdl_spec::Error> {
    // With both keys, a label that is spelt otherwise is an error in its own row.
    let [(key, set)] = task.classes.keys()[..] else { return None };
    let mut seen = Seen::default();
    let mut only = None;
    scan(data, &task.label, |labels, places| {
        for at in places {
            match labels.class(at, &task.classes) {
                Ok(class) if class.is_nan() => {}
                Ok(class) if *only.get_or_insert(class) == class => seen.add(labels.get(at)),
                _ => {
                    only = None;
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    });
    let share = if (only? == 1.0) == (key == "positive") { "every" } else { "no" };
    let place = match data {
        TrainingRows::Files([file]) => file.path.display().to_string(),
        TrainingRows::Files(files) => {
            format!("{} and {} more files", files[0].path.display(), files.len() - 1)
        }
        TrainingRows::Rows(_) => model.data.first_rows().into(),
    };
    let message = format!(
        "{set} matches {share} row of {place}, where \"{}\" holds {}",
        task.label,
        seen.shown()
    );
    let error = model.error(&format!("tasks.{}.{key}", task.name), message);
    Some(error.help("name some of those values; a list can name each file's spelling"))
}

pub(crate) fn refuse_one_class(model: &Model, data: TrainingRows) -> Result<(), Error> {
    match model.tasks.iter().find_map(|task| one_class(model, task, data)) {
        Some(error) => Err(Error::Data(error.to_string())),
        None => Ok(()),
    }
}

/// For a few rows of a stream, which may well be all of one class.
pub(crate) fn warn_of_one_class(model: &Model, data: TrainingRows) {
    for error in model.tasks.iter().filter_map(|task| one_class(model, task, data)) {
        tracing::warn!("{}: {}", error.key, error.message);
    }
}
