//! Writes the files of a latest state. Beside the tables and `state.json` there are two for updates:
//!
//! | File | Holds |
//! |---|---|
//! | `newest.parquet` | the log's newest event, which has the columns' types even where a table has no rows |
//! | `recent.parquet` | the events in the last window of popularity, so that each can leave it in its turn |

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt64Type};
use arrow_array::{ArrayRef, BooleanArray, Decimal128Array, RecordBatch, UInt32Array, UInt64Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::take::take;
use xdl_data::{ParquetFile, StateVersion};
use xdl_storage::Folder;

use super::layout::{Layout, Table};
use super::moment::Moment;
use super::roles::Roles;
use crate::Error;
use crate::latest_state::{LatestState, STATE_FILE};

pub(super) const NEWEST_FILE: &str = "newest.parquet";
pub(super) const RECENT_FILE: &str = "recent.parquet";
/// The clock's scale, so that the column shows seconds, or the log's own numbers.
const TIME_TYPE: DataType = DataType::Decimal128(38, 9);
const RECENT_BLOCK_ROWS: usize = 8192;

/// A Parquet file while it is written. It has no name before it is finished.
pub(super) struct OutputFile {
    path: PathBuf,
    file: ParquetFile,
    schema: SchemaRef,
    pub rows: u64,
}

impl OutputFile {
    pub fn create(path: PathBuf, schema: SchemaRef) -> Result<OutputFile, Error> {
        let file = ParquetFile::create(&path, schema.clone())?;
        Ok(OutputFile { path, file, schema, rows: 0 })
    }

    pub fn write(&mut self, columns: Vec<ArrayRef>) -> Result<(), Error> {
        let rows = RecordBatch::try_new(self.schema.clone(), columns)?;
        self.rows += rows.num_rows() as u64;
        Ok(self.file.write(&rows)?)
    }

    /// Returns its path and its number of rows.
    pub fn finish(self) -> Result<(PathBuf, u64), Error> {
        self.file.finish()?;
        Ok((self.path, self.rows))
    }
}

#[derive(Clone, Copy)]
pub(super) struct RecentEvent {
    /// The hash of its id.
    pub item: u64,
    pub time: i128,
    pub is_selected: bool,
}

impl RecentEvent {
    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("item_hash", DataType::UInt64, false),
            Field::new("time", TIME_TYPE, false),
            Field::new("is_selected", DataType::Boolean, false),
        ]))
    }

    /// `rows` have its schema.
    pub fn all(rows: &RecordBatch) -> impl Iterator<Item = RecentEvent> {
        (0..rows.num_rows()).map(|row| RecentEvent {
            item: rows.column(0).as_primitive::<UInt64Type>().value(row),
            time: rows.column(1).as_primitive::<Decimal128Type>().value(row),
            is_selected: rows.column(2).as_boolean().value(row),
        })
    }
}

pub(super) struct ItemFiles {
    items: OutputFile,
    /// One value. A popularity depends on the log's newest time, whichever item that event had.
    as_of: ArrayRef,
    recent: OutputFile,
    waiting: Vec<RecentEvent>,
}

impl ItemFiles {
    /// `columns` are all but `as_of`.
    pub fn write_items(&mut self, mut columns: Vec<ArrayRef>) -> Result<(), Error> {
        columns.push(take(&self.as_of, &UInt32Array::from_value(0, columns[0].len()), None)?);
        self.items.write(columns)
    }

    pub fn keep(&mut self, event: RecentEvent) -> Result<(), Error> {
        self.waiting.push(event);
        if self.waiting.len() == RECENT_BLOCK_ROWS {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        let events = std::mem::take(&mut self.waiting);
        let times = Decimal128Array::from_iter_values(events.iter().map(|event| event.time));
        self.recent.write(vec![
            Arc::new(UInt64Array::from_iter_values(events.iter().map(|event| event.item))),
            Arc::new(times.with_data_type(TIME_TYPE)),
            Arc::new(BooleanArray::from_iter(events.iter().map(|event| Some(event.is_selected)))),
        ])
    }
}

pub(super) struct LatestFiles {
    pub users: OutputFile,
    pub counts: Vec<OutputFile>,
    pub items: Option<ItemFiles>,
    pub seen: Option<OutputFile>,
    newest: OutputFile,
}

impl LatestFiles {
    pub fn create(
        folder: &Folder,
        roles: &Roles,
        layout: &Layout,
        newest: &Moment,
        version: StateVersion,
    ) -> Result<LatestFiles, Error> {
        let create = |table: &Table| {
            OutputFile::create(folder.path(&table.file()), layout.file_schema(table, version))
        };
        let mut items = None;
        if let Some(table) = &layout.items {
            let recent = OutputFile::create(folder.path(RECENT_FILE), RecentEvent::schema())?;
            let as_of = newest.value(roles).clone();
            items = Some(ItemFiles { items: create(table)?, as_of, recent, waiting: Vec::new() });
        }

        let fields = newest.row.schema_ref().fields();
        let is_kept = |place: &usize| {
            let name = fields[*place].name();
            let has_history = roles.carried[..roles.histories].contains(name);
            has_history || *name == roles.by || *name == roles.clock.column
        };
        let row = newest.row.project(&Vec::from_iter((0..fields.len()).filter(is_kept)))?;
        let mut newest = OutputFile::create(folder.path(NEWEST_FILE), row.schema())?;
        newest.write(row.columns().to_vec())?;
        let counts = layout.counts.iter().map(create).collect::<Result<_, _>>()?;
        let seen = layout.seen.as_ref().map(create).transpose()?;
        Ok(LatestFiles { users: create(&layout.users)?, counts, items, seen, newest })
    }

    /// Returns the path of each table, with its number of rows.
    pub fn finish(self) -> Result<Vec<(PathBuf, u64)>, Error> {
        let mut written = vec![self.users.finish()?];
        for table in self.counts {
            written.push(table.finish()?);
        }
        if let Some(mut files) = self.items {
            files.flush()?;
            files.recent.finish()?;
            written.push(files.items.finish()?);
        }
        if let Some(table) = self.seen {
            written.push(table.finish()?);
        }
        self.newest.finish()?;
        Ok(written)
    }
}

/// It makes the files of `folder` a state, so it comes last.
pub(super) fn write_state(folder: &Folder, state: &LatestState) -> Result<(), Error> {
    let text = serde_json::to_string_pretty(state).expect("it holds plain values");
    Ok(folder.write(STATE_FILE, text + "\n")?)
}
