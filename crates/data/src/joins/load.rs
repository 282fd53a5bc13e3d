//! Reads a side table into memory, a block at a time, and checks every value on the way.

use arrow_array::RecordBatch;
use arrow_select::concat::concat;
use xdl_batch::id::Spelling;
use xdl_spec::{Lookup, TimeScale, limits};
use xdl_storage::{MemoryUsage, memory_usage};

use super::as_of::AsOf;
use super::index::{Duplicate, IndexBuilder};
use super::keys::{Keys, plain_key};
use super::shape::TableShape;
use super::source::{BLOCK_ROWS, TableSource};
use super::table::{SideTable, TableColumn, arrow_fault};
use crate::error::{Error, Fault};
use crate::reading::Columns;
use crate::values::{Budget, Cells, StateMark, Time, TimeSpan, value_text};

/// A table of up to this size is kept in one block, which is quicker to gather from.
const ONE_BLOCK_BYTES: usize = 16 << 20;
/// The memory is looked at again each time a table has grown by this much.
const LOOK_BYTES: u64 = 64 << 20;
/// The rows by which a table is judged before its first block is read.
const FIRST_ROWS: usize = 256;
/// A block is held about this many more times while it is decoded and converted.
const BLOCK_COPIES: usize = 3;
/// A table may take this many tenths of the memory that is free.
const FREE_TENTHS: u64 = 9;

pub(super) struct TableLoader<'a> {
    pub lookup: &'a Lookup,
    pub shape: &'a TableShape,
    pub source: &'a TableSource,
    /// The model file's limit on the process's memory, in bytes.
    pub memory_limit: Option<u64>,
}

/// A table as far as it has been read.
struct Loaded {
    rows: usize,
    index: IndexBuilder,
    key_spellings: Vec<Spelling>,
    /// That of `valid_from` or `as_of`.
    time_scale: TimeScale,
    /// That of `valid_to`.
    end_scale: TimeScale,
    valid_from: Vec<Time>,
    valid_to: Vec<Time>,
    as_of: Option<AsOf>,
    columns: Vec<TableColumn>,
    /// What the columns take.
    value_bytes: u64,
}

impl TableLoader<'_> {
    pub fn load(&self) -> Result<SideTable, Error> {
        let (mut reader, mut loaded) = self.open()?;
        let rows = reader.rows() as usize;
        self.check_first_rows(&mut reader, &loaded)?;
        let mut next_look = 0;
        while loaded.rows < rows {
            self.add_block(&mut loaded, &mut reader)?;
            if loaded.rows < rows && self.bytes(&loaded) >= next_look {
                self.check_memory(&loaded, rows)?;
                self.reserve(&mut loaded, rows);
                next_look = self.bytes(&loaded) + LOOK_BYTES;
            }
        }
        self.finish(loaded, &mut reader)
    }

    /// Fails where [`TableLoader::load`] would, and keeps no values. A key that occurs twice is found
    /// only if the keys fit in memory.
    pub fn check_values(&self) -> Result<(), Error> {
        let (mut reader, mut loaded) = self.open()?;
        let rows = reader.rows() as usize;
        let mut keys_fit = None;
        while loaded.rows < rows {
            self.add_block(&mut loaded, &mut reader)?;
            loaded.value_bytes = 0;
            for column in &mut loaded.columns {
                column.blocks.clear();
            }
            if *keys_fit.get_or_insert_with(|| self.check_memory(&loaded, rows).is_ok()) {
                self.reserve(&mut loaded, rows);
            } else {
                loaded.index = IndexBuilder::default();
                loaded.valid_from.clear();
                loaded.valid_to.clear();
                loaded.as_of = None;
            }
        }
        self.finish(loaded, &mut reader).map(drop)
    }

    fn open(&self) -> Result<(Columns, Loaded), Error> {
        let reader = self.source.open(&self.lookup.entry(), &self.lookup.table_columns())?;
        let rows = reader.rows();
        if rows > limits::LOOKUP_ROWS {
            let message = format!("has {rows} rows, and the limit is {}", limits::LOOKUP_ROWS);
            return Err(self.error(message, "join it to the data beforehand"));
        }
        if rows == 0 && !self.lookup.scoring_only {
            let message = format!("{} holds no rows", self.source.files()?[0].path.display());
            return Err(self.error(message, "check the job that wrote it"));
        }
        let start = self.shape.valid_from.as_ref().or(self.shape.as_of.as_ref());
        let scales = [
            self.time_scale(&reader, start)?,
            self.time_scale(&reader, self.shape.valid_to.as_ref())?,
        ];
        let no_rows = RecordBatch::new_empty(reader.schema.clone());
        let loaded = self.begin(&no_rows, scales).map_err(|fault| self.blame(fault, &reader, 0))?;
        Ok((reader, loaded))
    }

    /// The scale that all of a column of the table's own times shows. It must be the data's kind of clock.
    fn time_scale(&self, reader: &Columns, column: Option<&String>) -> Result<TimeScale, Error> {
        let Some(name) = column else {
            return Ok(TimeScale::Dates);
        };
        let mut times = reader.only(name);
        let mut span = TimeSpan::default();
        let mut first_row = 0;
        while let Some(block) = times.next(BLOCK_ROWS)? {
            let added = Cells::of(&block, name).and_then(|cells| span.add(&cells));
            added.map_err(|fault| self.blame(self.of(fault, name), reader, first_row))?;
            first_row += block.num_rows();
        }
        let time = self.lookup.time.as_deref().unwrap_or_default();
        let help = "write both as timestamps, or both as numbers of one kind";
        match (span.scale(), self.shape.time_scale) {
            (_, Some(data)) if data.is_count() && span.has_dates() => Err(self.error(
                format!("\"{name}\" holds dates, and the data's \"{time}\" only counts"),
                help,
            )),
            (_, Some(data)) if data.is_count() => Ok(TimeScale::Count),
            (Some(TimeScale::Count), Some(_)) => {
                let help = format!(
                    "{help}; if both only count, say so under `[times]` with `{time:?} = \"count\"`"
                );
                Err(self.error(
                    format!("\"{name}\" only counts, and the data's \"{time}\" holds dates"),
                    &help,
                ))
            }
            (own, data) => Ok(own.or(data).unwrap_or(TimeScale::Dates)),
        }
    }

    fn add_block(&self, loaded: &mut Loaded, reader: &mut Columns) -> Result<(), Error> {
        let block = reader.take(BLOCK_ROWS)?;
        let first_row = loaded.rows;
        self.add(loaded, &block).map_err(|fault| self.blame(fault, reader, first_row))
    }

    fn begin(&self, no_rows: &RecordBatch, scales: [TimeScale; 2]) -> Result<Loaded, Fault> {
        let [time_scale, end_scale] = scales;
        let mut key_spellings = Vec::new();
        for (name, &spelling) in self.shape.key.iter().zip(&self.shape.key_spellings) {
            let cells = Cells::of(no_rows, name).map_err(|fault| self.of(fault, name))?;
            if cells.is_list() {
                let help = "give the table one row for each key; the data may hold lists of keys";
                return Err(self.of(Fault::new("holds lists", help), name));
            }
            key_spellings.push(spelling.max(cells.spelling()));
        }
        let mut columns = Vec::new();
        for (name, usage) in &self.shape.columns {
            let field = no_rows.schema_ref().fields().find(name).expect("it has been read").1;
            let column =
                TableColumn::empty(field, usage, self.shape.zero_if_absent.contains(name), no_rows);
            columns.push(column.map_err(|fault| self.of(fault, name))?);
        }
        let as_of = self.shape.as_of.as_ref().map(|name| {
            let field = no_rows.schema_ref().fields().find(name).expect("it has been read").1;
            AsOf::new(StateMark::of(field).map(|mark| mark.version))
        });
        Ok(Loaded {
            rows: 0,
            index: IndexBuilder::default(),
            key_spellings,
            time_scale,
            end_scale,
            valid_from: Vec::new(),
            valid_to: Vec::new(),
            as_of,
            columns,
            value_bytes: 0,
        })
    }

    fn add(&self, loaded: &mut Loaded, block: &RecordBatch) -> Result<(), Fault> {
        self.add_keys(loaded, block)?;
        if let Some(name) = &self.shape.as_of {
            let times = self.times(block, name, loaded.time_scale)?;
            if let Some(as_of) = &mut loaded.as_of {
                as_of.extend(&times);
            }
        }
        for column in &mut loaded.columns {
            let bytes = column.push(block).map_err(|fault| self.of(fault, column.field.name()))?;
            loaded.value_bytes += bytes as u64;
        }
        loaded.rows += block.num_rows();
        Ok(())
    }

    /// A row with no key is never found. One with no time has always held.
    fn add_keys(&self, loaded: &mut Loaded, block: &RecordBatch) -> Result<(), Fault> {
        let spelt = self.shape.key.iter().zip(&loaded.key_spellings);
        let columns: Vec<_> = spelt.map(|(name, &spelling)| plain_key(name, spelling)).collect();
        let keys = Keys::of(block, &self.lookup.entry(), &columns, &Budget::new(usize::MAX))?;
        let mut nulls = keys.nulls.iter().peekable();
        for (row, &key) in keys.ids.iter().enumerate() {
            if nulls.next_if_eq(&&row).is_none() {
                loaded.index.push(key, (loaded.rows + row) as u32);
            }
        }
        if let Some(name) = &self.shape.valid_from {
            let times = self.times(block, name, loaded.time_scale)?.into_iter();
            loaded.valid_from.extend(times.map(|time| time.unwrap_or(Time::MIN)));
        }
        if let Some(name) = &self.shape.valid_to {
            let times = self.times(block, name, loaded.end_scale)?.into_iter();
            loaded.valid_to.extend(times.map(|time| time.unwrap_or(Time::MAX)));
        }
        Ok(())
    }

    fn times(
        &self,
        block: &RecordBatch,
        name: &str,
        scale: TimeScale,
    ) -> Result<Vec<Option<Time>>, Fault> {
        Cells::of(block, name)
            .and_then(|cells| cells.times(scale))
            .map_err(|fault| self.of(fault, name))
    }

    fn bytes(&self, loaded: &Loaded) -> u64 {
        let of_keys = loaded.rows * loaded.index.row_bytes()
            + (loaded.valid_from.len() + loaded.valid_to.len()) * size_of::<Time>()
            + loaded.as_of.as_ref().map_or(0, AsOf::bytes);
        loaded.value_bytes + of_keys as u64
    }

    /// Judges a table by a few rows, since a whole block of a wide one may be too much already.
    fn check_first_rows(&self, reader: &mut Columns, empty: &Loaded) -> Result<(), Error> {
        let rows = reader.rows() as usize;
        if rows <= FIRST_ROWS {
            return Ok(());
        }
        let block = reader.take(FIRST_ROWS)?;
        reader.seek(0);
        let blame = |fault| self.blame(fault, reader, 0);
        let mut first =
            self.begin(&block.slice(0, 0), [empty.time_scale, empty.end_scale]).map_err(blame)?;
        self.add(&mut first, &block).map_err(blame)?;
        let row_bytes = self.bytes(&first) / FIRST_ROWS as u64;
        let held_rows = rows + BLOCK_COPIES * rows.min(BLOCK_ROWS);
        self.check_room(rows, row_bytes * held_rows as u64, 0)
    }

    /// Refuses a table whose remaining rows, at the size of those so far, do not fit.
    fn check_memory(&self, loaded: &Loaded, rows: usize) -> Result<(), Error> {
        let so_far = self.bytes(loaded);
        self.check_room(rows, (so_far as f64 / loaded.rows as f64 * rows as f64) as u64, so_far)
    }

    /// The table's `rows` need `whole` bytes, of which it holds some `so_far`.
    fn check_room(&self, rows: usize, whole: u64, so_far: u64) -> Result<(), Error> {
        let Some(MemoryUsage { used, limit }) = memory_usage(self.memory_limit) else {
            return Ok(());
        };
        let free = limit.saturating_sub(used) + so_far;
        if whole <= free / 10 * FREE_TENTHS {
            return Ok(());
        }
        let message = format!(
            "its {rows} rows need about {} MiB of memory, and {} of {} MiB are free",
            whole >> 20,
            free >> 20,
            limit >> 20
        );
        Err(self
            .error(message, "give the process more memory, or read fewer of the table's columns"))
    }

    /// Makes room for all rows at once, so that growing never doubles the memory.
    fn reserve(&self, loaded: &mut Loaded, rows: usize) {
        loaded.index.reserve(rows - loaded.rows);
        if self.shape.valid_from.is_some() {
            loaded.valid_from.reserve_exact(rows - loaded.rows);
        }
        if self.shape.valid_to.is_some() {
            loaded.valid_to.reserve_exact(rows - loaded.rows);
        }
        if let Some(as_of) = &mut loaded.as_of {
            as_of.reserve(rows - loaded.rows);
        }
    }

    fn finish(&self, loaded: Loaded, reader: &mut Columns) -> Result<SideTable, Error> {
        let Loaded {
            rows,
            index,
            key_spellings,
            valid_from,
            valid_to,
            as_of,
            mut columns,
            value_bytes,
            ..
        } = loaded;
        let valid_from = self.shape.valid_from.is_some().then_some(valid_from);
        let index = match &valid_from {
            Some(times) => index.ordered_by(|row| times[row as usize]),
            None => index.of_unique_keys(),
        };
        let index = match index {
            Ok(index) => index,
            Err(duplicate) => return Err(self.duplicate(duplicate, reader)?),
        };
        if value_bytes as usize <= ONE_BLOCK_BYTES {
            for column in columns.iter_mut().filter(|column| column.blocks.len() > 1) {
                let blocks: Vec<_> = column.blocks.iter().map(AsRef::as_ref).collect();
                let joined =
                    concat(&blocks).map_err(|error| self.blame(arrow_fault(error), reader, 0))?;
                column.blocks = vec![joined];
            }
        }
        Ok(SideTable { rows, index, key_spellings, valid_from, valid_to, as_of, columns })
    }

    fn duplicate(
        &self,
        Duplicate { rows }: Duplicate,
        reader: &mut Columns,
    ) -> Result<Error, Error> {
        reader.seek(rows[1].into());
        let row = reader.take(1)?;
        let shown = |name: &String| format!("{name} = {}", value_text(&row[name], 0));
        let key: Vec<_> = self.shape.key.iter().chain(&self.shape.valid_from).map(shown).collect();
        let [first, second] = rows.map(|row| {
            let (path, row) = reader.place_of(row.into());
            format!("row {row} of {}", path.display())
        });
        let message =
            format!("{} occurs twice: in {first} and {second} (counting from 0)", key.join(", "));
        let help = match self.shape.valid_from {
            Some(_) => "keep one row for each key and time",
            None => {
                "keep one row for each key, or add columns to `key`; if each row holds from some time on, name that column as `valid_from`, and the data's as `time`"
            }
        };
        Ok(self.error(message, help))
    }

    fn of(&self, fault: Fault, column: &str) -> Fault {
        fault.of(&self.lookup.entry(), column)
    }

    fn blame(&self, fault: Fault, reader: &Columns, first_row: usize) -> Error {
        let (path, row) = reader.place_of((first_row + fault.row.unwrap_or(0)) as u64);
        let row = fault.row.map(|_| format!(", row {row} (counting from 0)")).unwrap_or_default();
        let message =
            format!("column \"{}\" of {}{row}: {}", fault.column, path.display(), fault.message);
        self.error(message, &fault.help)
    }

    fn error(&self, message: String, help: &str) -> Error {
        Error::new(format!("{}: {message}", self.lookup.entry()), help)
    }
}
