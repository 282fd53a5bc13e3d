//! Arrow rows, by the names that a model gives their columns. `a.b` may be a field of the struct `a`.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Field;

use crate::joins::with_columns;
use crate::values::{Cells, top_column};

pub fn has_column(rows: &RecordBatch, name: &str) -> bool {
    Cells::has(rows, name)
}

/// Those of the named columns that `rows` has.
pub fn only_columns<'a>(rows: &RecordBatch, names: impl Iterator<Item = &'a str>) -> RecordBatch {
    let mut kept: Vec<usize> = names.filter_map(|name| top_column(rows, name)).collect();
    kept.sort_unstable();
    kept.dedup();
    rows.project(&kept).expect("its own columns")
}

/// `rows` with one more column, which has a value for each.
pub fn with_column(rows: &RecordBatch, name: &str, values: ArrayRef) -> RecordBatch {
    let field = Field::new(name, values.data_type().clone(), true);
    with_columns(rows, vec![(Arc::new(field), values)])
}
