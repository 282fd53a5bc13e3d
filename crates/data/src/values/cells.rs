//! A column of any nesting, as flat values and each row's share of them.

use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use arrow_array::builder::LargeStringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, NullArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::budget::Budget;
use super::convert::{cast, may_be_text};
use super::marks::is_unknown;
use crate::error::Fault;

/// Rows whose columns are found by name.
pub(crate) trait Rows {
    fn batch(&self) -> &RecordBatch;

    /// The column that is `name` or that it lies within, and the path within that.
    fn locate<'a>(&self, name: &'a str) -> Option<(usize, Option<&'a str>)> {
        field(self.batch().schema_ref().fields(), name)
    }

    fn num_rows(&self) -> usize {
        self.batch().num_rows()
    }
}

impl Rows for RecordBatch {
    fn batch(&self) -> &RecordBatch {
        self
    }
}

/// For finding every column of a wide batch, each without a search through the others.
pub(crate) struct Indexed<'a> {
    batch: &'a RecordBatch,
    places: AHashMap<&'a str, usize>,
}

impl Indexed<'_> {
    pub fn new(batch: &RecordBatch) -> Indexed<'_> {
        // Of two columns with one name, the first counts.
        let fields = batch.schema_ref().fields().iter().enumerate().rev();
        Indexed { batch, places: fields.map(|(at, field)| (field.name().as_str(), at)).collect() }
    }
}

impl Rows for Indexed<'_> {
    fn batch(&self) -> &RecordBatch {
        self.batch
    }

    fn locate<'a>(&self, name: &'a str) -> Option<(usize, Option<&'a str>)> {
        if let Some(&at) = self.places.get(name) {
            return Some((at, None));
        }
        name.match_indices('.').find_map(|(dot, _)| {
            let at = *self.places.get(&name[..dot])?;
            self.batch.column(at).data_type().is_nested().then_some((at, Some(&name[dot + 1..])))
        })
    }
}

/// One column of some rows: its values in one flat array, and which of them each row has.
#[derive(Clone)]
pub(crate) struct Cells {
    pub rows: usize,
    /// Each row's values, for a list. Otherwise row `r` has value `r`.
    spans: Option<Vec<Range<usize>>>,
    pub values: ArrayRef,
    /// The Arrow field of the values, which may say more than their type does.
    pub field: Option<FieldRef>,
    /// A map's values; its keys are in `values`.
    pub weights: Option<ArrayRef>,
}

impl Cells {
    fn null(rows: usize) -> Cells {
        let values = Arc::new(NullArray::new(rows));
        Cells { rows, spans: None, values, field: None, weights: None }
    }

    /// A column, or a struct's field as `a.b`. One that is not there is all null.
    pub fn of(rows: &dyn Rows, name: &str) -> Result<Cells, Fault> {
        let cells = Cells::find(rows, name)?.unwrap_or_else(|| Cells::null(rows.num_rows()));
        if cells.field.as_deref().is_some_and(is_unknown) {
            let message = "holds 16 bytes of a type that Parquet does not have, such as Int128";
            return Err(Fault::new(message, "write it as 64-bit integers, or as text"));
        }
        Ok(cells)
    }

    pub fn has(rows: &dyn Rows, name: &str) -> bool {
        !matches!(Cells::find(rows, name), Ok(None))
    }

    fn find(rows: &dyn Rows, name: &str) -> Result<Option<Cells>, Fault> {
        let Some((index, mut rest)) = rows.locate(name) else { return Ok(None) };
        let mut cells = Cells {
            rows: rows.num_rows(),
            spans: None,
            values: rows.batch().column(index).clone(),
            field: Some(rows.batch().schema_ref().fields()[index].clone()),
            weights: None,
        };

        loop {
            let values = cells.values.clone();
            if let DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _) = values.data_type()
            {
                cells.field = Some(item.clone());
            }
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
                    cells.field = Some(fields[index].clone());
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
                DataType::Map(..) if rest.is_some() => return Ok(None),
                DataType::Map(..) => {
                    let map = values.as_map();
                    cells.field = map.entries().fields().first().cloned();
                    cells.unnest(map.keys(), |row| map.value_offsets()[row] as usize)?;
                    cells.weights = Some(
                        map.values().slice(map.value_offsets()[0] as usize, cells.values.len()),
                    );
                }
                _ => return Ok(rest.is_none().then_some(cells)),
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

    pub fn with_lists(self, spans: Vec<Range<usize>>, values: ArrayRef) -> Cells {
        Cells { spans: Some(spans), values, ..self }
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
        let Some(separator) = separator else { return Ok(self) };
        if !may_be_text(self.plain_type()) || self.weights.is_some() {
            return Ok(self);
        }
        let strings = cast(&self.values, &DataType::LargeUtf8)?;
        let strings = strings.as_string::<i64>();
        let mut pieces = LargeStringBuilder::new();
        let mut count = 0;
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
pub(crate) fn top_column(rows: &dyn Rows, name: &str) -> Option<usize> {
    rows.locate(name).map(|(index, _)| index)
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
    match parent.nulls() {
        Some(nulls) if !child.data_type().is_null() => {
            let is_null = BooleanArray::new(!nulls.inner(), None);
            arrow_select::nullif::nullif(child, &is_null).map_err(|error| {
                Fault::new(error.to_string(), "make the field a column of its own")
            })
        }
        _ => Ok(child.clone()),
    }
}
