//! One row's best items, and many rows' as Arrow lists.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, ListArray, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use arrow_select::take::take;

use crate::Error;

pub(super) const COLUMNS: [&str; 2] = ["items", "scores"];

pub struct Recommendation {
    /// In the catalogue, best first.
    pub places: Vec<u32>,
    pub scores: Vec<f32>,
    /// Whether nothing is known of the user, so that the items are from among the popular ones.
    pub is_cold: bool,
}

/// The [`COLUMNS`]. `items` has the value of each place.
pub(super) fn columns(items: &ArrayRef, rows: &[Recommendation]) -> Result<[ArrayRef; 2], Error> {
    let places = UInt32Array::from_iter_values(rows.iter().flat_map(|row| &row.places).copied());
    let scores = Float32Array::from_iter_values(rows.iter().flat_map(|row| &row.scores).copied());
    let items = take(items, &places, None).map_err(|error| {
        Error::Other(format!("cannot list the items: {error}\n  help: ask for fewer"))
    })?;
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.places.len()));
    let list = |values: ArrayRef| -> ArrayRef {
        let field = Field::new("element", values.data_type().clone(), true);
        Arc::new(ListArray::new(field.into(), offsets.clone(), values, None))
    };
    Ok([list(items), list(Arc::new(scores))])
}
