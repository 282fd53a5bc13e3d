//! A request's rows: what they share, and where they give a value in place of a stored one.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use arrow_select::take::take;
use arrow_select::zip::zip;

use super::table::{TableColumn, arrow_fault};
use crate::error::Fault;
use crate::reading::common_type;
use crate::values::{self, Budget, Cells, cast, top_column};

/// A shared column is copied into each row where something also reads a column of the rows.
const MOST_COPIED_BYTES: usize = 64 << 20;

/// The columns that only some rows give, each with a flag for the rows that do.
pub type Gaps = Vec<(String, BooleanArray)>;

#[derive(Clone)]
pub struct RequestRows {
    pub rows: RecordBatch,
    /// One row, which holds for all of `rows`.
    pub shared: Option<RecordBatch>,
    pub gaps: Gaps,
}

impl RequestRows {
    /// Rows that share nothing, and each give every column.
    pub fn plain(rows: RecordBatch) -> RequestRows {
        RequestRows { rows, shared: None, gaps: Gaps::new() }
    }

    pub(crate) fn is_shared(&self, column: &str) -> bool {
        self.shared.as_ref().is_some_and(|shared| Cells::has(shared, column))
    }

    /// The rows that give a column, if only some do.
    pub(crate) fn rows_with(&self, column: &str) -> Option<&BooleanArray> {
        self.gaps.iter().find(|(name, _)| name == column).map(|(_, is_given)| is_given)
    }

    /// Whether some row gives `one` column and not the `other`.
    pub(crate) fn gives_without(&self, one: &str, other: &str) -> bool {
        if self.has(other) {
            return false;
        }
        let Some(with_one) = self.rows_with(one) else { return self.has(one) };
        let Some(with_other) = self.rows_with(other) else { return true };
        with_one.values().set_indices().any(|row| !with_other.value(row))
    }

    /// Whether every row gives the column.
    pub(crate) fn has(&self, column: &str) -> bool {
        self.is_shared(column)
            || (Cells::has(&self.rows, column) && self.rows_with(column).is_none())
    }
}

/// `rows` with more columns. One that has the name of an old one takes its place.
pub(crate) fn with_columns(rows: &RecordBatch, more: Vec<(FieldRef, ArrayRef)>) -> RecordBatch {
    let mut fields = rows.schema_ref().fields().to_vec();
    let mut columns = rows.columns().to_vec();
    for (field, values) in more {
        match rows.schema_ref().fields().find(field.name()) {
            Some((at, _)) => {
                fields[at] = field;
                columns[at] = values;
            }
            None => {
                fields.push(field);
                columns.push(values);
            }
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
        .expect("columns of one length")
}

/// `rows`, with those of the `wanted` columns that are in `shared` repeated for each.
pub(crate) fn with_copies<'a>(
    rows: &RecordBatch,
    shared: &RecordBatch,
    wanted: impl Iterator<Item = &'a String>,
) -> Result<RecordBatch, Fault> {
    let mut copied: Vec<usize> = wanted.filter_map(|column| top_column(shared, column)).collect();
    if copied.is_empty() {
        return Ok(rows.clone());
    }
    copied.sort_unstable();
    copied.dedup();
    let first = UInt32Array::from_value(0, rows.num_rows());
    let mut bytes = 0usize;
    let mut copies = Vec::new();
    for index in copied {
        let field = &shared.schema_ref().fields()[index];
        let column = shared.column(index);
        let failed = |why: String| Fault::new(why, "").of("shared", field.name());
        let row_bytes = match column.data_type().primitive_width() {
            Some(width) => width,
            None => {
                let once = take(column, &UInt32Array::from_value(0, 1), None);
                let once = once.and_then(|once| once.to_data().get_slice_memory_size());
                once.map_err(|why| failed(why.to_string()))?
            }
        };
        bytes = bytes.saturating_add(row_bytes.saturating_mul(first.len()));
        if bytes > MOST_COPIED_BYTES {
            let limit = MOST_COPIED_BYTES >> 20;
            return Err(failed(format!(
                "its copies for all rows pass the limit of {limit} MiB; send fewer rows"
            )));
        }
        let values = take(column, &first, None).map_err(|why| failed(why.to_string()))?;
        copies.push((Arc::new(Field::clone(field).with_nullable(true)), values));
    }
    Ok(with_columns(rows, copies))
}

/// The column `name` of `rows` where it `is_given`, and `made` elsewhere. `stored` is the table's
/// column that `made` is from, if it is from one.
pub(super) fn overridden(
    rows: &RecordBatch,
    name: &str,
    is_given: &BooleanArray,
    made: ArrayRef,
    stored: Option<&TableColumn>,
    budget: &Budget,
) -> Result<ArrayRef, Fault> {
    let mut both = [rows[name].clone(), made];
    let has_weights = matches!(both[1].data_type(), DataType::Map(..));
    if let Some(stored) = stored.filter(|stored| stored.usage.has_common_form() && !has_weights) {
        for values in &mut both {
            let alone =
                RecordBatch::try_from_iter([(name, values.clone())]).map_err(arrow_fault)?;
            *values = stored.usage.common_form(&alone, name, budget)?;
        }
    } else if matches!(both[1].data_type(), DataType::Timestamp(..)) {
        both[1] = in_seconds(&both[1])?;
    }
    let [given, made] = as_one_type(both)?;
    zip(is_given, &given, &made).map_err(arrow_fault)
}

/// A request gives a timestamp as seconds since 1970.
fn in_seconds(times: &ArrayRef) -> Result<ArrayRef, Fault> {
    let seconds = values::numbers(times)?.values;
    Ok(Arc::new(arrow_array::Float64Array::new(seconds, times.logical_nulls())))
}

fn as_one_type(mut both: [ArrayRef; 2]) -> Result<[ArrayRef; 2], Fault> {
    let is_list = |values: &ArrayRef| matches!(values.data_type(), DataType::List(_));
    if both.iter().any(is_list) {
        for values in both.iter_mut().filter(|values| !values.data_type().is_nested()) {
            *values = cast(values, &DataType::new_list(values.data_type().clone(), true))?;
        }
    }
    let [given, made] = &both;
    let kind = common_type(given.data_type(), made.data_type()).ok_or_else(|| {
        let message = "has another type than the stored values; give it in every row, or in none";
        Fault::new(message, "")
    })?;
    Ok([cast(given, &kind)?, cast(made, &kind)?])
}
