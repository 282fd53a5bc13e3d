//! Each row's popularity: the events of its item in `(P - window, P]`, where `P` is the log's newest
//! time before the row's own.
//!
//! ```text
//! rows, by time           -> each learns its P; an event becomes +1 at its time and -1 a window later
//! those, by item and time -> a running sum, which a row reads at its P
//! the answers, by row     -> the third pass
//! ```
//!
//! All three are sorted on disk, so neither a long window nor a popular item takes memory.
//!
//! A negative's donor is left out of that negative's popularity. An event never counts itself, so a
//! donor that did would give its negative one more than a positive has, and mark all of a rare item's.

use std::path::Path;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int32Type, UInt64Type};
use arrow_array::{Array, ArrayRef, Int32Array, RecordBatch, UInt32Array};
use arrow_schema::Schema;
use arrow_select::take::take;
use bytemuck::{Pod, Zeroable};
use xdl_batch::id;

use super::events::{CARRIED, COUNTS, ITEM, ROW, TIME};
use super::latest::{ItemFiles, RecentEvent};
use super::layout::Table;
use super::log::ids_of;
use super::negatives::Negatives;
use super::sorter::{Sorted, Sorter};
use super::spill::PartedSpill;
use crate::Error;

/// The slot of what is no row of the output. It sorts first.
const NO_SLOT: u64 = 0;

/// Numbers the rows of the output in their order. `copy` is 0 for the event, and then counts its negatives.
fn slot(row: u64, copy: usize, negatives: usize) -> u64 {
    1 + row * (1 + negatives as u64) + copy as u64
}

/// An event or a negative. Its `item` is the hash of the id, so that ranges of those are even parts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
struct Row {
    time: i128,
    item: u64,
    slot: u64,
    /// The time of the event that the item is from.
    source_time: i128,
    flags: u8,
}

impl Row {
    const HAS_ITEM: u8 = 1;
    const IS_EVENT: u8 = 2;
    /// `--when` selects the event that the item is from.
    const IS_SELECTED: u8 = 4;

    fn is(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// Over all events, and over those that `--when` selects.
type Counts = [i32; 2];

/// Without a slot, `counts` are added to the item's running sum. With one, a row's answer is their total.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
struct Step {
    item: u64,
    time: i128,
    slot: u64,
    counts: Counts,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Answer {
    slot: u64,
    counts: Counts,
}

#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub scratch: &'a Path,
    /// For each of the two sorts that run at a time.
    pub sort_bytes: u64,
    /// How many parts the items' latest popularity needs, for one to fit in memory.
    pub parts: usize,
    /// `None` is all of the past.
    pub window: Option<i128>,
    /// The newest time of a stored state.
    pub start: Option<i128>,
    /// The log's newest time.
    pub end: i128,
    pub negatives: usize,
    /// Whether rows are written, and not only the latest state.
    pub has_output: bool,
}

pub(super) struct Popularity<'a> {
    terms: Terms<'a>,
    rows: Sorter<Row>,
    steps: Sorter<Step>,
    /// The items that may be in the last window, as the log has them.
    values: PartedSpill,
    value_schema: Arc<Schema>,
    /// How many of [`Counts`] are wanted.
    kinds: usize,
}

fn columns(counts: &[Counts], kinds: usize) -> impl Iterator<Item = ArrayRef> {
    (0..kinds).map(|kind| {
        Arc::new(Int32Array::from_iter_values(counts.iter().map(|own| own[kind]))) as ArrayRef
    })
}

impl Terms<'_> {
    fn part(&self, item: u64) -> usize {
        ((u128::from(item) * self.parts as u128) >> 64) as usize
    }

    /// Whether an event at `time` is in the window that ends at `end`.
    fn covers(&self, time: i128, end: i128) -> bool {
        time <= end && self.window.is_none_or(|window| time.saturating_add(window) > end)
    }
}

impl<'a> Popularity<'a> {
    pub fn new(terms: Terms<'a>, table: &Table) -> Result<Popularity<'a>, Error> {
        let value_schema = Arc::new(Schema::new(table.key.clone()));
        Ok(Popularity {
            terms,
            rows: Sorter::new(terms.scratch, terms.sort_bytes)?,
            steps: Sorter::new(terms.scratch, terms.sort_bytes)?,
            values: PartedSpill::new(terms.scratch, &value_schema, terms.parts)?,
            value_schema,
            kinds: table.columns.len(),
        })
    }

    /// Takes some rows of a stored table of items.
    pub fn add_stored(&mut self, rows: &RecordBatch) -> Result<(), Error> {
        let mut parts = vec![Vec::new(); self.terms.parts];
        for (row, id) in ids_of(rows.column(0)).unwrap_or_default().into_iter().enumerate() {
            let Some(item) = id.map(id::hash) else { continue };
            parts[self.terms.part(item)].push(row as u32);
            // With a window, the stored events are counted one by one, since each leaves it in its turn.
            if self.terms.window.is_none() {
                let mut counts = Counts::default();
                for (count, stored) in counts.iter_mut().zip(&rows.columns()[1..]) {
                    *count = stored.as_primitive::<Int32Type>().value(row);
                }
                self.steps.push(Step { item, time: i128::MIN, slot: NO_SLOT, counts })?;
            }
        }
        self.keep_values(rows.column(0), parts)
    }

    /// Takes a bucket.
    pub fn add(&mut self, events: &RecordBatch, drawn: Option<&Negatives>) -> Result<(), Error> {
        let times = events.column(TIME).as_primitive::<Decimal128Type>();
        let items = events.column(ITEM).as_primitive::<UInt64Type>();
        let places = events.column(ROW).as_primitive::<UInt64Type>();
        let is_selected = events.column(COUNTS).as_boolean();
        let mut seen = AHashSet::new();
        let mut parts = vec![Vec::new(); self.terms.parts];
        for (row, time) in times.iter().enumerate() {
            let Some(time) = time else { continue };
            let donors = drawn.iter().flat_map(|drawn| drawn.of(row));
            for (copy, source) in [row as u32].into_iter().chain(donors).enumerate() {
                let source = source as usize;
                let flags = u8::from(items.is_valid(source)) * Row::HAS_ITEM
                    + u8::from(copy == 0) * Row::IS_EVENT
                    + u8::from(is_selected.value(source)) * Row::IS_SELECTED;
                self.rows.push(Row {
                    time,
                    item: id::hash(items.value(source)),
                    slot: slot(places.value(row), copy, self.terms.negatives),
                    // A donor with no time is in no window.
                    source_time: if times.is_valid(source) {
                        times.value(source)
                    } else {
                        i128::MAX
                    },
                    flags,
                })?;
            }
            let item = id::hash(items.value(row));
            if items.is_valid(row) && self.terms.covers(time, self.terms.end) && seen.insert(item) {
                parts[self.terms.part(item)].push(row as u32);
            }
        }
        self.keep_values(events.column(CARRIED), parts)
    }

    fn keep_values(&mut self, values: &ArrayRef, parts: Vec<Vec<u32>>) -> Result<(), Error> {
        let values = RecordBatch::try_new(self.value_schema.clone(), vec![values.clone()])?;
        Ok(self.values.write(&values, parts)?)
    }

    /// Counts an event from its time on, until it leaves the window.
    pub fn count(&mut self, event: RecentEvent, files: &mut ItemFiles) -> Result<(), Error> {
        let RecentEvent { item, time, is_selected } = event;
        let counts = [1, i32::from(is_selected)];
        self.steps.push(Step { item, time, slot: NO_SLOT, counts })?;
        let Some(window) = self.terms.window else { return Ok(()) };
        if self.terms.covers(time, self.terms.end) {
            return files.keep(event);
        }
        let counts = counts.map(|count| -count);
        self.steps.push(Step { item, time: time.saturating_add(window), slot: NO_SLOT, counts })
    }

    /// Turns the rows into steps, in order of time.
    fn walk_times(&mut self, files: &mut ItemFiles) -> Result<(), Error> {
        let emptied = Sorter::new(self.terms.scratch, 0)?;
        let mut rows = std::mem::replace(&mut self.rows, emptied).sorted()?;
        let mut previous = None;
        let mut now = self.terms.start;
        while let Some(row) = rows.next()? {
            let Row { time, item, slot, source_time, .. } = row;
            if now != Some(time) {
                previous = now.replace(time);
            }
            if !row.is(Row::HAS_ITEM) {
                continue;
            }
            let is_selected = row.is(Row::IS_SELECTED);
            if row.is(Row::IS_EVENT) {
                self.count(RecentEvent { item, time, is_selected }, files)?;
            }
            if let Some(previous) = previous.filter(|_| self.terms.has_output) {
                let is_counted = self.terms.covers(source_time, previous);
                let counts = [-i32::from(is_counted), -i32::from(is_counted && is_selected)];
                self.steps.push(Step { item, time: previous, slot, counts })?;
            }
        }
        Ok(())
    }

    /// Writes the items' latest popularity, and returns that of the rows.
    pub fn finish(mut self, files: &mut ItemFiles) -> Result<Answers, Error> {
        self.walk_times(files)?;
        let Popularity { terms, steps, values, kinds, .. } = self;
        let mut steps = steps.sorted()?;
        let mut values = values.read()?;
        let mut answers = Sorter::new(terms.scratch, terms.sort_bytes)?;
        for part in 0..terms.parts {
            let mut latest = AHashMap::new();
            while let Some(first) = steps.next_if(|step| terms.part(step.item) == part)? {
                let counts = sum_item(first, &mut steps, &mut answers)?;
                if counts[0] > 0 {
                    latest.insert(first.item, counts);
                }
            }
            for piece in values.pieces(part) {
                write_items(piece?.column(0), &mut latest, kinds, files)?;
            }
        }
        Ok(Answers { sorted: answers.sorted()?, negatives: terms.negatives, kinds })
    }
}

/// Goes through the steps of one item, from the `first` on. Returns its latest popularity.
fn sum_item(
    first: Step,
    steps: &mut Sorted<Step>,
    answers: &mut Sorter<Answer>,
) -> Result<Counts, Error> {
    let narrow = |sum: [i64; 2]| sum.map(|sum| sum.min(i32::MAX.into()) as i32);
    let item = first.item;
    let mut sum = [0i64; 2];
    let mut next = Some(first);
    while let Some(Step { slot, counts, .. }) = next {
        let total = [0, 1].map(|kind| sum[kind] + i64::from(counts[kind]));
        if slot == NO_SLOT {
            sum = total;
        } else if total[0] > 0 {
            answers.push(Answer { slot, counts: narrow(total) })?;
        }
        next = steps.next_if(|step| step.item == item)?;
    }
    Ok(narrow(sum))
}

/// Writes those of `values` that are still in `latest`, and takes them out of it.
fn write_items(
    values: &ArrayRef,
    latest: &mut AHashMap<u64, Counts>,
    kinds: usize,
    files: &mut ItemFiles,
) -> Result<(), Error> {
    let mut rows = Vec::new();
    let mut counts = Vec::new();
    for (id, row) in ids_of(values).unwrap_or_default().into_iter().zip(0..) {
        if let Some(own) = id.and_then(|id| latest.remove(&id::hash(id))) {
            rows.push(row);
            counts.push(own);
        }
    }
    let mut table = vec![take(values, &UInt32Array::from(rows), None)?];
    table.extend(columns(&counts, kinds));
    files.write_items(table)
}

/// The popularity of the output's rows, in their order. Those of 0 are left out.
pub(super) struct Answers {
    sorted: Sorted<Answer>,
    negatives: usize,
    kinds: usize,
}

impl Answers {
    /// The columns for the log's rows from `first` on, each of which stands for `lengths` rows.
    pub fn next(&mut self, first: u64, lengths: &[usize]) -> Result<Vec<ArrayRef>, Error> {
        let mut counts = Vec::new();
        for (row, &length) in (first..).zip(lengths) {
            for copy in 0..length {
                let slot = slot(row, copy, self.negatives);
                let answer = self.sorted.next_if(|answer| answer.slot == slot)?;
                counts.push(answer.map_or(Counts::default(), |answer| answer.counts));
            }
        }
        Ok(columns(&counts, self.kinds).collect())
    }
}
