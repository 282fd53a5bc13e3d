//! How a model reads a side table's column, and so the form in which the table keeps it.
//!
//! Strings that are only read as ids are cut and hashed once, as the table is loaded.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, DurationMicrosecondArray, ListArray, UInt64Array};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;
use xdl_batch::id::Spelling;
use xdl_spec::{Dense, IdColumn, Lists, Model, TimeScale};

use super::keys::{Keys, plain_key};
use super::steps::Step;
use crate::encoding::{Weights, dense_feature, encode_column};
use crate::error::Fault;
use crate::values::{Budget, Cells, Rows, in_microseconds, is_bytes};

/// Everything that reads one column of a table, under any of its names.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Usage {
    /// Each different way to make ids or buckets of it.
    ids: Vec<IdColumn>,
    dense: Vec<Dense>,
    /// Its scale, if it is read as a time.
    time: Option<TimeScale>,
    /// The separator of each feature that takes its weights from it.
    weights: Vec<Option<String>>,
    /// Something reads it that needs the values as they are.
    is_raw: bool,
}

/// What decides the ids of `read`'s values, for a column of this name.
fn id_reading(name: &str, read: &IdColumn) -> IdColumn {
    IdColumn {
        name: name.to_owned(),
        separator: read.separator.clone(),
        boundaries: read.boundaries.as_ref().map(|_| Vec::new()),
        // A list's length is no fault of the table's.
        max_length: Some(xdl_spec::limits::LIST_LENGTH),
        lists: Lists { are_text: Some(read.lists.are_text == Some(true)), ..Lists::default() },
        spelling: hashing_of(read.spelling),
        ..IdColumn::default()
    }
}

/// These two differ only in how they read a folder's name.
pub(super) fn hashing_of(spelling: Spelling) -> Spelling {
    if spelling == Spelling::Text { Spelling::Plain } else { spelling }
}

/// How the data's column `name` gives keys: as it gives ids to a feature, if it does.
pub(super) fn key_reading(model: &Model, name: &str) -> IdColumn {
    let mut columns = model.sparse.iter().flat_map(|feature| &feature.columns);
    match columns.find(|column| column.name == name && column.boundaries.is_none()) {
        Some(column) => column.clone(),
        None => plain_key(name, Spelling::Plain),
    }
}

impl Usage {
    /// Takes note of all in `model` that reads the table's `column` as the data's `name`.
    pub fn add(
        &mut self,
        model: &Model,
        steps: &[Step],
        column: &str,
        name: &str,
        is_history: bool,
    ) {
        for read in model.sparse.iter().flat_map(|feature| &feature.columns) {
            if read.name == name || read.lists.padding_column.as_deref() == Some(name) {
                self.add_ids(id_reading(column, read));
            }
            if read.weight_column.as_deref() == Some(name) {
                self.is_raw = true;
                self.weights.push(read.separator.clone());
            }
        }
        for dense in model.dense.iter().filter(|dense| dense.column == name) {
            self.is_raw = true;
            if !is_history {
                self.dense.push(Dense { column: column.to_owned(), ..dense.clone() });
            }
        }
        self.is_raw |= model.task_columns().any(|own| own == name);
        for step in steps {
            if step.key_inputs().iter().any(|own| own == name) {
                self.add_ids(id_reading(column, &key_reading(model, name)));
            }
            if step.time_inputs().iter().any(|own| own == name) {
                self.time = Some(model.times.get(name).copied().unwrap_or(TimeScale::Dates));
            }
        }
    }

    fn add_ids(&mut self, reading: IdColumn) {
        if !self.ids.contains(&reading) {
            self.ids.push(reading);
        }
    }

    /// The one way in which it gives ids, if nothing else reads it.
    fn only_ids(&self) -> Option<&IdColumn> {
        let [reading] = &self.ids[..] else { return None };
        (reading.boundaries.is_none() && !self.is_raw && self.time.is_none()).then_some(reading)
    }

    fn is_only_time(&self) -> bool {
        self.time.is_some() && self.ids.is_empty() && !self.is_raw
    }

    /// Whether a table keeps these values in another form than its files have.
    pub fn converts(&self, cells: &Cells) -> bool {
        let is_text = is_bytes(cells.plain_type()) && cells.weights.is_none();
        is_text && (self.only_ids().is_some() || self.is_only_time())
    }

    /// Whether values of any type have a form in common that loses nothing that is read.
    pub fn has_common_form(&self) -> bool {
        self.only_ids().is_some() || self.is_only_time()
    }

    /// The column `name` in that form: as ids, or as times that need no scale.
    pub fn common_form(
        &self,
        rows: &dyn Rows,
        name: &str,
        budget: &Budget,
    ) -> Result<ArrayRef, Fault> {
        let Some(reading) = self.only_ids() else {
            let scale = self.time.expect("it has a common form");
            let times = Cells::of(rows, name)?.times(scale)?.into_iter();
            let microseconds = times.map(|time| time.map(|time| in_microseconds(time) as i64));
            return Ok(Arc::new(DurationMicrosecondArray::from_iter(microseconds)));
        };
        let reading = IdColumn { name: name.to_owned(), ..reading.clone() };
        let Keys { ids, nulls, offsets } = Keys::of(rows, "", &[reading], budget)?;
        let ids = Arc::new(UInt64Array::new(ids.clone(), null_buffer(ids.len(), &nulls)));
        Ok(match offsets {
            Some(offsets) => list_of(offsets, ids),
            None => ids,
        })
    }

    /// Fails if a feature could not read the table's `column`, so that its values fail no request.
    /// Numbers in a history are left out, since their width depends on the request.
    pub fn check(&self, rows: &dyn Rows, column: &str) -> Result<(), Fault> {
        for reading in &self.ids {
            encode_column(rows, "", reading, false, &[], &Budget::new(usize::MAX))?;
        }
        for dense in &self.dense {
            if dense.transform == xdl_spec::Transform::Gaps {
                Cells::of(rows, column)?.each_time(self.time)?;
            } else {
                dense_feature(rows, dense)?;
            }
        }
        if let Some(scale) = self.time {
            Cells::of(rows, column)?.times(scale)?;
        }
        for separator in &self.weights {
            let cells = Cells::of(rows, column)?;
            let cells = cells.with_number_lists(separator.as_deref(), &Budget::new(usize::MAX))?;
            let weights = Weights::of(&cells.values)?;
            for row in 0..cells.rows {
                for at in cells.span(row) {
                    weights.get(at).map_err(|fault| fault.at(row))?;
                }
            }
        }
        Ok(())
    }
}

fn null_buffer(length: usize, nulls: &[usize]) -> Option<NullBuffer> {
    if nulls.is_empty() {
        return None;
    }
    let mut is_valid = vec![true; length];
    for &at in nulls {
        is_valid[at] = false;
    }
    Some(is_valid.into())
}

pub(super) fn list_of(offsets: OffsetBuffer<i32>, values: ArrayRef) -> ArrayRef {
    let item = Field::new_list_field(values.data_type().clone(), true);
    Arc::new(ListArray::new(item.into(), offsets, values, None))
}
