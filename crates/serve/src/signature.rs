//! What a model takes and gives, and a request once it is in those terms.

use ahash::AHashMap;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema};
use xdl_data::{Gaps, Input, RequestRows, ValueType};
use xdl_inference::Network;

use crate::misspelt::Misspellings;

pub(crate) struct Signature {
    pub name: String,
    /// The checkpoint's step.
    pub version: String,
    pub inputs: Vec<Input>,
    /// Each task's name, and its scores for one row.
    pub outputs: Vec<(String, usize)>,
    pub misspellings: Misspellings,
    keys: AHashMap<String, Key>,
}

/// What a name in a request stands for.
pub(crate) enum Key {
    Input(usize),
    /// A column of structs, with the inputs that are its fields.
    Struct(Vec<usize>),
}

impl Signature {
    pub fn new(network: &Network, inputs: Vec<Input>, step: u64) -> Signature {
        let named = inputs.iter().enumerate();
        let mut keys: AHashMap<_, _> =
            named.map(|(at, input)| (input.name.clone(), Key::Input(at))).collect();
        for (at, input) in inputs.iter().enumerate() {
            if let Some((parent, _)) = input.name.split_once('.')
                && let Key::Struct(fields) =
                    keys.entry(parent.into()).or_insert(Key::Struct(Vec::new()))
            {
                fields.push(at);
            }
        }
        let tasks = network.model.tasks.iter().map(|task| task.name.clone());
        Signature {
            name: network.model.name.clone(),
            version: step.to_string(),
            outputs: tasks.zip(network.graph.score_widths()).collect(),
            misspellings: Misspellings::new(&network.model, &inputs),
            inputs,
            keys,
        }
    }

    /// The scores of all tasks for one row.
    pub fn score_width(&self) -> usize {
        self.outputs.iter().map(|(_, width)| width).sum()
    }

    pub fn key(&self, name: &str) -> Option<&Key> {
        self.keys.get(name)
    }

    /// Why a request that `earlier` answers could fail here, if one could.
    pub fn break_from(&self, earlier: &Signature) -> Option<String> {
        let was_needed = |input: &Input| {
            let fits = |old: &Input| {
                let is_strict = matches!(input.kind.value, ValueType::Bool | ValueType::Date);
                (old.kind.form, old.width, old.is_id) == (input.kind.form, input.width, input.is_id)
                    && (input.takes_any_form || !old.takes_any_form)
                    && (old.kind.value == input.kind.value
                        || !(is_strict
                            || matches!(
                                old.kind.value,
                                ValueType::Timestamp | ValueType::Date | ValueType::Binary
                            )))
            };
            let old = earlier.inputs.iter().find(|old| old.name == input.name);
            let is_free = Input::may_be_left_out;
            old.map_or(is_free(input), |old| fits(old) && (is_free(input) || !is_free(old)))
        };
        if self.name != earlier.name {
            Some(format!("its model is named \"{}\", not \"{}\"", self.name, earlier.name))
        } else if let Some(input) = self.inputs.iter().find(|input| !was_needed(input)) {
            Some(format!("its input \"{}\" is new or of another type", input.name))
        } else {
            let lost = earlier.outputs.iter().find(|output| !self.outputs.contains(output));
            lost.map(|(name, _)| format!("its output \"{name}\" is gone or has another shape"))
        }
    }
}

/// A request's inputs, each under its column's name.
#[derive(Default)]
pub(crate) struct Table<'a> {
    pub rows: usize,
    pub own: Vec<(&'a str, ArrayRef)>,
    /// Each has one row.
    pub shared: Vec<(&'a str, ArrayRef)>,
    /// Those of `own` that joins make or read, and that only some rows give.
    pub gaps: Gaps,
}

impl Table<'_> {
    pub fn into_arrow(mut self) -> RequestRows {
        let batch = |rows, columns: Vec<(&str, ArrayRef)>| {
            let fields = columns
                .iter()
                .map(|(name, array)| Field::new(*name, array.data_type().clone(), true));
            let schema = Schema::new(fields.collect::<Vec<_>>()).into();
            let arrays = columns.into_iter().map(|(_, array)| array).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            RecordBatch::try_new_with_options(schema, arrays, &options)
                .expect("columns of one length")
        };
        if self.rows == 1 {
            self.own.append(&mut self.shared);
        }
        RequestRows {
            rows: batch(self.rows, self.own),
            shared: (!self.shared.is_empty()).then(|| batch(1, self.shared)),
            gaps: self.gaps,
        }
    }
}
