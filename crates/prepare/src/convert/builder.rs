//! The second pass: cells into Arrow blocks of their columns' types.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, ListArray, NullArray, RecordBatch};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, Field, SchemaRef, TimeUnit};

use super::scalar::{boolean, integer, is_missing, is_null, items, number};
use super::{Cell, Fault, Shape, Sink};
use crate::times::parse_moment;
use crate::{DateOrder, Error, shown};

const BLOCK_ROWS: usize = 8192;
const BLOCK_BYTES: usize = 8 << 20;
const MICROSECONDS_A_DAY: i64 = 86_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    /// -1 and 1, as 0 and 1.
    Sign,
    /// With its decimal mark.
    Number(char),
    Date(DateOrder),
    Time(DateOrder),
    Text,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Column {
    pub kind: Kind,
    pub is_list: bool,
    /// Whether each cell is a whole list, as text.
    pub is_bracketed: bool,
}

impl Column {
    fn item_type(&self) -> DataType {
        match self.kind {
            Kind::Null => DataType::Null,
            Kind::Boolean => DataType::Boolean,
            Kind::Integer | Kind::Sign => DataType::Int64,
            Kind::Number(_) => DataType::Float64,
            Kind::Date(_) => DataType::Date32,
            Kind::Time(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Kind::Text => DataType::Utf8,
        }
    }

    pub fn field(&self, name: &str) -> Field {
        Field::new(
            name,
            if self.is_list {
                DataType::new_list(self.item_type(), true)
            } else {
                self.item_type()
            },
            true,
        )
    }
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

    /// Returns the bytes that it takes, or the text that does not fit.
    #[inline]
    fn push<'a>(&mut self, cell: Cell<'a>) -> Result<usize, &'a str> {
        let text = match cell {
            Cell::Loose(text)
                if is_null(text) || (self.column.kind != Kind::Text && is_missing(text)) =>
            {
                None
            }
            Cell::Null | Cell::Quoted("") | Cell::Text("") => None,
            Cell::Loose(text)
            | Cell::Quoted(text)
            | Cell::Plain(text)
            | Cell::Text(text)
            | Cell::Sign(text) => Some(text),
        };
        fn read<T>(
            text: Option<&str>,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, &str> {
            text.map(|text| parse(text).ok_or(text)).transpose()
        }
        let time = |order, unit: i64| {
            read(text, |text| Some(parse_moment(text, order)?.microseconds.div_euclid(unit)))
        };
        match self.column.kind {
            Kind::Null => read(text, |_| None::<()>).map(drop)?,
            Kind::Text => self.texts.append_option(text),
            Kind::Boolean => self.booleans.append_option(read(text, boolean)?),
            Kind::Integer => self.integers.append_option(read(text, integer)?),
            Kind::Sign => self.integers.append_option(read(text, integer)?.map(|sign| sign.max(0))),
            Kind::Number(mark) if matches!(cell, Cell::Loose(_)) => {
                self.numbers.append_option(read(text, |text| number(text, mark))?)
            }
            Kind::Number(_) => self.numbers.append_option(read(text, |text| text.parse().ok())?),
            Kind::Date(order) => self.integers.append_option(time(order, MICROSECONDS_A_DAY)?),
            Kind::Time(order) => self.integers.append_option(time(order, 1)?),
        }
        self.values += 1;
        Ok(8 + text.map_or(0, str::len))
    }

    #[inline]
    fn push_row<'a>(&mut self, shape: Shape, cells: &[Cell<'a>]) -> Result<usize, &'a str> {
        self.rows += 1;
        if !self.column.is_list {
            return self.push(cells.first().copied().unwrap_or(Cell::Null));
        }
        let before = self.values;
        let (bytes, is_list) = match cells {
            [Cell::Loose(text)]
                if is_null(text) || (self.column.is_bracketed && is_missing(text)) =>
            {
                (0, false)
            }
            [Cell::Loose(text)] if self.column.is_bracketed => (
                items(text)
                    .ok_or(*text)?
                    .into_iter()
                    .map(|item| self.push(Cell::Loose(item)))
                    .sum::<Result<_, _>>()?,
                true,
            ),
            [Cell::Null] if shape == Shape::Single => (0, false),
            _ => (cells.iter().map(|&cell| self.push(cell)).sum::<Result<_, _>>()?, true),
        };
        self.lengths.push(self.values - before);
        self.lists.append(is_list);
        Ok(bytes + 8)
    }

    fn finish(&mut self) -> Result<ArrayRef, Error> {
        let (kind, count) = (self.column.item_type(), std::mem::take(&mut self.values));
        let values: ArrayRef = match self.column.kind {
            Kind::Null => Arc::new(NullArray::new(count)),
            Kind::Text => Arc::new(self.texts.finish()),
            Kind::Boolean => Arc::new(self.booleans.finish()),
            Kind::Number(_) => Arc::new(self.numbers.finish()),
            _ => arrow_cast::cast(&self.integers.finish(), &kind)?,
        };
        self.rows = 0;
        if !self.column.is_list {
            return Ok(values);
        }
        let (item, offsets) =
            (Field::new_list_field(kind, true), OffsetBuffer::from_lengths(self.lengths.drain(..)));
        Ok(Arc::new(ListArray::try_new(item.into(), offsets, values, self.lists.finish())?))
    }
}

pub(super) struct Blocks {
    schema: SchemaRef,
    builders: Vec<Builder>,
    writer: SyncSender<RecordBatch>,
    /// In the block under way.
    rows: usize,
    bytes: usize,
    all_rows: u64,
}

impl Blocks {
    pub fn new(schema: SchemaRef, columns: &[Column], writer: SyncSender<RecordBatch>) -> Blocks {
        Blocks {
            schema,
            builders: columns.iter().map(Builder::new).collect(),
            writer,
            rows: 0,
            bytes: 0,
            all_rows: 0,
        }
    }

    fn send(&mut self) -> Result<(), Error> {
        let columns = self.builders.iter_mut().map(Builder::finish).collect::<Result<_, _>>()?;
        (self.all_rows, self.rows, self.bytes) = (self.all_rows + self.rows as u64, 0, 0);
        // The writer's own error is the one that is reported.
        self.writer
            .send(RecordBatch::try_new(self.schema.clone(), columns)?)
            .map_err(|error| Error::Input(error.to_string()))
    }

    /// Returns the number of rows.
    pub fn finish(mut self) -> Result<u64, Error> {
        self.send().map(|()| self.all_rows)
    }
}

impl Sink for Blocks {
    #[inline]
    fn put(&mut self, column: usize, shape: Shape, cells: &[Cell]) -> Result<(), Fault> {
        let builder = self.builders.get_mut(column).filter(|builder| builder.rows == self.rows);
        let builder = builder.ok_or_else(|| {
            Fault("the file has changed while it was read".into(), "convert it once it is complete")
        })?;
        self.bytes += builder.push_row(shape, cells).map_err(|text| {
            let field = self.schema.field(column);
            Fault(
                format!(
                    "{} does not fit column \"{}\", which holds {}",
                    shown(text),
                    field.name(),
                    field.data_type()
                ),
                "mend or remove the line",
            )
        })?;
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
