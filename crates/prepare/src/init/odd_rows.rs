//! Rows outside the sample that a model made for the sample would fail on. A few of each kind join
//! it, so that whatever is decided from the sample holds for them too.

use ahash::AHashSet;
use arrow_array::{RecordBatch, UInt32Array};
use xdl_data::{Amount, Columns, Joins, RawColumn, ValueType};

use super::features::LONGEST_BAG;
use crate::Error;

/// Data with more values than this is searched only so far.
const MOST_VALUES: u64 = 1 << 28;
const BLOCK_VALUES: u64 = 1 << 20;
/// A number is far out if it is this many times the sample's largest.
const FAR_OUT: f64 = 1e4;
/// Labels with more different values than this are quantities.
const MOST_LABELS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Oddity {
    NoId,
    NoNumber,
    NoList,
    NoWeight,
    Infinite,
    FarOut,
    OtherLength,
    TooLong,
    OutOfLine,
}

/// What the rows so far have shown of a column.
struct Watch {
    name: String,
    is_text_list: bool,
    /// Whether to read it as numbers. Nothing is learnt from reading words so.
    has_numbers: bool,
    largest: f64,
    length: Option<usize>,
    /// An earlier list that was as long in each row of the sample.
    partner: Option<usize>,
    seen: AHashSet<Oddity>,
}

fn first_out_of_line(a: &RawColumn, b: &RawColumn, rows: usize) -> Option<usize> {
    (0..rows).find(|&row| {
        let lengths = [a.span(row).len(), b.span(row).len()];
        lengths[0] != lengths[1] && !lengths.contains(&0)
    })
}

impl Watch {
    fn new(sample: &RecordBatch, name: &str) -> Option<(Watch, RawColumn)> {
        let mut raw = RawColumn::of(sample, name).ok()?;
        let is_text_list = raw.looks_like_text_lists();
        if is_text_list {
            raw = raw.cut(true, None).ok()?;
        }
        let amounts = raw.amounts().unwrap_or_default();
        let size = |amount: &Amount| match amount {
            Amount::Number(number) if number.is_finite() => Some(number.abs()),
            _ => None,
        };
        let is_bool = raw.kind.is_some_and(|kind| kind.value == ValueType::Bool);
        let watch = Watch {
            name: name.into(),
            is_text_list,
            has_numbers: !is_bool && !amounts.contains(&Amount::Invalid),
            largest: amounts.iter().filter_map(size).fold(1.0, f64::max),
            length: (0..sample.num_rows()).map(|row| raw.span(row).len()).find(|own| *own > 0),
            partner: None,
            seen: AHashSet::new(),
        };
        Some((watch, raw))
    }

    /// The first row with each oddity, and the column as it is read.
    fn look(&self, rows: &RecordBatch) -> (Vec<(Oddity, Option<usize>)>, Option<RawColumn>) {
        let Ok(mut raw) = RawColumn::of(rows, &self.name) else { return (Vec::new(), None) };
        if self.is_text_list {
            raw = match raw.cut(true, None) {
                Ok(lists) => lists,
                Err(bad) => return (vec![(Oddity::NoList, bad.row)], None),
            };
        }
        let all = || 0..rows.num_rows();
        let mut found =
            vec![(Oddity::NoWeight, raw.largest_weight().err().and_then(|bad| bad.row))];
        let is_text = raw.kind.is_some_and(|kind| kind.value >= ValueType::String);
        if !is_text && !self.seen.contains(&Oddity::NoId) {
            found.push((Oddity::NoId, raw.first_without_id()));
        }
        if raw.is_list() {
            let length = |row: &usize| raw.span(*row).len();
            let is_other = |row: &usize| length(row) > 0 && Some(length(row)) != self.length;
            found.push((Oddity::OtherLength, all().find(is_other)));
            found.push((Oddity::TooLong, all().find(|row| length(row) > LONGEST_BAG)));
        }
        if self.has_numbers
            && let Some(amounts) = raw.amounts()
        {
            let oddity = |amount: &Amount| match amount {
                Amount::Invalid => Some(Oddity::NoNumber),
                Amount::Number(x) if x.is_infinite() => Some(Oddity::Infinite),
                Amount::Number(x) if x.abs() > FAR_OUT * self.largest => Some(Oddity::FarOut),
                _ => None,
            };
            for row in all() {
                found.extend(
                    amounts[raw.span(row)].iter().filter_map(oddity).map(|odd| (odd, Some(row))),
                );
            }
        }
        (found, Some(raw))
    }
}

/// The label's values so far: each one while they are few, and their range.
struct Labels {
    texts: AHashSet<String>,
    least: f64,
    most: f64,
}

impl Labels {
    /// The rows that have a new one.
    fn add(&mut self, rows: &RecordBatch, name: &str) -> Vec<usize> {
        let Ok(raw) = RawColumn::of(rows, name) else { return Vec::new() };
        if raw.is_list() {
            return Vec::new();
        }
        let mut new = Vec::new();
        if self.texts.len() < MOST_LABELS
            && let Some(texts) = raw.texts()
        {
            for (row, text) in texts.iter().enumerate() {
                let is_new =
                    |text: &&str| self.texts.len() < MOST_LABELS && !self.texts.contains(*text);
                if let Some(text) = text.filter(is_new) {
                    self.texts.insert(text.into());
                    new.push(row);
                }
            }
        }
        let mut least_row = None;
        let mut most_row = None;
        for (row, amount) in raw.amounts().into_iter().flatten().enumerate() {
            let Amount::Number(number) = amount else { continue };
            if number < self.least {
                self.least = number;
                least_row = Some(row);
            } else if number > self.most {
                self.most = number;
                most_row = Some(row);
            }
        }
        new.extend([least_row, most_row].into_iter().flatten());
        new
    }
}

struct Search<'a> {
    watches: Vec<Watch>,
    label: &'a str,
    labels: Labels,
}

impl<'a> Search<'a> {
    fn new(sample: &RecordBatch, names: &[String], label: &'a str) -> Search<'a> {
        let (mut watches, columns): (Vec<_>, Vec<_>) =
            names.iter().filter_map(|name| Watch::new(sample, name)).unzip();
        for (at, own) in columns.iter().enumerate().filter(|(_, own)| own.is_list()) {
            let lines_up = |other: &RawColumn| {
                other.is_list() && first_out_of_line(own, other, sample.num_rows()).is_none()
            };
            watches[at].partner = columns[..at].iter().rposition(lines_up);
        }
        let labels = Labels { texts: AHashSet::new(), least: 0.0, most: 0.0 };
        let mut search = Search { watches, label, labels };
        search.new_rows(sample);
        search
    }

    /// The rows that are odd in a way that none has been.
    fn new_rows(&mut self, rows: &RecordBatch) -> Vec<usize> {
        let mut new = self.labels.add(rows, self.label);
        let mut columns: Vec<Option<RawColumn>> = Vec::new();
        for watch in &mut self.watches {
            let (mut found, raw) = watch.look(rows);
            let partner = watch.partner.and_then(|at| columns[at].as_ref());
            if let Some((own, partner)) = raw.as_ref().zip(partner) {
                found.push((Oddity::OutOfLine, first_out_of_line(own, partner, rows.num_rows())));
            }
            for (oddity, row) in found {
                if let Some(row) = row
                    && watch.seen.insert(oddity)
                {
                    new.push(row);
                }
            }
            columns.push(raw);
        }
        new.sort_unstable();
        new.dedup();
        new
    }
}

/// `sample`, after the odd rows of `reader`, and with the columns that `joins` add.
pub(super) fn with_odd_rows(
    sample: RecordBatch,
    reader: &mut Columns,
    joins: Option<&Joins>,
    names: &[String],
    label: &str,
) -> Result<RecordBatch, Error> {
    let joined = |rows: RecordBatch| match joins {
        Some(joins) => joins.add_all(&rows),
        None => Ok(rows),
    };
    let sample = joined(sample)?;
    if sample.num_rows() as u64 == reader.rows() {
        return Ok(sample);
    }
    let mut search = Search::new(&sample, names, label);
    let block_rows = (BLOCK_VALUES / reader.row_values).max(1) as usize;
    let mut left = MOST_VALUES / reader.row_values;
    let mut blocks = Vec::new();
    while left > 0
        && let Some(rows) = reader.next(block_rows)?
    {
        left = left.saturating_sub(rows.num_rows() as u64);
        let rows = joined(rows)?;
        let odd = search.new_rows(&rows);
        if !odd.is_empty() {
            let places = UInt32Array::from_iter_values(odd.into_iter().map(|row| row as u32));
            blocks.push(arrow_select::take::take_record_batch(&rows, &places)?);
        }
    }
    reader.seek(0);
    if blocks.is_empty() {
        return Ok(sample);
    }
    let schema = sample.schema();
    blocks.push(sample);
    Ok(arrow_select::concat::concat_batches(&schema, &blocks)?)
}
