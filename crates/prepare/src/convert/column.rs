//! A column's type, and the value that a cell's text has in it.

use arrow_schema::{DataType, Field, TimeUnit};
use xdl_batch::id::padded_integer;

use super::amount::Amount;
use super::cell::Cell;
use super::number::integer;
use super::scalar::{boolean, quantity};
use crate::DateOrder;
use xdl_data::parse_moment;

const MICROSECONDS_A_DAY: i64 = 86_400_000_000;
/// From here on a float rounds neighbouring integers together.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    /// -1 and 1, as 0 and 1.
    Sign,
    Number,
    Date,
    Time,
    Text,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Column {
    pub kind: Kind,
    pub is_list: bool,
    /// Whether each cell is a whole list, as text.
    pub is_bracketed: bool,
    pub decimal_mark: char,
    pub date_order: DateOrder,
    /// Whether `--like` chose its type, and not its values.
    pub is_imposed: bool,
}

impl Column {
    pub fn of(kind: Kind) -> Column {
        Column {
            kind,
            is_list: false,
            is_bracketed: false,
            decimal_mark: '.',
            date_order: DateOrder::DayFirst,
            is_imposed: false,
        }
    }

    #[inline]
    pub fn integer(&self, cell: Cell, text: &str) -> Option<i64> {
        integer(text).or_else(|| self.integer_spelt_otherwise(cell, text))
    }

    /// `１２`, `1,200`, the folder `hour=07`, and under `--like` also `7.0` and `true`.
    #[cold]
    fn integer_spelt_otherwise(&self, cell: Cell, text: &str) -> Option<i64> {
        if let Cell::Folder(_) = cell {
            return padded_integer(text);
        }
        if let Some(value) = Amount::parse(text).and_then(|amount| amount.integer()) {
            return Some(value);
        }

        let is_whole = |value: &f64| value.fract() == 0.0 && value.abs() < EXACT_BELOW;
        let whole = self.number(cell, text).filter(is_whole).map(|value| value as i64);
        whole.or_else(|| boolean(text).map(i64::from))
    }

    #[inline]
    pub fn number(&self, cell: Cell, text: &str) -> Option<f64> {
        match cell {
            // A float would round the id.
            Cell::Plain(_) if text.len() > 15 && !text.contains(['.', 'e', 'E']) => None,
            Cell::Plain(_) | Cell::Sign(_) => text.parse().ok(),
            _ => quantity(text, self.decimal_mark),
        }
    }

    pub fn boolean(&self, text: &str) -> Option<bool> {
        match text {
            "0" | "0.0" => Some(false),
            "1" | "1.0" => Some(true),
            _ => boolean(text),
        }
    }

    pub fn day(&self, text: &str) -> Option<i64> {
        let microseconds = self.time(text)?;
        (microseconds % MICROSECONDS_A_DAY == 0).then_some(microseconds / MICROSECONDS_A_DAY)
    }

    pub fn time(&self, text: &str) -> Option<i64> {
        Some(parse_moment(text, self.date_order)?.microseconds)
    }

    pub fn item_type(&self) -> DataType {
        match self.kind {
            Kind::Null => DataType::Null,
            Kind::Boolean => DataType::Boolean,
            Kind::Integer | Kind::Sign => DataType::Int64,
            Kind::Number => DataType::Float64,
            Kind::Date => DataType::Date32,
            Kind::Time => DataType::Timestamp(TimeUnit::Microsecond, None),
            Kind::Text => DataType::Utf8,
        }
    }

    pub fn field(&self, name: &str) -> Field {
        let item = self.item_type();
        let data_type = if self.is_list { DataType::new_list(item, true) } else { item };
        Field::new(name, data_type, true)
    }
}
