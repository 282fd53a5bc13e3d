//! The rows that are written: the log's own, with their histories, counters, labels and negatives.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Int8Array, RecordBatch, UInt8Array, UInt32Array, new_null_array,
};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::interleave::interleave;
use arrow_select::take::take;
use xdl_data::StateVersion;

use super::layout::Layout;
use super::options::Sequences;
use super::roles::Roles;
use crate::Error;

/// The two arrays that an item's column is interleaved from.
const EVENTS: usize = 0;
const NEGATIVES: usize = 1;

/// The log's columns, then the histories and the counters, and then the label if there are negatives.
pub(super) fn schema(
    options: &Sequences,
    layout: &Layout,
    log: &Schema,
    version: StateVersion,
) -> Result<SchemaRef, Error> {
    let mut fields = log.fields().to_vec();
    for table in layout.tables() {
        let mark = table.mark(version);
        fields.extend(table.columns.iter().map(|field| Arc::new(mark.on(field.clone()))));
    }
    if options.negatives > 0 {
        if layout.added().any(|field| *field.name() == options.label) {
            return Err(Error::usage(
                format!("--label: \"{}\" is the name of a history or a counter", options.label),
                "choose another",
            ));
        }
        fields.push(Field::new(&options.label, DataType::Int8, true).into());
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// The label of so many events.
pub(super) fn labels_of_events(count: usize) -> ArrayRef {
    Arc::new(Int8Array::from_value(1, count))
}

/// What the buckets give a block of rows. Each of the slices' columns holds a list for each row.
pub(super) struct Additions<'a> {
    pub parts: &'a UInt8Array,
    pub is_target: &'a BooleanArray,
    pub ends_window: &'a BooleanArray,
    /// Whether the window that a row ends continues another, and then its histories.
    pub windows: &'a [ArrayRef],
    histories: &'a [ArrayRef],
    counters: &'a [ArrayRef],
    drawn: &'a [ArrayRef],
}

impl<'a> Additions<'a> {
    pub fn new(added: &'a RecordBatch, roles: &Roles) -> Additions<'a> {
        let (flags, rest) = added.columns().split_at(3);
        let (windows, rest) = rest.split_at(1 + roles.histories);
        let (histories, rest) = rest.split_at(roles.histories);
        let drawn_columns = if roles.of_item.is_empty() { 0 } else { roles.carried.len() };
        let (counters, drawn) = rest.split_at(rest.len() - drawn_columns);
        Additions {
            parts: flags[0].as_primitive(),
            is_target: flags[1].as_boolean(),
            ends_window: flags[2].as_boolean(),
            windows,
            histories,
            counters,
            drawn,
        }
    }

    /// How many rows of the output each event stands for: itself, and its negatives.
    pub fn lengths(&self) -> Vec<usize> {
        let Some(drawn) = self.drawn.first() else { return vec![1; self.histories[0].len()] };
        drawn.as_list::<i32>().offsets().lengths().map(|negatives| 1 + negatives).collect()
    }
}

/// Each row with its additions, and after it its negatives. `popularity` is that of the output's rows.
pub(super) fn join(
    schema: &SchemaRef,
    roles: &Roles,
    rows: &RecordBatch,
    added: &Additions,
    popularity: Vec<ArrayRef>,
) -> Result<RecordBatch, Error> {
    let Additions { histories, counters, drawn, .. } = *added;
    let mut counters: Vec<_> =
        counters.iter().map(|lists| lists.as_list::<i32>().values().clone()).collect();
    counters.extend(popularity);
    let Some(first) = drawn.first() else {
        let columns = [rows.columns(), histories, &counters].concat();
        return Ok(RecordBatch::try_new(schema.clone(), columns)?);
    };
    let offsets = first.as_list::<i32>().value_offsets();

    // For each row of the output: the event that it belongs to, and where its item is.
    let mut events = Vec::new();
    let mut items = Vec::new();
    for row in 0..rows.num_rows() {
        events.push(row as u32);
        items.push((EVENTS, row));
        for negative in offsets[row]..offsets[row + 1] {
            events.push(row as u32);
            items.push((NEGATIVES, negative as usize));
        }
    }
    let events = UInt32Array::from(events);

    let mut columns = Vec::new();
    for (field, values) in schema.fields().iter().zip(rows.columns().iter().chain(histories)) {
        let carried = roles.carried.iter().position(|name| name == field.name());
        let column = if roles.blank.contains(field.name()) {
            new_null_array(field.data_type(), events.len())
        } else if let Some(at) = carried
            && roles.of_item.contains(field.name())
        {
            interleave(&[values, drawn[at].as_list::<i32>().values()], &items)?
        } else {
            take(values, &events, None)?
        };
        columns.push(column);
    }
    columns.extend(counters);
    let labels = items.iter().map(|&(array, _)| i8::from(array == EVENTS));
    columns.push(Arc::new(Int8Array::from_iter_values(labels)));
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
