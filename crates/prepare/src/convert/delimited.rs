//! CSV and TSV, as spreadsheets and databases save them.
//!
//! ```text
//! a title             left out
//! the header
//! a row of units      left out
//! rows                less repeated headers and subtotals
//! totals, footnotes   left out, so the last few records wait until the end is known
//! ```

use std::collections::VecDeque;

use super::cell::{Cell, Shape};
use super::fault::Fault;
use super::format::Format;
use super::lines::Lines;
use super::margins::{Margins, Sums};
use super::names::Place;
use super::options::Convert;
use super::records::{Dialect, Quoting, Record, Separator};
use super::rows::Rows;
use super::sink::Sink;
use super::table_head::TableHead;
use super::text_file::TextFile;
use crate::Error;
use crate::error::shown;

const MOST_CLOSING_RECORDS: usize = 4;
const MOST_REPORTS: u64 = 10;

struct Table<'a> {
    text_file: &'a TextFile,
    separator: Separator,
    names: Vec<String>,
    /// The header as it is written, which may leave a name out.
    header: Vec<String>,
    header_line: Option<u64>,
    units: Option<Vec<String>>,
    margins: Margins,
}

/// Tells the user of the first records that are left out, and counts the others.
struct Report<'a> {
    text_file: &'a TextFile,
    is_wanted: bool,
    count: u64,
}

impl Report<'_> {
    fn left_out(&mut self, record: &Record, why: &str) {
        self.count += 1;
        if self.is_wanted && self.count <= MOST_REPORTS {
            let fields: Vec<_> = record.fields().filter(|field| !field.is_empty()).collect();
            let name = self.text_file.name.display();
            let line = record.number;
            tracing::info!(
                "{name}, line {line}: left out, since it {why}: {}",
                shown(&fields.join(", "))
            );
        }
    }

    fn finish(self) {
        if self.is_wanted && self.count > MOST_REPORTS {
            tracing::info!(
                "{}: left out {} such lines in all",
                self.text_file.name.display(),
                self.count
            );
        }
    }
}

impl Table<'_> {
    /// Whether a record is a row, as far as that shows before the end.
    #[inline]
    fn is_row(&self, record: &Record, above: Option<&Record>, report: &mut Report) -> bool {
        // Joined files repeat their header.
        let repeats = |fields: &[String]| record.fields().take(fields.len()).eq(fields);
        if repeats(&self.header) {
            return false;
        }
        let why = if Some(record.number) < self.header_line {
            "lies above the header"
        } else if self.units.as_deref().is_some_and(repeats) {
            "gives units"
        } else if self.margins.is_totals(record, above) {
            "gives totals"
        } else {
            return true;
        };
        report.left_out(record, why);
        false
    }

    /// Reads the rows above the line `end` once more. Few tables need it.
    fn sums(&self, end: u64, quoting: Quoting) -> Result<Sums, Error> {
        let mut lines = Lines::open(self.text_file, &|_| ())?;
        let mut dialect = Dialect { separator: self.separator.clone(), quoting };
        let mut silent = Report { text_file: self.text_file, is_wanted: false, count: 0 };
        let mut record = Record::default();
        let mut above = Record::default();
        let mut sums = Sums::new(self.names.len());
        while dialect.advance(&mut lines, &mut record)? && record.number < end {
            if self.is_row(&record, Some(&above), &mut silent) {
                sums.add(&record);
                std::mem::swap(&mut record, &mut above);
            }
        }
        Ok(sums)
    }

    /// Takes the totals and footnotes off the table's last records.
    fn trim_end(
        &self,
        last: &mut VecDeque<Record>,
        quoting: Quoting,
        report: &mut Report,
    ) -> Result<(), Error> {
        let margins = &self.margins;
        while let Some(footnote) = last.pop_back_if(|record| margins.is_footnote(record)) {
            report.left_out(&footnote, "is a note below the table");
        }
        let candidates =
            last.iter().rev().take_while(|record| margins.may_be_totals(record)).count();
        if candidates == 0 {
            return Ok(());
        }
        let start = last.len() - candidates;
        let mut sums = self.sums(last[start].number, quoting)?;
        for first in start..last.len() {
            if last.range(first..).all(|record| margins.sums_up(record, &sums)) {
                for totals in last.drain(first..) {
                    report.left_out(&totals, "gives totals");
                }
                break;
            }
            sums.add(&last[first]);
        }
        Ok(())
    }

    fn check(&self, record: &Record) -> Result<(), Fault> {
        let width = self.names.len();
        let is_too_long =
            record.len() > width && record.fields().skip(width).any(|field| !field.is_empty());
        if record.len() < width || is_too_long {
            return Err(Fault::new(
                format!("it has {} fields, and there are {width} columns", record.len()),
                "give each row a field for each column, and quote values that hold the separator; --separator names that, and files of different tables are converted one at a time",
            ));
        }
        // A stray quote swallows rows up to the next one, and the line that closes it is a whole row.
        let has_rows = |field: &str| {
            field.contains('\n')
                && self.separator.count(field) >= (width - 1) * field.matches('\n').count()
        };
        if record.last_number > record.number
            && width > 1
            && record.last_separators + 1 == width
            && record.fields().any(has_rows)
        {
            let why = format!(
                "a quote opens here and closes on line {}, with what look like rows between",
                record.last_number
            );
            return Err(Fault::new(why, "if the file quotes nothing, pass --no-quotes"));
        }
        Ok(())
    }

    fn places(&self, rows: &mut Rows<impl Sink>) -> Result<Vec<Place>, Fault> {
        let mut seen = ahash::AHashSet::new();
        let mut places = Vec::new();
        for name in &self.names {
            let place = rows.names.place(name)?;
            if !seen.insert(name) && place.is_some() {
                let why = format!("two columns are named {}", shown(name));
                return Err(Fault::new(why, "rename one, or leave both out with --drop"));
            }
            places.push(place);
        }
        Ok(places)
    }

    fn put(
        &self,
        record: &Record,
        places: &[Place],
        rows: &mut Rows<impl Sink>,
    ) -> Result<(), Error> {
        let located = |fault: Fault| fault.at(&self.text_file.name, record.number);
        self.check(record).map_err(located)?;
        for (field, &place) in record.fields().zip(places) {
            rows.put(place, Shape::Single, &[Cell::Loose(field)]).map_err(located)?;
        }
        rows.end_row(record.number)
    }
}

impl<'a> Table<'a> {
    fn new(
        text_file: &'a TextFile,
        table_head: TableHead,
        options: &Convert,
    ) -> Result<Table<'a>, Fault> {
        let names = table_head.names(options)?;
        let first = &table_head.table[0];
        let has_header = options.names.is_empty() || first.fields().eq(&names);
        // Joined files repeat their header and their units.
        let is_same = |one: &Record, other: &Record| one.fields().eq(other.fields());
        let rows = table_head.table.iter().filter(|row| !has_header || !is_same(row, first));
        let without = |units| rows.clone().filter(move |row| !is_same(row, units));
        let units = rows
            .clone()
            .next()
            .filter(|&row| has_header && Margins::of(without(row), names.len()).is_units(row));
        let margins = match units {
            Some(units) => Margins::of(without(units), names.len()),
            None => Margins::of(rows, names.len()),
        };
        let owned =
            |record: &Record| record.fields().take(names.len()).map(str::to_owned).collect();
        Ok(Table {
            text_file,
            header: if has_header { owned(first) } else { names.clone() },
            header_line: has_header.then_some(first.number),
            units: units.map(owned),
            margins,
            separator: table_head.separator.clone(),
            names,
        })
    }
}

pub(super) fn read<S: Sink>(
    lines: &mut Lines,
    format: Format,
    quoting: &mut Quoting,
    options: &Convert,
    rows: &mut Rows<S>,
) -> Result<(), Error> {
    let text_file = lines.text_file;
    let table_head = TableHead::of(&Lines::head(text_file)?, format, *quoting, options)?;
    rows.sink.record_separator(&table_head.separator);
    let mut dialect = Dialect { separator: table_head.separator.clone(), quoting: *quoting };
    let mut record = Record::default();
    let Some(first_line) = table_head.table.first().map(|first| first.number) else {
        // Either it is empty, or this says why it does not read.
        if dialect.advance(lines, &mut record)? {
            let why = "a quote opens here and closes hundreds of lines below";
            let fault = Fault::new(why.into(), "if the file quotes nothing, pass --no-quotes");
            return Err(fault.at(&text_file.name, record.number));
        }
        return Ok(());
    };
    let table = Table::new(text_file, table_head, options)
        .map_err(|fault| fault.at(&text_file.name, first_line))?;
    let places = table.places(rows).map_err(|fault| fault.at(&text_file.name, first_line))?;

    let mut report = Report { text_file, is_wanted: S::IS_FIRST_PASS, count: 0 };
    let mut last = VecDeque::new();
    while dialect.advance(lines, &mut record)? {
        if !table.is_row(&record, last.back(), &mut report) {
            continue;
        }
        last.push_back(std::mem::take(&mut record));
        if last.len() > MOST_CLOSING_RECORDS {
            record = last.pop_front().expect("there are several");
            table.put(&record, &places, rows)?;
        }
    }
    *quoting = dialect.quoting;
    table.trim_end(&mut last, *quoting, &mut report)?;
    report.finish();
    for record in &last {
        table.put(record, &places, rows)?;
    }
    Ok(())
}
