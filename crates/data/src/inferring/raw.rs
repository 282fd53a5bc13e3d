//! A column's values as ids and as numbers, for what looks at data before there is a model.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{LargeStringArray, RecordBatch};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;
use xdl_batch::id::Spelling;
use xdl_spec::Classes;

use crate::encoding::{Labels, Seen, Weights};
use crate::error::{Error, Fault};
use crate::values::{self, Amount, Budget, Cells, ColumnType, Converted, State};

/// Why training could not read a column so.
pub struct BadValue {
    pub row: Option<usize>,
    pub message: String,
}

impl From<Fault> for BadValue {
    fn from(Fault { row, message, .. }: Fault) -> BadValue {
        BadValue { row, message }
    }
}

pub struct RawColumn {
    /// `None` for the null type.
    pub kind: Option<ColumnType>,
    cells: Cells,
}

impl RawColumn {
    /// From here on, weights could overflow in a sum of their squares.
    pub const TOO_HEAVY: f64 = 1e15;

    /// A column, or a struct's field as `a.b`.
    pub fn of(rows: &RecordBatch, name: &str) -> Result<RawColumn, Error> {
        let cells = Cells::of(rows, name).map_err(|fault| {
            Error::new(format!("column \"{name}\" {}", fault.message), fault.help)
        })?;
        Ok(RawColumn::new(cells))
    }

    pub(crate) fn new(cells: Cells) -> RawColumn {
        RawColumn { kind: ColumnType::of(&cells), cells }
    }

    /// Whether nearly all of its strings are such as "[1, 2]".
    pub fn looks_like_text_lists(&self) -> bool {
        self.cells.look_like_text_lists()
    }

    /// As `text_lists` and `separator` make it.
    pub fn cut(&self, are_text: bool, separator: Option<&str>) -> Result<RawColumn, BadValue> {
        let cells = self.cells.clone().cut(are_text, separator, &Budget::new(usize::MAX))?;
        Ok(RawColumn::new(cells))
    }

    /// The largest of a map's values, or 0 for any other column. It fails if they cannot be weights.
    pub fn largest_weight(&self) -> Result<f64, BadValue> {
        let Some(array) = &self.cells.weights else { return Ok(0.0) };
        let weights = Weights::of(array)?;
        let mut largest = 0.0f64;
        for row in 0..self.cells.rows {
            for at in self.span(row) {
                let weight = f64::from(weights.get(at).map_err(|fault| fault.at(row))?);
                if weight.abs() >= RawColumn::TOO_HEAVY {
                    return Err(BadValue {
                        row: Some(row),
                        message: format!("{weight:.1e} is too large"),
                    });
                }
                largest = largest.max(weight.abs());
            }
        }
        Ok(largest)
    }

    /// The first row with a value that is no id.
    pub fn first_without_id(&self) -> Option<usize> {
        let ids = values::ids(&self.cells.values).ok().filter(|ids| !ids.all_present())?;
        let is_invalid = |at: usize| ids.state(at) == State::Invalid;
        (0..self.cells.rows).find(|&row| self.span(row).any(is_invalid))
    }

    /// Each value as a number, or `None` if its type has no such meaning.
    pub fn amounts(&self) -> Option<Vec<Amount>> {
        let numbers = values::numbers(&self.cells.values).ok()?;
        let amount = |(at, &number)| match numbers.state(at) {
            State::Present => Amount::Number(number),
            State::Absent => Amount::Absent,
            State::Invalid => Amount::Invalid,
        };
        Some(numbers.values.iter().enumerate().map(amount).collect())
    }

    /// Each row's label for a logistic task, in a column that holds no lists.
    pub fn labels(&self, classes: &Classes) -> Result<Vec<Option<f64>>, BadValue> {
        let labels = Labels::of(&self.cells)?;
        let label = |row: usize| {
            let class = labels.class(row, classes).map_err(|fault| fault.at(row))?;
            Ok((!class.is_nan()).then_some(f64::from(class)))
        };
        (0..self.cells.rows).map(label).collect()
    }

    /// The first few different labels, for a message.
    pub fn labels_seen(&self) -> String {
        let mut seen = Seen::default();
        if let Ok(labels) = Labels::of(&self.cells) {
            for row in 0..self.cells.rows {
                seen.add(labels.get(row));
            }
        }
        seen.shown()
    }

    /// The ids, with a stand-in for each value that is none, such as 0.5 in a list of prices.
    pub(crate) fn ids_or_others(&self) -> Option<Vec<Option<u64>>> {
        let ids = values::ids(&self.cells.spelt(Spelling::Plain).ok()?).ok()?;
        let id = |(at, &id)| match ids.state(at) {
            State::Present => Some(id),
            State::Absent => None,
            State::Invalid => Some(xdl_batch::id::hash(at as u64)),
        };
        Some(ids.values.iter().enumerate().map(id).collect())
    }

    /// The first string that has this id.
    pub fn text_of(&self, id: u64) -> Option<String> {
        let strings = self.cells.strings()?;
        let mut texts = strings.iter().flatten();
        texts.find(|text| xdl_batch::id::of_bytes(text.as_bytes()) == id).map(str::to_owned)
    }

    /// Also where the lists hold nothing, and so have no `kind`.
    pub fn is_list(&self) -> bool {
        self.cells.is_list()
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

fn all<T: ArrowNativeType>(converted: Converted<T>) -> Option<Vec<Option<T>>> {
    let value = |(at, &value)| match converted.state(at) {
        State::Present => Some(Some(value)),
        State::Absent => Some(None),
        State::Invalid => None,
    };
    converted.values.iter().enumerate().map(value).collect()
}
