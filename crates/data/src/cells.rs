//! A column of any nesting, as flat values and each row's share of them.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::LargeStringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, NullArray, RecordBatch};
use arrow_schema::{DataType, Field, Fields};

use crate::error::Fault;
use crate::sparse::Budget;
use crate::values::cast;

pub(crate) struct Cells {
    pub rows: usize,
    /// Each row's values, for a list. Otherwise row `r` has value `r`.
    spans: Option<Vec<Range<usize>>>,
    pub values: ArrayRef,
    /// A map's values; its keys are in `values`.
    pub weights: Option<ArrayRef>,
}

impl Cells {
    fn null(rows: usize) -> Cells {
        Cells { rows, spans: None, values: Arc::new(NullArray::new(rows)), weights: None }
    }

    /// A column, or a struct's field as `a.b`. One that is not there is all null.
    pub fn of(batch: &RecordBatch, name: &str) -> Result<Cells, Fault> {
        Ok(Cells::find(batch, name)?.unwrap_or_else(|| Cells::null(batch.num_rows())))
    }

    pub fn has(batch: &RecordBatch, name: &str) -> bool {
        !matches!(Cells::find(batch, name), Ok(None))
    }

    fn find(batch: &RecordBatch, name: &str) -> Result<Option<Cells>, Fault> {
        let Some((index, mut rest)) = field(batch.schema_ref().fields(), name) else {
            return Ok(None);
        };
        let values = batch.column(index).clone();
        let mut cells = Cells { rows: batch.num_rows(), spans: None, values, weights: None };

        loop {
            let values = cells.values.clone();
            match values.data_type() {
                DataType::Struct(fields) => {
                    let Some((index, inner)) = rest.and_then(|rest| field(fields, rest)) else {
                        if rest.is_some() {
                            return Ok(None);
                        }
                        let first = fields.first().map_or("field", |field| field.name());
                        return Err(Fault::new(
                            "holds structs",
                            format!("name one field, such as \"{name}.{first}\""),
                        ));
                    };
                    cells.values = with_nulls_of(&values, values.as_struct().column(index))?;
                    rest = inner;
                }
                DataType::Dictionary(_, kind) if kind.is_nested() => {
                    cells.values = cast(&values, kind)?
                }
                DataType::RunEndEncoded(_, item) => cells.values = cast(&values, item.data_type())?,
                DataType::ListView(item) | DataType::LargeListView(item) => {
                    cells.values = cast(&values, &DataType::LargeList(item.clone()))?
                }
                DataType::List(_) => cells.unnest(values.as_list::<i32>().values(), |row| {
                    values.as_list::<i32>().value_offsets()[row] as usize
                })?,
                DataType::LargeList(_) => cells
                    .unnest(values.as_list::<i64>().values(), |row| {
                        values.as_list::<i64>().value_offsets()[row] as usize
                    })?,
                DataType::FixedSizeList(_, size) => cells
                    .unnest(values.as_fixed_size_list().values(), |row| row * *size as usize)?,
                DataType::Map(..) => {
                    let map = values.as_map();
                    cells.unnest(map.keys(), |row| map.value_offsets()[row] as usize)?;
                    cells.weights = Some(
                        map.values().slice(map.value_offsets()[0] as usize, cells.values.len()),
                    );
                }
                _ => return Ok(Some(cells)),
            }
        }
    }

    /// Makes the current values, which are lists, into spans of their `items`.
    fn unnest(&mut self, items: &ArrayRef, offset: impl Fn(usize) -> usize) -> Result<(), Fault> {
        if self.spans.is_some() {
            return Err(Fault::new(
                "holds lists within lists, which have no meaning here",
                "flatten them into one list for each row",
            ));
        }
        let first = offset(0);
        let span = |row| {
            if self.values.is_null(row) {
                0..0
            } else {
                offset(row) - first..offset(row + 1) - first
            }
        };
        self.spans = Some((0..self.rows).map(span).collect());
        self.values = items.slice(first, offset(self.rows) - first);
        Ok(())
    }

    pub fn is_list(&self) -> bool {
        self.spans.is_some()
    }

    #[inline]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.spans.as_ref().map_or(row..row + 1, |spans| spans[row].clone())
    }

    /// Whether the row is a null or an empty list.
    pub fn is_blank(&self, row: usize) -> bool {
        match &self.spans {
            Some(spans) => spans[row].is_empty(),
            None => self.values.data_type().is_null() || self.values.is_null(row),
        }
    }

    /// Cuts strings at `separator`, and trims the spaces around the pieces. Other types stay whole.
    pub fn split(self, separator: Option<&str>, budget: &Budget) -> Result<Cells, Fault> {
        let is_text = |kind: &DataType| {
            kind.is_string()
                || matches!(kind, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
        };
        let kind = match self.values.data_type() {
            DataType::Dictionary(_, kind) => kind,
            kind => kind,
        };
        let Some(separator) = separator.filter(|_| is_text(kind) && self.weights.is_none()) else {
            return Ok(self);
        };
        let strings = cast(&self.values, &DataType::LargeUtf8)?;
        let strings = strings.as_string::<i64>();
        let (mut pieces, mut count) = (LargeStringBuilder::new(), 0);
        let mut spans = Vec::with_capacity(self.rows);
        for row in 0..self.rows {
            let first = count;
            for at in self.span(row) {
                let text =
                    if strings.is_null(at) { "" } else { strings.value(at).trim_matches(' ') };
                if !text.is_empty() || self.is_list() {
                    for piece in text.split(separator) {
                        budget.spend(1)?;
                        pieces.append_value(piece.trim_matches(' '));
                        count += 1;
                    }
                }
            }
            spans.push(first..count);
        }
        Ok(Cells { spans: Some(spans), values: Arc::new(pieces.finish()), ..self })
    }
}

/// The column that is `name`, or that it lies within.
pub(crate) fn top_column(batch: &RecordBatch, name: &str) -> Option<usize> {
    field(batch.schema_ref().fields(), name).map(|(index, _)| index)
}

/// The field that `path` starts with, and the path within it.
fn field<'a>(fields: &Fields, path: &'a str) -> Option<(usize, Option<&'a str>)> {
    let inside = |(index, field): (usize, &Arc<Field>)| {
        let rest = path.strip_prefix(field.name().as_str())?.strip_prefix('.')?;
        field.data_type().is_nested().then_some((index, Some(rest)))
    };
    fields
        .find(path)
        .map(|(index, _)| (index, None))
        .or_else(|| fields.iter().enumerate().find_map(inside))
}

/// A field is null wherever its struct is.
pub(crate) fn with_nulls_of(parent: &ArrayRef, child: &ArrayRef) -> Result<ArrayRef, Fault> {
    match parent.nulls().filter(|_| !child.data_type().is_null()) {
        None => Ok(child.clone()),
        Some(nulls) => {
            arrow_select::nullif::nullif(child, &BooleanArray::new(!nulls.inner(), None)).map_err(
                |error| Fault::new(error.to_string(), "make the field a column of its own"),
            )
        }
    }
}
