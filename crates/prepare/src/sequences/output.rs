//! The rows that are written: the log's own, with their histories, labels and negatives.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Int8Array, RecordBatch, UInt32Array, new_null_array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::interleave::interleave;
use arrow_select::take::take;

use super::options::Sequences;
use super::roles::Roles;
use crate::Error;

/// The two arrays that an item's column is interleaved from.
const EVENTS: usize = 0;
const NEGATIVES: usize = 1;

/// The log's columns, then the histories, and then the label if there are negatives.
pub(super) fn schema(options: &Sequences, roles: &Roles, log: &Schema) -> SchemaRef {
    let mut fields = log.fields().to_vec();
    for name in &roles.carried[..roles.histories] {
        let kind = log.field_with_name(name).expect("it has been found").data_type();
        let list = DataType::new_list(kind.clone(), true);
        fields.push(Field::new(format!("hist_{name}"), list, true).into());
    }
    if options.negatives > 0 {
        fields.push(Field::new(&options.label, DataType::Int8, true).into());
    }
    Arc::new(Schema::new(fields))
}

/// Each row with its histories, and after it its negatives. `added` is what the buckets give `rows`.
pub(super) fn join(
    schema: &SchemaRef,
    roles: &Roles,
    rows: &RecordBatch,
    added: &RecordBatch,
) -> Result<RecordBatch, Error> {
    let (histories, drawn) = added.columns().split_at(roles.histories);
    let Some(first) = drawn.first() else {
        return Ok(RecordBatch::try_new(schema.clone(), [rows.columns(), histories].concat())?);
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
    let labels = items.iter().map(|&(array, _)| i8::from(array == EVENTS));
    columns.push(Arc::new(Int8Array::from_iter_values(labels)));
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
