//! Fills one column of a side table, in the form that its usage allows.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, new_null_array};
use arrow_schema::{DataType, FieldRef};

use super::table::TableColumn;
use super::usage::Usage;
use crate::error::Fault;
use crate::values::{Budget, Cells, cast};

impl TableColumn {
    /// `no_rows` has the types of the table's files.
    pub fn empty(
        field: &FieldRef,
        usage: &Usage,
        is_zero_if_absent: bool,
        no_rows: &RecordBatch,
    ) -> Result<TableColumn, Fault> {
        let name = field.name();
        let is_converted = Cells::of(no_rows, name).is_ok_and(|cells| usage.converts(&cells));
        let kind = kept_form(no_rows, name, usage, is_converted)?.data_type().clone();
        let mut absent = new_null_array(&kind, 1);
        if is_zero_if_absent {
            absent = Arc::new(Int64Array::from(vec![0]));
            if !kind.is_null() {
                if is_converted || !(kind.is_numeric() || kind == DataType::Boolean) {
                    return Err(Fault::new(
                        "does not hold numbers",
                        "take it out of `zero_if_absent`",
                    ));
                }
                absent = cast(&absent, &kind)?;
            }
        }
        Ok(TableColumn {
            field: field.clone(),
            usage: usage.clone(),
            is_converted,
            blocks: Vec::new(),
            absent,
        })
    }

    /// Checks and keeps its values in the table's next `block`, and returns the bytes that they take.
    pub fn push(&mut self, block: &RecordBatch) -> Result<usize, Fault> {
        let name = self.field.name();
        if !self.is_converted {
            self.usage.check(block, name)?;
        }
        let mut values = kept_form(block, name, &self.usage, self.is_converted)?;
        if values.data_type() != self.absent.data_type() {
            values = cast(&values, self.absent.data_type())?;
        }
        values.shrink_to_fit();
        let bytes = values.get_buffer_memory_size();
        self.blocks.push(values);
        Ok(bytes)
    }
}

/// A dictionary is undone, since gathering would bring all of its values along each time.
fn kept_form(
    rows: &RecordBatch,
    name: &str,
    usage: &Usage,
    is_converted: bool,
) -> Result<ArrayRef, Fault> {
    if is_converted {
        return usage.common_form(rows, name, &Budget::new(usize::MAX));
    }
    match rows[name].data_type() {
        DataType::Dictionary(_, kind) => cast(&rows[name], kind),
        DataType::Utf8View => cast(&rows[name], &DataType::LargeUtf8),
        _ => Ok(rows[name].clone()),
    }
}
