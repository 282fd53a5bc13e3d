//! Compares each row of an Arrow column with the row before it.
//!
//! Rows that are called equal encode alike. Equal rows may be called different, which costs only
//! time: floats are compared by their bits, dictionaries by their keys, and odd types not at all.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, ByteViewType};
use arrow_array::{Array, ArrayRef, GenericByteArray, GenericByteViewArray, RecordBatch};
use arrow_buffer::{ArrowNativeType, ScalarBuffer};
use arrow_schema::{DataType, Field, Schema};

use super::choice::{Variation, most_changes};
use crate::values::{Cells, Indexed, Rows, top_column};

/// Whether two equally long ranges of an array's values are equal.
type AreEqual<'a> = Box<dyn Fn(Range<usize>, Range<usize>) -> bool + 'a>;

fn one_by_one<'a>(is_equal: impl Fn(usize, usize) -> bool + 'a) -> AreEqual<'a> {
    Box::new(move |a, b| a.zip(b).all(|(a, b)| is_equal(a, b)))
}

fn words_of<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn words<'a, T: ArrowNativeType>(array: &dyn Array) -> AreEqual<'a> {
    let words = words_of::<T>(array);
    Box::new(
        move |a, b| {
            if a.len() == 1 { words[a.start] == words[b.start] } else { words[a] == words[b] }
        },
    )
}

fn strings<T: ByteArrayType>(array: &GenericByteArray<T>) -> AreEqual<'_> {
    let bytes = |at: usize| -> &[u8] { array.value(at).as_ref() };
    one_by_one(move |a, b| bytes(a) == bytes(b))
}

fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> AreEqual<'_> {
    let bytes = |at: usize| -> &[u8] { array.value(at).as_ref() };
    one_by_one(move |a, b| bytes(a) == bytes(b))
}

fn equality(array: &dyn Array) -> AreEqual<'_> {
    let are_equal = match array.data_type() {
        DataType::Null => return Box::new(|_, _| true),
        DataType::Dictionary(..) => return equality(array.as_any_dictionary().keys()),
        DataType::Boolean => {
            let flags = array.as_boolean();
            one_by_one(|a, b| flags.value(a) == flags.value(b))
        }
        DataType::FixedSizeBinary(_) => {
            let bytes = array.as_fixed_size_binary();
            one_by_one(|a, b| bytes.value(a) == bytes.value(b))
        }
        DataType::Utf8 => strings(array.as_string::<i32>()),
        DataType::LargeUtf8 => strings(array.as_string::<i64>()),
        DataType::Binary => strings(array.as_binary::<i32>()),
        DataType::LargeBinary => strings(array.as_binary::<i64>()),
        DataType::Utf8View => views(array.as_string_view()),
        DataType::BinaryView => views(array.as_binary_view()),
        DataType::Decimal128(..) => words::<i128>(array),
        DataType::Interval(_) => return Box::new(|_, _| false),
        kind => match kind.primitive_width() {
            Some(1) => words::<u8>(array),
            Some(2) => words::<u16>(array),
            Some(4) => words::<u32>(array),
            Some(8) => words::<u64>(array),
            _ => return Box::new(|_, _| false),
        },
    };
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return are_equal;
    };
    // What lies under a null is arbitrary.
    one_by_one(move |a, b| {
        nulls.is_null(a) == nulls.is_null(b) && (nulls.is_null(a) || are_equal(a..a + 1, b..b + 1))
    })
}

/// A dictionary of lists, as its different lists and each row's place among them. It is not spread
/// out into rows, since most of those have the key of the row before.
fn different_lists(rows: &Indexed, column: &str) -> Option<(RecordBatch, Vec<usize>)> {
    let at = top_column(rows, column)?;
    let dictionary = rows.batch().column(at).as_any_dictionary_opt()?;
    let lists: &ArrayRef = dictionary.values();
    if !lists.data_type().is_nested() || lists.is_empty() || dictionary.keys().null_count() > 0 {
        return None;
    }
    let name = rows.batch().schema_ref().field(at).name();
    let schema = Schema::new(vec![Field::new(name, lists.data_type().clone(), true)]);
    let lists = RecordBatch::try_new(schema.into(), vec![lists.clone()]).ok()?;
    Some((lists, dictionary.normalized_keys()))
}

/// `starts` has, for each row, whether it begins a request. `None` if the column does not read.
pub(super) fn column_variation(rows: &Indexed, column: &str, starts: &[bool]) -> Option<Variation> {
    if let Some((lists, keys)) = different_lists(rows, column) {
        return Some(variation(&Cells::of(&lists, column).ok()?, starts, |row| keys[row]));
    }
    let cells = Cells::of(rows, column).ok()?;
    let is_plain = !cells.is_list() && cells.values.null_count() == 0;
    if is_plain && cells.values.data_type().primitive_width() == Some(8) {
        let words = words_of::<u64>(&cells.values);
        return Some(Variation { ids: cells.rows, changes: changes_in_words(&words, starts) });
    }
    Some(variation(&cells, starts, |row| row))
}

/// The usual column of ids, without a call for each row.
fn changes_in_words(words: &[u64], starts: &[bool]) -> Vec<u32> {
    let mut changes = Vec::new();
    for (row, (pair, &starts)) in (1..).zip(words.windows(2).zip(&starts[1..])) {
        if (pair[0] != pair[1]) & !starts {
            changes.push(row);
            if changes.len() > most_changes(words.len()) {
                break;
            }
        }
    }
    changes
}

/// `place_of` gives a row's place among the cells.
fn variation(cells: &Cells, starts: &[bool], place_of: impl Fn(usize) -> usize) -> Variation {
    let values = equality(&cells.values);
    let weights = cells.weights.as_deref().map(equality);
    let mut variation = Variation::default();
    let most = most_changes(starts.len());
    let mut before = 0..0;
    for (row, &starts) in starts.iter().enumerate() {
        let own = cells.span(place_of(row));
        variation.ids += own.len();
        if !starts && own != before && variation.changes.len() <= most {
            let holds = |are_equal: &AreEqual| are_equal(before.clone(), own.clone());
            if own.len() != before.len() || !holds(&values) || !weights.iter().all(holds) {
                variation.changes.push(row as u32);
            }
        }
        before = own;
    }
    variation
}
