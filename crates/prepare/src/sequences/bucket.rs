//! All events of some users, and what each of them gets: its history and its negatives.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, Field};
use xdl_batch::Random;

use super::events::{CARRIED, COUNTS, TIME, USER};
use super::negatives::Negatives;
use super::options::Sequences;

pub(super) struct Bucket {
    events: RecordBatch,
    histories: usize,
    /// The events that count, by user, time and place in the log.
    counted: Vec<u32>,
    /// Each event's history, as a range of `counted`.
    spans: Vec<Range<u32>>,
    pub negatives: Option<Negatives>,
    next: usize,
}

impl Bucket {
    /// `events` are in the log's order.
    pub fn new(events: RecordBatch, histories: usize, options: &Sequences, number: u64) -> Bucket {
        let users = events.column(USER).as_primitive::<UInt64Type>();
        let times = events.column(TIME).as_primitive::<Decimal128Type>();
        let user = |row: &u32| users.value(*row as usize);
        let time = |row: &u32| times.value(*row as usize);
        let is_placed = |row: &u32| users.is_valid(*row as usize) && times.is_valid(*row as usize);
        let mut order: Vec<_> = (0..events.num_rows() as u32).filter(is_placed).collect();
        order.sort_unstable_by_key(|row| (user(row), time(row), *row));
        let mut counted = Vec::new();
        let mut spans = vec![0..0; events.num_rows()];
        let counts = events.column(COUNTS).as_boolean();
        for own in order.chunk_by(|a, b| user(a) == user(b)) {
            let first = counted.len();
            // None of the events of one moment sees another.
            for moment in own.chunk_by(|a, b| time(a) == time(b)) {
                let end = counted.len();
                let start = end.saturating_sub(options.max_length).max(first);
                for &row in moment {
                    spans[row as usize] = start as u32..end as u32;
                }
                counted.extend(moment.iter().filter(|&&row| counts.value(row as usize)));
            }
        }
        drop(order);
        let random = Random::new(options.seed, "negatives").fork(number);
        let negatives =
            (options.negatives > 0).then(|| Negatives::draw(&events, options.negatives, random));
        Bucket { events, histories, counted, spans, negatives, next: 0 }
    }

    /// For the next `size` events: each history, and then each carried column of the negatives.
    pub fn next(&mut self, size: usize) -> Result<RecordBatch, ArrowError> {
        let rows = self.next..self.next + size;
        let carried = &self.events.columns()[CARRIED..];
        self.next = rows.end;
        let earlier = self.spans[rows.clone()]
            .iter()
            .map(|span| &self.counted[span.start as usize..span.end as usize]);
        let mut columns = lists(&carried[..self.histories], &earlier.collect::<Vec<_>>())?;
        if let Some(negatives) = &self.negatives {
            let drawn: Vec<_> = rows.map(|row| negatives.of(row)).collect();
            columns.extend(lists(carried, &Vec::from_iter(drawn.iter().map(Vec::as_slice)))?);
        }
        RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().enumerate().map(|(at, lists)| (at.to_string(), lists, true)),
        )
    }
}

/// For each column, a list of its values in each group of rows.
fn lists(columns: &[ArrayRef], groups: &[&[u32]]) -> Result<Vec<ArrayRef>, ArrowError> {
    let offsets = OffsetBuffer::from_lengths(groups.iter().map(|rows| rows.len()));
    let rows = UInt32Array::from(groups.concat());
    let list = |values: &ArrayRef| {
        let item = Field::new_list_field(values.data_type().clone(), true);
        let items = arrow_select::take::take(values, &rows, None)?;
        let lists = ListArray::try_new(item.into(), offsets.clone(), items, None)?;
        Ok(Arc::new(lists) as ArrayRef)
    };
    columns.iter().map(list).collect()
}
