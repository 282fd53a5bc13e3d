//! Two line formats of this field: Criteo's and XDL's.

use super::cell::{Cell, Shape};
use super::column::{Column, Kind};
use super::fault::Fault;
use super::libsvm::{Weighted, numeric};
use super::lines::Lines;
use super::names::Names;
use super::number::integer;
use super::rows::Rows;
use super::scalar::is_missing;
use super::sink::Sink;
use crate::Error;
use crate::error::shown;

/// After the label come this many integers, and then this many ids.
const CRITEO_INTEGERS: usize = 13;
const CRITEO_IDS: usize = 26;
const CRITEO_FIELDS: usize = 1 + CRITEO_INTEGERS + CRITEO_IDS;
const XDL_HELP: &str =
    "a line is `sample|group|name@id:weight,id;...|name@number,number;...|labels|timestamp`";

/// How a copy of Criteo's data is written, which its first row shows.
#[derive(Clone, Copy)]
struct CriteoDialect {
    separator: char,
    /// The first column that a line has. It is 1 in the test set, which has no labels.
    first: usize,
}

/// Copies of Criteo's data have often been through a spreadsheet.
fn criteo_separator(line: &str) -> char {
    ['\t', ';', ','].into_iter().find(|&separator| line.contains(separator)).unwrap_or('\t')
}

pub(super) fn is_criteo(line: &str) -> bool {
    let fields: Vec<_> =
        line.split(criteo_separator(line)).map(|field| field.trim_matches('"')).collect();
    // pandas writes 5.0 in a column that has gaps.
    let is_whole = |text: &str| integer(text.strip_suffix(".0").unwrap_or(text)).is_some();
    let is_id = |id: &&str| {
        id.is_empty() || (id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    (CRITEO_FIELDS - 1..=CRITEO_FIELDS).contains(&fields.len()) && {
        let (numbers, ids) = fields.split_at(fields.len() - CRITEO_IDS);
        numbers.iter().all(|number| number.is_empty() || is_missing(number) || is_whole(number))
            && ids.iter().all(is_id)
    }
}

fn criteo_names() -> impl Iterator<Item = String> {
    let numbered =
        |letter: char, count: usize| (1..=count).map(move |number| format!("{letter}{number}"));
    ["label".to_owned()]
        .into_iter()
        .chain(numbered('I', CRITEO_INTEGERS))
        .chain(numbered('C', CRITEO_IDS))
}

pub(super) fn criteo_columns(names: &mut Names) -> Vec<Column> {
    let mut columns = Vec::new();
    for (at, name) in criteo_names().enumerate() {
        if let Ok(Some(_)) = names.place(&name) {
            columns.push(Column::of(if at <= CRITEO_INTEGERS {
                Kind::Integer
            } else {
                Kind::Text
            }));
        }
    }
    columns
}

pub(super) fn read_criteo(lines: &mut Lines, rows: &mut Rows<impl Sink>) -> Result<(), Error> {
    let places = criteo_names().map(|name| rows.names.place(&name)).collect::<Result<Vec<_>, _>>();
    let places = places.map_err(|fault| lines.error(1, fault))?;
    let mut dialect = None;
    rows.read_lines(lines, |line, rows| {
        if line
            .trim_start_matches('"')
            .get(..5)
            .is_some_and(|start| start.eq_ignore_ascii_case("label"))
            || line.bytes().all(|byte| b",;\"".contains(&byte))
        {
            return Ok(false);
        }
        let count =
            |separator: char| 1 + memchr::memchr_iter(separator as u8, line.as_bytes()).count();
        let CriteoDialect { separator, first } = *dialect.get_or_insert_with(|| {
            let separator = criteo_separator(line);
            let first = usize::from(count(separator) == CRITEO_FIELDS - 1);
            CriteoDialect { separator, first }
        });
        if count(separator) != CRITEO_FIELDS - first {
            let why = format!(
                "it has {} fields, and Criteo's format has {}",
                count(separator),
                CRITEO_FIELDS - first
            );
            return Err(Fault::new(
                why,
                "a line is a label, 13 integers and 26 ids, between tabs; any may be empty",
            ));
        }
        let mut start = 0;
        let ends = memchr::memchr_iter(separator as u8, line.as_bytes()).chain([line.len()]);
        for (at, end) in (first..).zip(ends) {
            let field = line[start..end].trim_ascii();
            let field =
                field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field);
            let cell = if at <= CRITEO_INTEGERS { Cell::Loose(field) } else { Cell::Text(field) };
            rows.put(places[at], Shape::Single, &[cell])?;
            start = end + 1;
        }
        Ok(true)
    })
}

pub(super) fn is_xdl(line: &str) -> bool {
    let parts: Vec<_> = line.split('|').collect();
    let is_features = |part: &str| {
        part.is_empty()
            || part.split(';').all(|feature| feature.is_empty() || feature.contains('@'))
    };
    let [_, _, sparse, dense, labels, _] = parts[..] else { return false };
    line.contains('@')
        && is_features(sparse)
        && is_features(dense)
        && labels.split(',').all(|label| numeric(label, "").is_ok())
}

pub(super) fn read_xdl(line: &str, rows: &mut Rows<impl Sink>) -> Result<bool, Fault> {
    let parts: Vec<_> = line.split('|').map(str::trim).collect();
    let [sample, group, sparse, dense, labels, time] = parts[..] else {
        return Err(Fault::new(
            format!("it has {} parts, and XDL's format has 6", parts.len()),
            XDL_HELP,
        ));
    };
    fn features(part: &str) -> impl Iterator<Item = Result<(&str, &str), Fault>> {
        part.split(';').map(str::trim).filter(|feature| !feature.is_empty()).map(|feature| {
            let found = feature
                .split_once('@')
                .map(|(name, values)| (name.trim(), values))
                .filter(|(name, _)| !name.is_empty());
            found.ok_or_else(|| {
                Fault::new(format!("{} is not name@values", shown(feature)), XDL_HELP)
            })
        })
    }
    fn numbers(text: &str) -> Result<Vec<Cell<'_>>, Fault> {
        text.split(',')
            .filter(|item| !item.trim().is_empty())
            .map(|item| numeric(item, XDL_HELP).map(Cell::Plain))
            .collect()
    }
    rows.put_single("sample_id", Cell::Text(sample))?;
    rows.put_single("group_id", Cell::Text(group))?;
    for feature in features(sparse) {
        let (name, items) = feature?;
        let mut ids = Weighted::default();
        for item in items.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            ids.push(item, XDL_HELP)?;
        }
        ids.put(name, rows)?;
    }
    for feature in features(dense) {
        let (name, items) = feature?;
        rows.put_named(name, Shape::Vector, &numbers(items)?)?;
    }
    for (at, label) in numbers(labels)?.into_iter().enumerate() {
        let name = if at == 0 { "label".into() } else { format!("label_{at}") };
        rows.put_single(&name, label)?;
    }
    rows.put_single("timestamp", Cell::Loose(time))?;
    Ok(true)
}
