//! Checks a model's joins against each other, and against the training data's columns.

use std::collections::{BTreeMap, BTreeSet};

use xdl_spec::Model;

use crate::error::Error;
use crate::joins::{Step, ordered_steps};

pub(super) type Names = BTreeSet<String>;

/// `read` are the columns that the model reads, itself or through its steps.
pub(super) fn check_steps(model: &Model, in_data: &Names, read: &Names) -> Result<(), Error> {
    let ordered = ordered_steps(&model.lookups, &model.elapsed);
    if let Some(step) = ordered.in_circle.first() {
        let message = format!("needs {:?}, which cannot be made before it", step.inputs);
        let help = "list in `columns` only what each table should give";
        return Err(model.error(&step.entry, message).help(help).into());
    }
    refuse_two_origins(model, &ordered.steps, in_data)?;
    // A misspelt column is the likelier mistake, and is reported as the files are checked.
    if lacks_a_column(model, &ordered.steps, in_data) {
        return Ok(());
    }
    refuse_unread(model, &ordered.steps, read)
}

fn refuse_two_origins(model: &Model, steps: &[Step], in_data: &Names) -> Result<(), Error> {
    let mut makers = BTreeMap::new();
    for step in steps {
        let lookup = step.lookup().map(|at| &model.lookups[at]);
        let is_for_training = lookup.is_none_or(|lookup| !lookup.scoring_only);
        for name in &step.outputs {
            let mut other = makers.insert(name, step.entry.as_str());
            if is_for_training && in_data.contains(name) {
                other = Some("the training data");
            }
            let Some(other) = other else { continue };
            let help = match lookup {
                Some(_) => {
                    "list the ones to take from this table in `columns`, or rename them all with a `prefix`"
                }
                None => "give this one another name",
            };
            let message = format!("gives the column \"{name}\", and so does {other}");
            return Err(model.error(&step.entry, message).help(help).into());
        }
    }
    Ok(())
}

/// Whether a feature that is not optional reads a column that neither the data nor a step has.
fn lacks_a_column(model: &Model, steps: &[Step], in_data: &Names) -> bool {
    let id_columns = model.sparse.iter().flat_map(|feature| &feature.columns);
    let of_sparse = id_columns.filter(|column| !column.optional).flat_map(|column| column.names());
    let of_dense = model.dense.iter().filter(|dense| !dense.optional).map(|dense| &dense.column);
    let is_made = |name: &String| steps.iter().any(|step| step.outputs.contains(name));
    of_sparse.chain(of_dense).any(|name| !in_data.contains(name) && !is_made(name))
}

/// A lookup for scoring only may be idle, so that removing a feature needs no other edit.
fn refuse_unread(model: &Model, steps: &[Step], read: &Names) -> Result<(), Error> {
    let refuse =
        |entry: &str, help: &str| Err(model.error(entry, "nothing reads it").help(help).into());
    if let Some(lookup) = model.lookups.iter().find(|own| own.is_unused() && !own.scoring_only) {
        return refuse(
            &lookup.entry(),
            "read one of its columns in `[sparse]` or `[dense]`, or remove it",
        );
    }
    if let Some(elapsed) = model.elapsed.iter().find(|elapsed| !read.contains(&elapsed.name)) {
        return refuse(&elapsed.entry(), "read it in `[sparse]` or `[dense]`, or remove it");
    }
    let is_time = |name: &String| {
        let has_gaps = model.dense.iter().flat_map(|dense| dense.clocks()).any(|own| own == name);
        has_gaps || steps.iter().any(|step| step.time_inputs().contains(name))
    };
    if let Some(name) = model.times.keys().find(|name| !is_time(name)) {
        return refuse(
            &format!("times.{name}"),
            "name a lookup's `time`, or a column of `[elapsed]`",
        );
    }
    Ok(())
}
