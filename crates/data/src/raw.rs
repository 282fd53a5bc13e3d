//! A column's values in each of their meanings, for what looks at data before there is a model.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{LargeStringArray, RecordBatch};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;
use xdl_batch::id::Spelling;

use crate::cells::Cells;
use crate::values::{self, Meanings, State};
use crate::{ColumnType, Error};

pub struct RawColumn {
    /// `None` for the null type.
    pub kind: Option<ColumnType>,
    cells: Cells,
}

impl RawColumn {
    /// A column, or a struct's field as `a.b`.
    pub fn of(rows: &RecordBatch, name: &str) -> Result<RawColumn, Error> {
        let cells = Cells::of(rows, name).map_err(|fault| {
            Error::new(format!("column \"{name}\" {}", fault.message), fault.help)
        })?;
        Ok(RawColumn { kind: ColumnType::of(&cells), cells })
    }

    /// The places of a row's values.
    pub fn span(&self, row: usize) -> Range<usize> {
        self.cells.span(row)
    }

    /// `None` unless every value is an id or absent.
    pub fn ids(&self) -> Option<Vec<Option<u64>>> {
        all(values::ids(&self.cells.spelt(Spelling::Plain).ok()?).ok()?)
    }

    /// `None` unless every value is a number or absent.
    pub fn numbers(&self) -> Option<Vec<Option<f64>>> {
        all(values::numbers(&self.cells.values).ok()?)
    }

    pub fn texts(&self) -> Option<LargeStringArray> {
        let mut values = self.cells.spelt(Spelling::Plain).ok()?;
        // Showing a time in a named zone takes a database of zones. The instant is the same in UTC.
        if let DataType::Timestamp(unit, Some(_)) = values.data_type() {
            let in_utc = DataType::Timestamp(*unit, Some("+00:00".into()));
            values = values::cast(&values, &in_utc).ok()?;
        }
        Some(values::cast(&values, &DataType::LargeUtf8).ok()?.as_string().clone())
    }
}

fn all<T: ArrowNativeType>(meanings: Meanings<T>) -> Option<Vec<Option<T>>> {
    let value = |(at, &value)| match meanings.state(at) {
        State::Present => Some(Some(value)),
        State::Absent => Some(None),
        State::Invalid => None,
    };
    meanings.values.iter().enumerate().map(value).collect()
}
