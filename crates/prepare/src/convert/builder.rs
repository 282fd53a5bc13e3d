//! The second pass: cells into Arrow blocks of their columns' types.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, ListArray, NullArray, RecordBatch};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{Field, SchemaRef};
use xdl_data::{ListTextError, parse_list_text};

use super::cell::{Cell, Shape, item_cell};
use super::column::{Column, Kind};
use super::fault::Fault;
use super::number::integer;
use super::scalar::{is_missing, is_null};
use super::sink::Sink;
use crate::Error;
use crate::error::shown;

const BLOCK_ROWS: usize = 8192;
const BLOCK_BYTES: usize = 8 << 20;

/// What a column cannot hold, as a message shows it.
#[derive(Debug)]
enum Misfit {
    Value(String),
    CutShort(String),
}

/// Only the builder that its kind needs is ever filled.
struct Builder {
    column: Column,
    integers: Int64Builder,
    numbers: Float64Builder,
    booleans: BooleanBuilder,
    texts: StringBuilder,
    values: usize,
    rows: usize,
    lengths: Vec<usize>,
    lists: NullBufferBuilder,
}

impl Builder {
    fn new(column: &Column) -> Builder {
        Builder {
            column: *column,
            integers: Int64Builder::with_capacity(0),
            numbers: Float64Builder::with_capacity(0),
            booleans: BooleanBuilder::with_capacity(0),
            texts: StringBuilder::with_capacity(0, 0),
            values: 0,
            rows: 0,
            lengths: Vec::new(),
            lists: NullBufferBuilder::new(0),
        }
    }

    /// Returns the bytes that it takes.
    #[inline]
    fn push(&mut self, cell: Cell) -> Result<usize, Misfit> {
        let column = &self.column;
        let text = match cell {
            Cell::Null | Cell::Quoted("") | Cell::Text("") | Cell::Folder("") => None,
            Cell::Loose(text) if is_null(text) => None,
            Cell::Loose(text) | Cell::Quoted(text)
                if column.kind != Kind::Text && is_missing(text) =>
            {
                None
            }
            Cell::Loose(text)
            | Cell::Quoted(text)
            | Cell::Plain(text)
            | Cell::Text(text)
            | Cell::Sign(text)
            | Cell::Folder(text) => Some(text),
        };
        fn read<T>(
            text: Option<&str>,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, Misfit> {
            text.map(|text| parse(text).ok_or_else(|| Misfit::Value(shown(text)))).transpose()
        }
        match column.kind {
            Kind::Null => read(text, |_| None::<()>).map(drop)?,
            Kind::Text => self.texts.append_option(text),
            Kind::Boolean => self.booleans.append_option(read(text, |text| column.boolean(text))?),
            Kind::Integer => {
                self.integers.append_option(read(text, |text| column.integer(cell, text))?)
            }
            Kind::Sign => self.integers.append_option(read(text, integer)?.map(|sign| sign.max(0))),
            Kind::Number => {
                self.numbers.append_option(read(text, |text| column.number(cell, text))?)
            }
            Kind::Date => self.integers.append_option(read(text, |text| column.day(text))?),
            Kind::Time => self.integers.append_option(read(text, |text| column.time(text))?),
        }
        self.values += 1;
        Ok(8 + text.map_or(0, str::len))
    }

    #[inline]
    fn push_row(&mut self, shape: Shape, cells: &[Cell]) -> Result<usize, Misfit> {
        self.rows += 1;
        if self.column.is_list {
            return self.push_list(shape, cells);
        } else if shape == Shape::List || cells.len() > 1 {
            return Err(Misfit::Value("a list".into()));
        }
        self.push(cells.first().copied().unwrap_or(Cell::Null))
    }

    fn push_list(&mut self, shape: Shape, cells: &[Cell]) -> Result<usize, Misfit> {
        let before = self.values;
        let is_bracketed = self.column.is_bracketed;
        let mut bytes = 8;
        let mut is_list = true;
        match cells {
            [Cell::Null] if shape == Shape::Single => is_list = false,
            [Cell::Loose(text)] if is_null(text) || (is_bracketed && is_missing(text)) => {
                is_list = false
            }
            [Cell::Loose(text)] if is_bracketed => {
                let items = parse_list_text(text).map_err(|error| match error {
                    ListTextError::NotAList => Misfit::Value(shown(text)),
                    ListTextError::CutShort => Misfit::CutShort(shown(text)),
                })?;
                for item in &items {
                    bytes += self.push(item_cell(item))?;
                }
            }
            _ => {
                for &cell in cells {
                    bytes += self.push(cell)?;
                }
            }
        }
        self.lengths.push(self.values - before);
        self.lists.append(is_list);
        Ok(bytes)
    }

    fn finish(&mut self) -> Result<ArrayRef, Error> {
        let kind = self.column.item_type();
        let count = std::mem::take(&mut self.values);
        let values: ArrayRef = match self.column.kind {
            Kind::Null => Arc::new(NullArray::new(count)),
            Kind::Text => Arc::new(self.texts.finish()),
            Kind::Boolean => Arc::new(self.booleans.finish()),
            Kind::Number => Arc::new(self.numbers.finish()),
            _ => arrow_cast::cast(&self.integers.finish(), &kind)?,
        };
        self.rows = 0;
        if !self.column.is_list {
            return Ok(values);
        }
        let item = Field::new_list_field(kind, true);
        let offsets = OffsetBuffer::from_lengths(self.lengths.drain(..));
        Ok(Arc::new(ListArray::try_new(item.into(), offsets, values, self.lists.finish())?))
    }
}

pub(super) struct Blocks {
    schema: SchemaRef,
    builders: Vec<Builder>,
    /// The builder of each of the schema's fields.
    order: Vec<usize>,
    writer: SyncSender<RecordBatch>,
    /// The rows and the bytes of the block under way.
    rows: usize,
    bytes: usize,
    all_rows: u64,
}

impl Blocks {
    pub fn new(
        schema: SchemaRef,
        columns: &[Column],
        order: Vec<usize>,
        writer: SyncSender<RecordBatch>,
    ) -> Blocks {
        Blocks {
            schema,
            builders: columns.iter().map(Builder::new).collect(),
            order,
            writer,
            rows: 0,
            bytes: 0,
            all_rows: 0,
        }
    }

    fn send(&mut self) -> Result<(), Error> {
        let columns =
            self.order.iter().map(|&at| self.builders[at].finish()).collect::<Result<_, _>>()?;
        self.all_rows += self.rows as u64;
        self.rows = 0;
        self.bytes = 0;
        // The writer's own error is the one that is reported.
        self.writer
            .send(RecordBatch::try_new(self.schema.clone(), columns)?)
            .map_err(|error| Error::Input(error.to_string()))
    }

    #[cold]
    fn fault(&self, column: usize, misfit: Misfit) -> Fault {
        let at = self.order.iter().position(|&own| own == column).expect("each column is written");
        let field = self.schema.field(at);
        let name = field.name();
        match misfit {
            Misfit::CutShort(list) => Fault::new(
                format!(
                    "column \"{name}\" has a list that was cut short with \"...\" when it was printed: {list}"
                ),
                "its other items are lost: write the file again with `array.tolist()`, or as Parquet; --drop leaves the column out",
            ),
            Misfit::Value(value) => Fault::new(
                format!(
                    "{value} does not fit column \"{name}\", which holds {}",
                    field.data_type()
                ),
                if self.builders[column].column.is_imposed {
                    "--like gives it that type; mend the value, or convert every day with --text for this column"
                } else {
                    "mend or remove the line"
                },
            ),
        }
    }

    /// Returns the number of rows.
    pub fn finish(mut self) -> Result<u64, Error> {
        self.send()?;
        Ok(self.all_rows)
    }
}

impl Sink for Blocks {
    #[inline]
    fn put(&mut self, column: usize, shape: Shape, cells: &[Cell]) -> Result<(), Fault> {
        let builder = self.builders.get_mut(column).filter(|builder| builder.rows == self.rows);
        let builder = builder.ok_or_else(|| {
            Fault::new(
                "the file has changed while it was read".into(),
                "convert it once it is complete",
            )
        })?;
        match builder.push_row(shape, cells) {
            Ok(bytes) => self.bytes += bytes,
            Err(misfit) => return Err(self.fault(column, misfit)),
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), Error> {
        for builder in self.builders.iter_mut().filter(|builder| builder.rows == self.rows) {
            self.bytes +=
                builder.push_row(Shape::Single, &[Cell::Null]).expect("a null fits any column");
        }
        self.rows += 1;
        if self.rows == BLOCK_ROWS || self.bytes >= BLOCK_BYTES { self.send() } else { Ok(()) }
    }
}
