//! All that decides what a side table is in memory, beside its files.

use xdl_batch::id::Spelling;
use xdl_spec::{Lookup, Model, TimeScale};

use super::steps::{Step, StepKind};
use super::usage::{Usage, hashing_of, key_reading};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct TableShape {
    pub key: Vec<String>,
    /// The spelling that the model gives each of the key's columns.
    pub key_spellings: Vec<Spelling>,
    pub valid_from: Option<String>,
    pub valid_to: Option<String>,
    pub as_of: Option<String>,
    /// The scale of the data's time that those are compared with, if it is known.
    pub time_scale: Option<TimeScale>,
    pub zero_if_absent: Vec<String>,
    /// In the order of their names.
    pub columns: Vec<(String, Usage)>,
}

impl TableShape {
    /// A table that keeps its values as they are.
    pub fn as_stored(lookup: &Lookup) -> TableShape {
        let unused = |name| (name, Usage::default());
        TableShape {
            key: lookup.key.clone(),
            key_spellings: vec![Spelling::Plain; lookup.key.len()],
            valid_from: lookup.valid_from.clone(),
            valid_to: lookup.valid_to.clone(),
            as_of: lookup.as_of.clone(),
            time_scale: None,
            zero_if_absent: lookup.zero_if_absent.clone(),
            columns: lookup.value_columns().into_iter().map(unused).collect(),
        }
    }

    /// The table of the model's lookup `at`. `steps` are all of the model's.
    pub fn of(model: &Model, at: usize, steps: &[Step]) -> TableShape {
        let lookup = &model.lookups[at];
        let mut shape = TableShape::as_stored(lookup);
        shape.time_scale = lookup.time.as_ref().and_then(|time| model.times.get(time)).copied();
        for step in steps.iter().filter(|step| step.lookup() == Some(at)) {
            let StepKind::Join { columns, is_history, .. } = &step.kind else { continue };
            for (column, name) in columns.iter().zip(&step.outputs) {
                let place = shape.columns.binary_search_by(|(own, _)| own.cmp(column));
                let (_, usage) = &mut shape.columns[place.expect("it is listed")];
                usage.add(model, steps, column, name, *is_history);
            }
            for (spelling, name) in shape.key_spellings.iter_mut().zip(step.key_inputs()) {
                *spelling = hashing_of(key_reading(model, name).spelling).max(*spelling);
            }
        }
        shape
    }

    /// The same table with its values as they are.
    pub fn unconverted(&self) -> TableShape {
        let columns = self.columns.iter().map(|(name, _)| (name.clone(), Usage::default()));
        TableShape { columns: columns.collect(), ..self.clone() }
    }
}
