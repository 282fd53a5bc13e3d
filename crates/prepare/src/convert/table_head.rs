//! What a table's first lines show: its separator, and where its header is.

use super::fault::Fault;
use super::format::Format;
use super::lines::Line;
use super::options::Convert;
use super::records::{Dialect, Quoting, Record, Separator};
use super::scalar::looks_like_data;
use crate::Error;
use crate::error::shown;

pub(super) struct TableHead {
    pub separator: Separator,
    /// The first records, from the header on, or from the first row if there is none.
    pub table: Vec<Record>,
}

/// The first records, as far as they read with this separator.
fn records(head: &[Line], separator: &Separator, quoting: Quoting) -> Vec<Record> {
    let mut dialect = Dialect { separator: separator.clone(), quoting };
    let mut records = Vec::new();
    let mut record = Record::default();
    for line in head {
        if dialect.feed(line.number, &line.text, &mut record) {
            records.push(std::mem::take(&mut record));
        }
    }
    records
}

fn has_data(record: &Record) -> bool {
    record.fields().any(looks_like_data)
}

/// The header, or the first row: what lies above it has far fewer values than the rows do.
fn first_of_table(head: &[Record]) -> usize {
    let mut counts: Vec<_> = head.iter().map(Record::filled).collect();
    counts.sort_unstable();
    let usual = counts.get(counts.len() / 2).copied().unwrap_or(0);
    let is_hint = |record: &Record| record.field(0).starts_with("sep=");
    let Some(full) = head.iter().position(|own| own.filled() >= usual && !is_hint(own)) else {
        return 0;
    };
    // A row of units may lie between the header and the data.
    let is_header = !has_data(&head[full]) && head[full + 1..].iter().take(2).any(has_data);
    let is_above = |own: &Record| own.filled() <= 2 || own.len() != head[full].len();
    // pandas gives its index no name.
    let is_index_header = |own: &Record| {
        own.len() == head[full].len() && own.field(0).is_empty() && own.filled() + 1 == own.len()
    };
    if is_header && head[..full].iter().all(|own| is_above(own) && !is_index_header(own)) {
        return full;
    }
    // Among rows of words it does not show, and a header may lack the name of an index.
    let is_title =
        |own: &Record| is_hint(own) || (usual > 1 && own.filled() == 1 && !own.field(0).is_empty());
    head.iter().position(|record| !is_title(record)).unwrap_or(0)
}

impl TableHead {
    /// With the separator that is given, or else that with which the most records have as many
    /// fields as the header.
    pub fn of(
        head: &[Line],
        format: Format,
        quoting: Quoting,
        options: &Convert,
    ) -> Result<TableHead, Error> {
        let with = |separator: Separator| {
            let mut above = records(head, &separator, quoting);
            let table = above.split_off(first_of_table(&above));
            (TableHead { separator, table }, above.len())
        };
        if let Some(typed) = &options.separator {
            return Ok(with(Separator::parse(typed)?).0);
        } else if format == Format::Tsv {
            return Ok(with(Separator::Byte(b'\t')).0);
        }
        // Where two fit equally, the earlier is less likely to be part of a value. The first is Hive's.
        let mut separators = Vec::from([1, b'\t', b';', b','].map(Separator::Byte));
        separators.extend([Separator::Text("::".into()), Separator::Byte(b'|')]);
        separators.retain(|own| head.iter().any(|line| own.count(&line.text) > 0));
        let mut best: Option<(usize, TableHead)> = None;
        for separator in separators {
            let (candidate, lines_above) = with(separator);
            let has_names_width = candidate.width() == options.names.len();
            let score =
                2 * candidate.alike().saturating_sub(lines_above) + usize::from(has_names_width);
            if candidate.width() > 1 && best.as_ref().is_none_or(|(most, _)| score > *most) {
                best = Some((score, candidate));
            }
        }
        if let Some((_, candidate)) = best {
            return Ok(candidate);
        }
        let (spaced, lines_above) = with(Separator::Spaces);
        // A single column's values have spaces too, but hardly equally many and between numbers.
        let has_numbers =
            spaced.table.iter().flat_map(Record::fields).any(|own| own.parse::<f64>().is_ok());
        let is_table = match options.names.len() {
            0 => has_numbers && (lines_above == 0 || spaced.width() > 2),
            1 => false,
            count => has_numbers || count == spaced.width(),
        };
        if spaced.width() > 1 && is_table && 10 * spaced.alike() >= 9 * spaced.table.len() {
            return Ok(spaced);
        }
        Ok(with(Separator::Byte(b',')).0)
    }

    fn width(&self) -> usize {
        self.table.first().map_or(0, Record::len)
    }

    /// The records that are as wide as the first.
    fn alike(&self) -> usize {
        self.table.iter().filter(|record| record.len() == self.width()).count()
    }

    /// The columns' names: those that are given, or the header's.
    pub fn names(&self, options: &Convert) -> Result<Vec<String>, Fault> {
        let (first, rows) = self.table.split_first().expect("there is a record");
        if !options.names.is_empty() {
            let is_header = !has_data(first) && !rows.is_empty() && rows.iter().all(has_data);
            if is_header && !first.fields().eq(&options.names) {
                let why = "this looks like a header, and --names is given";
                return Err(Fault::new(why.into(), "remove one of them"));
            }
            return Ok(options.names.clone());
        }
        let fields: Vec<_> = first.fields().collect();
        if let [only] = fields[..]
            && only.contains([' ', ':'])
            && !options.has_header
        {
            return Err(Fault::new(
                format!("nothing seems to separate the fields of {}", shown(only)),
                "pass --separator or --format; if it is the name of the only column, pass --header",
            ));
        }
        if !options.has_header && (has_data(first) || is_like_rows(first, rows)) {
            return Err(Fault::new(
                format!("this looks like a row, not a header: {}", shown(&fields.join(", "))),
                "name the columns with --names a,b,c, or pass --header if these are their names; for another kind of file, pass --format",
            ));
        }
        let named = fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1);
        let name = |(at, field): (usize, &&str)| match *field {
            "" => format!("column_{}", at + 1),
            name => name.to_owned(),
        };
        Ok(fields[..named].iter().enumerate().map(name).collect())
    }
}

/// Whether a first record of words is one more row: in no column does it stand out, and in some
/// it recurs, or is a code like those below it.
fn is_like_rows(first: &Record, rows: &[Record]) -> bool {
    let has_digit = |text: &str| text.contains(|own: char| own.is_ascii_digit());
    // Joined files repeat their header.
    let rows: Vec<_> = rows.iter().filter(|row| !row.fields().eq(first.fields())).collect();
    let mut is_alike = false;
    for (at, name) in first.fields().enumerate().filter(|(_, name)| !name.is_empty()) {
        let values: Vec<_> =
            rows.iter().map(|row| row.field(at)).filter(|own| !own.is_empty()).collect();
        let most = |is: &dyn Fn(&str) -> bool| {
            2 * values.iter().filter(|own| is(own)).count() > values.len()
        };
        if most(&looks_like_data) || (!has_digit(name) && most(&has_digit)) {
            return false;
        }
        let is_same_code = |value: &str| {
            let is_same_length = name.len() >= 6 && value.len() == name.len();
            has_digit(value) && (value.chars().next() == name.chars().next() || is_same_length)
        };
        is_alike |= values.contains(&name) || (has_digit(name) && most(&is_same_code));
    }
    is_alike
}
