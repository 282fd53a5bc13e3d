//! Finds which columns each lookup gives.

use xdl_spec::{Lookup, Model, nearest};

use super::label_checks::TrainingRows;
use super::step_checks::{Names, check_steps};
use crate::error::Error;
use crate::files::{ListedFile, list_files};
use crate::joins::ordered_steps;
use crate::reading::Footer;

/// The columns of the first and the last file, with structs both whole and by their fields.
fn names_in(files: &[ListedFile]) -> Result<Names, Error> {
    let mut names = Names::new();
    for file in files.first().into_iter().chain(files.last()) {
        let footer = Footer::open(file)?;
        names.extend(footer.column_names());
        names.extend(footer.top_names());
    }
    Ok(names)
}

/// What one lookup has been found to give.
#[derive(Clone, Default, PartialEq)]
struct Choice {
    columns: Vec<String>,
    history_columns: Vec<String>,
}

struct Chooser<'a> {
    model: &'a Model,
    /// The training data's columns.
    in_data: Names,
    /// For each lookup that leaves a choice, the columns of its table that it could give.
    offered: Vec<Names>,
}

impl Chooser<'_> {
    /// The model's lookups with these choices.
    fn lookups(&self, choices: &[Choice]) -> Vec<Lookup> {
        let chosen = |(lookup, choice): (&Lookup, &Choice)| Lookup {
            columns: Some(choice.columns.clone()),
            history_columns: Some(choice.history_columns.clone()),
            ..lookup.clone()
        };
        self.model.lookups.iter().zip(choices).map(chosen).collect()
    }

    /// The columns that the model reads, itself or through the steps that these choices make.
    fn read(&self, choices: &[Choice]) -> Names {
        let model = self.model;
        let mut read: Names =
            model.feature_columns().chain(model.task_columns()).cloned().collect();
        let ordered = ordered_steps(&self.lookups(choices), &model.elapsed);
        for step in ordered.steps.iter().chain(&ordered.in_circle) {
            read.extend(step.inputs.iter().cloned());
        }
        read
    }

    /// A history is made only where neither the data nor any table has it.
    fn choose(&self, read: &Names) -> Vec<Choice> {
        let lookups = || self.model.lookups.iter().zip(&self.offered);
        let mut choices = Vec::new();
        let mut known = self.in_data.clone();
        for (lookup, offered) in lookups() {
            let is_read = |column: &&String| read.contains(&lookup.name_of(column));
            let columns = lookup
                .columns
                .clone()
                .unwrap_or_else(|| offered.iter().filter(is_read).cloned().collect());
            known.extend(columns.iter().map(|column| lookup.name_of(column)));
            choices.push(Choice { columns, history_columns: Vec::new() });
        }
        for ((lookup, offered), choice) in lookups().zip(&mut choices) {
            let is_wanted = |column: &&String| {
                let name = lookup.history_name_of(column);
                lookup.key.len() == 1
                    && !lookup.scoring_only
                    && read.contains(&name)
                    && !known.contains(&name)
            };
            let wanted = || offered.iter().filter(is_wanted).cloned().collect();
            choice.history_columns = lookup.history_columns.clone().unwrap_or_else(wanted);
        }
        choices
    }

    /// A key may be another table's column, so each choice can bring further ones.
    fn choices(&self) -> Vec<Choice> {
        let mut read = self.read(&vec![Choice::default(); self.offered.len()]);
        loop {
            let choices = self.choose(&read);
            let before = read.len();
            read.extend(self.read(&choices));
            if read.len() == before {
                return choices;
            }
        }
    }
}

/// The table's columns that a lookup could give. It fails if the table lacks one that the lookup names.
fn offered_by(model: &Model, lookup: &Lookup) -> Result<Names, Error> {
    let at_key =
        |key: &str, message: String| model.error(&format!("{}.{key}", lookup.entry()), message);
    let files = list_files(&lookup.files).map_err(|error| match error {
        Error::NoFiles(message) => Error::Model(at_key("path", message)),
        other => other,
    })?;
    let mut names = names_in(&files)?;
    let named: [(&str, Vec<&String>); 7] = [
        ("key", lookup.key.iter().collect()),
        ("valid_from", lookup.valid_from.iter().collect()),
        ("valid_to", lookup.valid_to.iter().collect()),
        ("as_of", lookup.as_of.iter().collect()),
        ("columns", lookup.columns.iter().flatten().collect()),
        ("history_columns", lookup.history_columns.iter().flatten().collect()),
        ("zero_if_absent", lookup.zero_if_absent.iter().collect()),
    ];
    for (key, columns) in named {
        let Some(missing) = columns.into_iter().find(|column| !names.contains(*column)) else {
            continue;
        };
        let mut help = match nearest(missing, names.iter().map(String::as_str)) {
            Some(near) => format!("the table has \"{near}\""),
            None => format!("the table has {:?}", Vec::from_iter(names.iter().take(20))),
        };
        if key == "key" {
            help += "; `key` names the table's columns, and `on` the data's";
        }
        let message = format!("column \"{missing}\" is not in {}", lookup.files.join(", "));
        return Err(at_key(key, message).help(help).into());
    }
    let is_input = |name: &String| lookup.on.contains(name) || lookup.time.as_ref() == Some(name);
    names.retain(|column| !is_input(&lookup.name_of(column)));
    Ok(names)
}

/// Settles each lookup's `columns` and `history_columns` where the model file has not: as they were
/// in `resumed`, and otherwise by what the model reads.
pub fn choose_lookup_columns(
    model: &mut Model,
    data: TrainingRows,
    resumed: Option<&Model>,
) -> Result<(), Error> {
    if model.lookups.is_empty() && model.elapsed.is_empty() && model.times.is_empty() {
        return Ok(());
    }
    let is_settled = resumed.map(|resumed| model.inherit_joins(resumed)).unwrap_or_default();
    let mut offered = Vec::new();
    for lookup in &model.lookups {
        offered.push(if is_settled { Names::new() } else { offered_by(model, lookup)? });
    }
    let in_data = match data {
        TrainingRows::Files(files) => names_in(files)?,
        TrainingRows::Rows(rows) => {
            rows.schema_ref().fields().iter().map(|field| field.name().clone()).collect()
        }
    };
    let chooser = Chooser { model, in_data, offered };
    let choices = chooser.choices();
    let read = chooser.read(&choices);
    let in_data = chooser.in_data;
    for (at, Choice { columns, history_columns }) in choices.into_iter().enumerate() {
        model.set_lookup_columns(at, columns, history_columns);
    }
    check_steps(model, &in_data, &read)
}
