//! The items that have each value of one of the catalogue's columns.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType};
use xdl_batch::id;
use xdl_data::without_named_zone;

/// How a value's text is compared.
#[derive(Clone, Copy)]
enum Comparison {
    Text,
    /// 7, 7.0 and 7.00 are one value.
    Number,
    Flag,
}

impl Comparison {
    fn of(kind: &DataType) -> Comparison {
        match kind {
            DataType::Dictionary(_, values) => Comparison::of(values),
            DataType::Boolean => Comparison::Flag,
            _ if kind.is_numeric() => Comparison::Number,
            _ => Comparison::Text,
        }
    }

    fn key(self, text: &str) -> u64 {
        let plain = match self {
            Comparison::Text => return id::of_bytes(text.as_bytes()),
            Comparison::Number if let Ok(whole) = text.trim().parse::<i128>() => whole.to_string(),
            Comparison::Number if let Ok(number) = text.trim().parse::<f64>() => number.to_string(),
            Comparison::Flag if text.eq_ignore_ascii_case("true") => "1".to_owned(),
            Comparison::Flag if text.eq_ignore_ascii_case("false") => "0".to_owned(),
            _ => text.to_owned(),
        };
        id::of_bytes(plain.as_bytes())
    }
}

pub(super) struct ValueIndex {
    comparison: Comparison,
    /// A value's key and an item's place, in rising order.
    entries: Vec<(u64, u32)>,
}

impl ValueIndex {
    /// An item has each value of its list, and each piece of its text between two `separator`s.
    pub fn new(column: &ArrayRef, separator: Option<&str>) -> Result<ValueIndex, ArrowError> {
        let element = match column.data_type() {
            DataType::List(field) | DataType::LargeList(field) => field.data_type(),
            DataType::FixedSizeList(field, _) => field.data_type(),
            single => single,
        };
        let lists = cast(column, &DataType::new_large_list(element.clone(), true))?;
        let lists = lists.as_list::<i64>();
        let values = without_named_zone(lists.values()).unwrap_or_else(|| lists.values().clone());
        let texts = cast(&values, &DataType::LargeUtf8)?;
        let texts = texts.as_string::<i64>();

        let comparison = Comparison::of(element);
        let mut entries = Vec::new();
        for (place, ends) in lists.offsets().windows(2).enumerate() {
            let span = ends[0] as usize..ends[1] as usize;
            for at in span.filter(|&at| lists.is_valid(place) && texts.is_valid(at)) {
                let whole = texts.value(at);
                entries.push((comparison.key(whole), place as u32));
                if let Some(separator) = separator.filter(|separator| whole.contains(separator)) {
                    let pieces = whole.split(separator).map(|piece| comparison.key(piece.trim()));
                    entries.extend(pieces.map(|key| (key, place as u32)));
                }
            }
        }
        entries.sort_unstable();
        Ok(ValueIndex { comparison, entries })
    }

    /// For each of the `items`, whether it has any of the values.
    pub fn matches(&self, values: &[String], items: usize) -> Vec<bool> {
        let mut keys: Vec<u64> = values.iter().map(|value| self.comparison.key(value)).collect();
        keys.sort_unstable();
        keys.dedup();
        let mut matches = vec![false; items];
        for key in keys {
            let first = self.entries.partition_point(|entry| entry.0 < key);
            for &(_, place) in self.entries[first..].iter().take_while(|entry| entry.0 == key) {
                matches[place as usize] = true;
            }
        }
        matches
    }
}
