//! The columns that a model scores from, with the types that its training files gave them.

use std::collections::BTreeMap;

use ahash::AHashMap;
use xdl_spec::{IdColumn, Model, Recommending, Transform};

use crate::joins::ordered_steps;
use crate::values::{ColumnType, Form, ValueType};

/// A column that a request gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: String,
    pub kind: ColumnType,
    pub optional: bool,
    /// Whether some feature reads it as ids, not as numbers.
    pub is_id: bool,
    /// Whether one value and a list both fit: its strings may spell lists, or training never saw it.
    pub takes_any_form: bool,
    /// For a dense feature, the numbers in a row.
    pub width: Option<usize>,
    /// The entry of the model file that makes it where a request does not give it.
    pub made_by: Option<String>,
    /// Whether only joins read it. It is then needed unless a request gives all that they make of it.
    pub is_only_for_joins: bool,
    /// Whether it is only read as a time, in whichever spelling.
    pub is_time: bool,
}

impl Input {
    /// Whether any request may lack it.
    pub fn may_be_left_out(&self) -> bool {
        self.optional || self.made_by.is_some()
    }
}

/// Adds the keys and times that joins need, and says which inputs the joins make.
fn add_joins(inputs: &mut Vec<Input>, model: &Model, types: &BTreeMap<String, String>) {
    for step in ordered_steps(&model.lookups, &model.elapsed).steps.iter().rev() {
        let mut is_used = false;
        for input in inputs.iter_mut().filter(|input| step.outputs.contains(&input.name)) {
            input.made_by = Some(step.entry.clone());
            is_used = true;
        }
        if !is_used {
            continue;
        }
        for name in &step.inputs {
            let is_key = step.key_inputs().contains(name);
            if let Some(input) = inputs.iter_mut().find(|input| input.name == *name) {
                input.is_time &= !is_key;
                input.is_id |= is_key;
                continue;
            }
            let seen = types.get(name).and_then(|text| ColumnType::parse(text));
            inputs.push(Input {
                name: name.clone(),
                kind: seen.unwrap_or(ColumnType { value: ValueType::String, form: Form::Single }),
                optional: false,
                is_id: is_key,
                takes_any_form: is_key && seen.is_none(),
                width: None,
                made_by: None,
                is_only_for_joins: true,
                is_time: !is_key,
            });
        }
    }
}

impl Input {
    /// Whether a request that lacks it can still be right. The encoder has the last word.
    pub fn may_be_absent(&self) -> bool {
        self.may_be_left_out() || self.is_only_for_joins
    }

    /// In the order in which the layers read them. `types` are those of [`crate::Plan::columns`].
    pub fn of(model: &Model, types: &BTreeMap<String, String>) -> Vec<Input> {
        with_joins(Input::of_features(model, types), model, types)
    }

    /// Those of a row that asks for recommendations: nothing of an item, and what its user has seen.
    pub fn of_queries(
        model: &Model,
        task: Recommending,
        types: &BTreeMap<String, String>,
    ) -> Vec<Input> {
        let features = task.query_features().into_iter().map(|feature| &model.sparse[feature]);
        let columns = features.flat_map(|feature| &feature.columns);
        let of_query: Vec<_> = columns.flat_map(IdColumn::names).collect();
        let of_items = task.item_columns();
        let mut inputs = Input::of_features(model, types);
        let item = inputs.iter().find(|input| input.name == task.task.label);
        let item_type = item.map_or(ValueType::String, |item| item.kind.value);
        inputs.retain(|input| of_query.contains(&&input.name) || !of_items.contains(&&input.name));

        let mut add = |name: &String, is_id: bool, form| {
            let value = if is_id { item_type } else { ValueType::Timestamp };
            if inputs.iter().all(|input| input.name != *name) {
                inputs.push(Input {
                    name: name.clone(),
                    kind: ColumnType { value, form },
                    optional: true,
                    is_id,
                    takes_any_form: false,
                    width: None,
                    made_by: None,
                    is_only_for_joins: false,
                    is_time: !is_id,
                });
            }
        };
        if let Some(seen) = &task.candidate.seen {
            add(&seen.items, true, Form::List);
            if let Some(timing) = &seen.timing {
                add(&timing.times, false, Form::List);
                add(&timing.before, false, Form::Single);
            }
        }
        with_joins(inputs, model, types)
    }

    fn of_features(model: &Model, types: &BTreeMap<String, String>) -> Vec<Input> {
        let mut inputs: Vec<Input> = Vec::new();
        let mut places = AHashMap::new();
        let mut add = |name: &str, optional, is_id, is_cut: bool, width, is_list: bool| {
            let seen = types.get(name).and_then(|text| ColumnType::parse(text));
            let kind = seen.unwrap_or(ColumnType {
                value: if is_id { ValueType::String } else { ValueType::Float64 },
                form: if is_list { Form::List } else { Form::Single },
            });
            let takes_any_form =
                is_cut || seen.is_none() || (!is_id && kind.value == ValueType::String);
            let place = *places.entry(name.to_owned()).or_insert(inputs.len());
            match inputs.get_mut(place) {
                None => inputs.push(Input {
                    name: name.into(),
                    kind,
                    optional,
                    is_id,
                    takes_any_form,
                    width,
                    made_by: None,
                    is_only_for_joins: false,
                    is_time: false,
                }),
                Some(input) => {
                    input.optional &= optional;
                    input.is_id |= is_id;
                    input.takes_any_form |= takes_any_form;
                    input.width = input.width.or(width);
                }
            }
        };
        for feature in &model.sparse {
            for column in &feature.columns {
                let is_cut = column.is_cut();
                let is_list = feature.pooling.is_none();
                add(
                    &column.name,
                    column.optional,
                    column.boundaries.is_none(),
                    is_cut,
                    None,
                    is_list,
                );
                if let Some(weights) = &column.weight_column {
                    add(weights, column.optional, false, is_cut, None, is_list);
                }
                if let Some(guide) = &column.lists.padding_column {
                    add(guide, column.optional, true, is_cut, None, true);
                }
            }
        }
        for dense in &model.dense {
            // A list of times is as long as its history.
            let is_of_times = dense.transform == Transform::Gaps;
            let width = dense.width.filter(|_| !is_of_times);
            add(&dense.column, dense.optional, false, false, width, is_of_times || width > Some(1));
        }
        inputs
    }
}

fn with_joins(
    mut inputs: Vec<Input>,
    model: &Model,
    types: &BTreeMap<String, String>,
) -> Vec<Input> {
    add_joins(&mut inputs, model, types);
    // Ids that pandas has made floats, for their nulls, are integers to whoever sends them.
    for input in inputs.iter_mut().filter(|input| input.is_id) {
        if matches!(input.kind.value, ValueType::Float32 | ValueType::Float64) {
            input.kind.value = ValueType::Int64;
        }
    }
    inputs
}
