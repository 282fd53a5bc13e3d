//! Rows in blocks, with some columns in the types that an update has settled on.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Fields};
use xdl_data::{Columns, ListedFile, RawColumn, plain_type, without_named_zone};

use crate::Error;
use crate::sample::sample;

pub(super) struct Log {
    pub columns: Columns,
    /// The columns that are read in another type than their own.
    types: Fields,
}

/// `None` unless each value is an id or absent.
pub(super) fn ids_of(values: &ArrayRef) -> Option<Vec<Option<u64>>> {
    let rows = RecordBatch::try_from_iter([("values", values.clone())]).ok()?;
    RawColumn::of(&rows, "values").ok()?.ids()
}

/// A cast under which ids stay the same ids.
fn convert(values: &ArrayRef, kind: &DataType) -> Result<ArrayRef, ArrowError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let own = plain_type(values.data_type());
    if own == kind {
        return cast_with_options(values, kind, &strict);
    }
    if let DataType::List(item) = kind
        && let Some(lists) = values.as_list_opt::<i32>()
    {
        let items = convert(lists.values(), item.data_type())?;
        let nulls = lists.nulls().cloned();
        return Ok(Arc::new(ListArray::try_new(
            item.clone(),
            lists.offsets().clone(),
            items,
            nulls,
        )?));
    }
    if let Some(in_utc) = without_named_zone(values) {
        return cast_with_options(&in_utc, kind, &strict);
    }
    let Some(ids) = ids_of(values) else { return cast_with_options(values, kind, &strict) };
    // As text, the float 7 would be "7.0", which is another id.
    let is_spelt_otherwise = own.is_floating() || own.is_decimal() || *own == DataType::Boolean;
    let converted = if is_spelt_otherwise && kind.is_string() {
        cast_with_options(&arrow_cast::cast(values, &DataType::Int64)?, kind, &strict)?
    } else {
        cast_with_options(values, kind, &strict)?
    };
    if ids_of(&converted) != Some(ids) {
        return Err(ArrowError::CastError(format!("{kind} cannot hold these values of {own}")));
    }
    Ok(converted)
}

impl Log {
    pub fn open(files: &[ListedFile], types: Fields) -> Result<Log, Error> {
        Ok(Log { columns: Columns::all(files)?, types })
    }

    pub fn rows(&self) -> u64 {
        self.columns.rows()
    }

    pub fn sample(&mut self) -> Result<RecordBatch, Error> {
        let rows = sample(&mut self.columns)?;
        self.converted(&rows)
    }

    /// The next `rows` rows, or as many as are left.
    pub fn take(&mut self, rows: usize) -> Result<RecordBatch, Error> {
        let rows = self.columns.take(rows)?;
        self.converted(&rows)
    }

    fn converted(&self, rows: &RecordBatch) -> Result<RecordBatch, Error> {
        let mut columns = Vec::new();
        for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            let name = field.name();
            let kind = match self.types.find(name) {
                Some((_, wanted)) => wanted.data_type(),
                // The dictionaries of two blocks may not fit into one.
                None => plain_type(field.data_type()),
            };
            let values = convert(values, kind).map_err(|error| {
                Error::input(
                    format!("column \"{name}\" has two types that do not go together: {error}"),
                    "write the new events in the types of the earlier ones",
                )
            })?;
            columns.push((name, values, true));
        }
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}
