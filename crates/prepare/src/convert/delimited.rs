//! CSV and TSV, as spreadsheets and databases save them.

use std::path::Path;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::lines::{Lines, MOST_LINE_BYTES};
use super::scalar::looks_like_data;
use super::{Cell, Convert, Fault, Format, Names, Shape, Sink};
use crate::{Error, shown};

/// Where two fit equally, the earlier is less likely to be part of a value. The first is Hive's.
const SEPARATORS: [u8; 5] = [1, b'\t', b';', b',', b'|'];
/// The records that show the separator and the header.
const HEAD_RECORDS: usize = 200;

struct Records {
    reader: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    fields: usize,
    /// The line on which the last record began.
    number: u64,
}

impl Records {
    fn new(separator: u8, options: &Convert) -> Records {
        let reader = ReaderBuilder::new().delimiter(separator).quoting(!options.no_quotes).build();
        Records { reader, bytes: vec![0; 1024], ends: vec![0; 64], fields: 0, number: 0 }
    }

    /// Moves to the next record that has a value, and returns whether there is one.
    fn advance(&mut self, lines: &mut Lines) -> Result<bool, Error> {
        let (mut bytes, mut is_open) = (0, false);
        self.fields = 0;
        while lines.advance()? {
            if !is_open {
                self.number = lines.number;
            }
            let line =
                if is_open { &lines.line } else { lines.line.trim_start_matches('\u{feff}') };
            if !is_open && line.is_empty() {
                continue;
            }
            for mut input in [line.as_bytes(), b"\n"] {
                while !input.is_empty() {
                    let (result, read, written, ended) = self.reader.read_record(
                        input,
                        &mut self.bytes[bytes..],
                        &mut self.ends[self.fields..],
                    );
                    (input, bytes, self.fields) =
                        (&input[read..], bytes + written, self.fields + ended);
                    is_open = result != ReadRecordResult::Record;
                    match result {
                        ReadRecordResult::OutputFull => self.bytes.resize(2 * self.bytes.len(), 0),
                        ReadRecordResult::OutputEndsFull => {
                            self.ends.resize(2 * self.ends.len(), 0)
                        }
                        _ => {}
                    }
                }
            }
            if !is_open && !self.bytes[..bytes].trim_ascii().is_empty() {
                return Ok(true);
            } else if !is_open {
                (bytes, self.fields) = (0, 0);
            } else if bytes + self.fields > MOST_LINE_BYTES {
                break;
            }
        }
        if is_open {
            let help = "close it; a value that begins with a quote must be quoted, with its own quotes doubled. If the file quotes nothing, pass --no-quotes";
            return Err(lines
                .error(self.number, Fault("a quote opens here and is never closed".into(), help)));
        }
        Ok(false)
    }

    fn fields(&self) -> impl Iterator<Item = &str> {
        let ends = &self.ends[..self.fields];
        let text = str::from_utf8(&self.bytes[..ends.last().copied().unwrap_or(0)])
            .expect("lines of UTF-8, less some ASCII");
        [&0].into_iter().chain(ends).zip(ends).map(|(&start, &end)| text[start..end].trim())
    }
}

/// A record's line and its fields.
type Record = (u64, Vec<String>);

/// The first records, as far as they read with this separator.
fn head(path: &Path, separator: u8, options: &Convert) -> Result<Vec<Record>, Error> {
    let (mut lines, mut records, mut head) =
        (Lines::open(path, &|_| ())?, Records::new(separator, options), Vec::new());
    let mut bytes = 0;
    while head.len() < HEAD_RECORDS
        && bytes < MOST_LINE_BYTES
        && records.advance(&mut lines).unwrap_or(false)
    {
        bytes += lines.line.len();
        head.push((records.number, records.fields().map(str::to_owned).collect()));
    }
    Ok(head)
}

fn filled(fields: &[String]) -> usize {
    fields.iter().filter(|field| !field.is_empty()).count()
}

/// The header, or the first row: what lies above it has far fewer values than the rows do.
fn first_of_table(head: &[Record]) -> usize {
    let mut counts: Vec<_> = head.iter().map(|(_, fields)| filled(fields)).collect();
    counts.sort_unstable();
    let usual = counts.get(counts.len() / 2).copied().unwrap_or(0);
    let has_data = |at: usize| {
        head.get(at).map(|(_, fields)| fields.iter().any(|field| looks_like_data(field)))
    };
    let full = head
        .iter()
        .position(|(_, fields)| filled(fields) >= usual && !fields[0].starts_with("sep="))
        .unwrap_or(0);
    let is_header = has_data(full) == Some(false) && has_data(full + 1) == Some(true);
    if is_header
        && head[..full]
            .iter()
            .all(|(_, fields)| filled(fields) <= 2 || fields.len() != head[full].1.len())
    {
        return full;
    }
    // Among rows of words it does not show, and a header may lack the name of an index.
    let is_title = |(_, fields): &Record| {
        fields[0].starts_with("sep=") || (usual > 1 && filled(fields) == 1 && !fields[0].is_empty())
    };
    head.iter().position(|record| !is_title(record)).unwrap_or(0)
}

/// The separator with which the most records have as many fields as the header, and those records.
fn sniff(path: &Path, format: Format, options: &Convert) -> Result<(u8, Vec<Record>), Error> {
    let mut best = (0, b',', Vec::new());
    for separator in
        SEPARATORS.into_iter().filter(|separator| format != Format::Tsv || *separator == b'\t')
    {
        let mut head = head(path, separator, options)?;
        let table = head.split_off(first_of_table(&head));
        let width = table.first().map_or(0, |(_, fields)| fields.len());
        let alike = table.iter().filter(|(_, fields)| fields.len() == width).count();
        let score = if width > 1 {
            2 + alike.saturating_sub(head.len())
        } else {
            usize::from(separator == b',' || format == Format::Tsv)
        };
        if score > best.0 {
            best = (score, separator, table);
        }
    }
    Ok((best.1, best.2))
}

fn header(fields: &[String], is_sure: bool) -> Result<Vec<String>, Fault> {
    if let [only] = fields
        && (only.contains("::") || only.contains(' '))
        && !is_sure
    {
        let why =
            format!("there is no comma, semicolon, tab or bar between fields: {}", shown(only));
        return Err(Fault(
            why,
            "separate them with one of those; if it is the name of the only column, pass --header",
        ));
    } else if !is_sure && fields.iter().any(|field| looks_like_data(field)) {
        let why = format!("this looks like a row, not a header: {}", shown(&fields.join(", ")));
        return Err(Fault(
            why,
            "name the columns with --names a,b,c, or pass --header if these are their names",
        ));
    }
    let name = |(at, field): (usize, &String)| {
        if field.is_empty() { format!("column_{}", at + 1) } else { field.clone() }
    };
    let named = fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1);
    Ok(fields[..named].iter().enumerate().map(name).collect())
}

pub(super) fn read<S: Sink>(
    lines: &mut Lines,
    format: Format,
    options: &Convert,
    names: &mut Names,
    sink: &mut S,
) -> Result<(), Error> {
    let (separator, table) = sniff(lines.path, format, options)?;
    let given = &options.names;
    sink.note_separator(separator);
    let mut records = Records::new(separator, options);
    let Some((first_line, first)) = table.first() else {
        // Either it is empty, or this says why it does not read.
        return records.advance(lines).map(drop);
    };
    let has_data = |fields: &[String]| fields.iter().any(|field| looks_like_data(field));
    let own = if given.is_empty() {
        header(first, options.has_header)
    } else if first != given
        && !has_data(first)
        && table.len() > 1
        && table[1..].iter().all(|(_, row)| has_data(row))
    {
        Err(Fault("this looks like a header, and --names is given".into(), "remove one of them"))
    } else {
        Ok(given.to_vec())
    };
    let places = own.and_then(|own| {
        let mut places = Vec::new();
        for name in &own {
            let place = names.place(name)?;
            if places.contains(&place) {
                return Err(Fault(format!("two columns are named {}", shown(name)), "rename one"));
            }
            places.push(place);
        }
        Ok((places, own))
    });
    let (places, own) = places.map_err(|fault| lines.error(*first_line, fault))?;
    while records.advance(lines)? {
        // Joined files repeat their header.
        let is_header = records.fields().take(own.len()).eq(&own)
            || (given.is_empty() && records.number == *first_line);
        let is_title = given.is_empty() && records.number < *first_line;
        if is_title && S::IS_FIRST_PASS {
            tracing::info!(
                "{}, line {}: passed over, since it lies above the header",
                lines.path.display(),
                records.number
            );
        }
        if is_header || is_title {
            continue;
        }
        let mut put = || {
            let is_too_long = records.fields > places.len()
                && records.fields().skip(places.len()).any(|field| !field.is_empty());
            if records.fields < places.len() || is_too_long {
                let why = format!(
                    "it has {} fields, and there are {} columns",
                    records.fields,
                    places.len()
                );
                return Err(Fault(
                    why,
                    "give each row a field for each column, and quote values that hold the separator",
                ));
            }
            // A stray quote swallows rows up to the next one, and the line that closes it is a whole row.
            let separators = |text: &str| memchr::memchr_iter(separator, text.as_bytes()).count();
            if lines.number > records.number
                && places.len() > 1
                && separators(&lines.line) + 1 == places.len()
            {
                let has_rows = |field: &str| {
                    field.contains('\n')
                        && separators(field) >= (places.len() - 1) * field.matches('\n').count()
                };
                if records.fields().any(has_rows) {
                    let why = format!(
                        "a quote opens here and closes on line {}, with what look like rows between",
                        lines.number
                    );
                    return Err(Fault(why, "if the file quotes nothing, pass --no-quotes"));
                }
            }
            records.fields().zip(&places).try_for_each(|(field, &place)| {
                sink.put(place, Shape::Single, &[Cell::Loose(field)])
            })
        };
        put().map_err(|fault| lines.error(records.number, fault))?;
        sink.end_row()?;
    }
    Ok(())
}
