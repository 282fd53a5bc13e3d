//! The types that a frame's columns are read in.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field, FieldRef};

/// A block's whole dictionary is converted with it, so a larger one costs more than it saves.
const MOST_DICTIONARY_VALUES: usize = 4096;

/// The same values with no dictionary, run or list view at any depth.
pub(super) fn plain_type(kind: &DataType) -> DataType {
    let plain = |field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(plain_type(field.data_type())))
    };
    match kind {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        DataType::List(item) => DataType::List(plain(item)),
        DataType::LargeList(item) | DataType::ListView(item) | DataType::LargeListView(item) => {
            DataType::LargeList(plain(item))
        }
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(plain(item), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(plain(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        other => other.clone(),
    }
}

/// A small dictionary stays one, with keys that the values of several chunks cannot overflow.
pub(super) fn read_type<'a>(
    kind: &DataType,
    mut chunks: impl Iterator<Item = &'a ArrayRef>,
) -> DataType {
    let is_small =
        |chunk: &ArrayRef| chunk.as_any_dictionary().values().len() <= MOST_DICTIONARY_VALUES;
    match kind {
        DataType::Dictionary(_, values) if !values.is_nested() && chunks.all(is_small) => {
            DataType::Dictionary(Box::new(DataType::Int32), values.clone())
        }
        other => plain_type(other),
    }
}
