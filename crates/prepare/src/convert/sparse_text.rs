//! The line formats of this field: Criteo's, libsvm's and XDL's.

use super::builder::{Column, Kind};
use super::lines::Lines;
use super::scalar::integer;
use super::{Cell, Fault, Names, Shape, Sink};
use crate::{Error, shown};

/// After the label come this many integers, and then this many ids.
const CRITEO: (usize, usize) = (13, 26);
const CRITEO_FIELDS: usize = 1 + CRITEO.0 + CRITEO.1;
const LIBSVM_HELP: &str = "a line is `label index:value index:value ...`";
const XDL_HELP: &str =
    "a line is `sample|group|name@id:weight,id;...|name@number,number;...|labels|timestamp`";

/// Copies of it have often been through a spreadsheet.
fn criteo_separator(line: &str) -> char {
    ['\t', ';', ','].into_iter().find(|&separator| line.contains(separator)).unwrap_or('\t')
}

pub(super) fn is_criteo(line: &str) -> bool {
    let fields: Vec<_> =
        line.split(criteo_separator(line)).map(|field| field.trim_matches('"')).collect();
    let is_id = |id: &&str| {
        id.is_empty() || (id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    (CRITEO_FIELDS - 1..=CRITEO_FIELDS).contains(&fields.len()) && {
        let (numbers, ids) = fields.split_at(fields.len() - CRITEO.1);
        numbers.iter().all(|number| number.is_empty() || integer(number).is_some())
            && ids.iter().all(is_id)
    }
}

fn criteo_names() -> impl Iterator<Item = String> {
    let numbered =
        |letter: char, count: usize| (1..=count).map(move |number| format!("{letter}{number}"));
    ["label".to_owned()].into_iter().chain(numbered('I', CRITEO.0)).chain(numbered('C', CRITEO.1))
}

pub(super) fn criteo_columns(names: &mut Names) -> Vec<Column> {
    let places = criteo_names().filter_map(|name| names.place(&name).ok());
    places
        .map(|at| Column {
            kind: if at <= CRITEO.0 { Kind::Integer } else { Kind::Text },
            is_list: false,
            is_bracketed: false,
        })
        .collect()
}

pub(super) fn read_criteo(
    lines: &mut Lines,
    names: &mut Names,
    sink: &mut impl Sink,
) -> Result<(), Error> {
    let places = criteo_names().map(|name| names.place(&name)).collect::<Result<Vec<_>, _>>();
    let (places, mut layout) = (places.map_err(|fault| lines.error(1, fault))?, None);
    lines.rows(sink, |line, sink| {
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
        // Its test set has no labels.
        let (separator, first) = *layout.get_or_insert_with(|| {
            (
                criteo_separator(line),
                usize::from(count(criteo_separator(line)) == CRITEO_FIELDS - 1),
            )
        });
        if count(separator) != CRITEO_FIELDS - first {
            let why = format!(
                "it has {} fields, and Criteo's format has {}",
                count(separator),
                CRITEO_FIELDS - first
            );
            return Err(Fault(
                why,
                "a line is a label, 13 integers and 26 ids, between tabs; any may be empty",
            ));
        }
        let mut start = 0;
        for (at, end) in
            (first..).zip(memchr::memchr_iter(separator as u8, line.as_bytes()).chain([line.len()]))
        {
            let field = line[start..end].trim_ascii();
            let field =
                field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field);
            sink.put(
                places[at],
                Shape::Single,
                &[if at <= CRITEO.0 { Cell::Loose(field) } else { Cell::Text(field) }],
            )?;
            start = end + 1;
        }
        Ok(true)
    })
}

fn numeric<'a>(text: &'a str, help: &'static str) -> Result<&'a str, Fault> {
    let text = text.trim().trim_start_matches('+');
    text.parse::<f64>()
        .map(|_| text)
        .map_err(|_| Fault(format!("{} is not a number", shown(text)), help))
}

/// Puts `id:weight` items as the two lists `NAME` and `NAME_weight`.
fn put_weighted<'a>(
    name: &str,
    items: impl Iterator<Item = &'a str>,
    help: &'static str,
    names: &mut Names,
    sink: &mut impl Sink,
) -> Result<(), Fault> {
    let (mut ids, mut weights) = (Vec::new(), Vec::new());
    for item in items.map(str::trim).filter(|item| !item.is_empty()) {
        let (id, weight) = item.rsplit_once(':').unwrap_or((item, "1.0"));
        ids.push(if integer(id.trim()).is_some() {
            Cell::Plain(id.trim())
        } else {
            Cell::Text(id.trim())
        });
        weights.push(Cell::Plain(numeric(weight, help)?));
    }
    sink.put(names.place(name)?, Shape::List, &ids)?;
    sink.put(names.place(&format!("{name}_weight"))?, Shape::List, &weights)
}

pub(super) fn is_libsvm(line: &str) -> bool {
    let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
    let is_pair =
        |word: &str| word.split_once(':').is_some_and(|(_, value)| value.parse::<f64>().is_ok());
    words.next().is_some_and(|label| label.parse::<f64>().is_ok())
        && line.contains(':')
        && words.all(is_pair)
}

pub(super) fn read_libsvm(
    line: &str,
    names: &mut Names,
    sink: &mut impl Sink,
) -> Result<bool, Fault> {
    let mut words = line.split('#').next().unwrap_or_default().split_whitespace().peekable();
    let Some(label) = words.next() else { return Ok(false) };
    let label = numeric(label, LIBSVM_HELP)?;
    sink.put(
        names.place("label")?,
        Shape::Single,
        &[Cell::Sign(label.strip_suffix(".0").unwrap_or(label))],
    )?;
    if let Some(query) = words.next_if(|word| word.starts_with("qid:")) {
        sink.put(names.place("qid")?, Shape::Single, &[Cell::Loose(&query[4..])])?;
    }
    if let Some(word) =
        words.clone().find(|word| word.split_once(':').is_none_or(|(index, _)| index.is_empty()))
    {
        return Err(Fault(format!("{} is not index:value", shown(word)), LIBSVM_HELP));
    }
    put_weighted("features", words, LIBSVM_HELP, names, sink).map(|()| true)
}

pub(super) fn is_xdl(line: &str) -> bool {
    let parts: Vec<_> = line.split('|').collect();
    let is_features = |part: &str| {
        part.is_empty()
            || part.split(';').all(|feature| feature.is_empty() || feature.contains('@'))
    };
    matches!(parts[..], [_, _, sparse, dense, labels, _] if line.contains('@') && is_features(sparse) && is_features(dense) && labels.split(',').all(|label| numeric(label, "").is_ok()))
}

pub(super) fn read_xdl(line: &str, names: &mut Names, sink: &mut impl Sink) -> Result<bool, Fault> {
    let parts: Vec<_> = line.split('|').map(str::trim).collect();
    let [sample, group, sparse, dense, labels, time] = parts[..] else {
        return Err(Fault(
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
            found.ok_or_else(|| Fault(format!("{} is not name@values", shown(feature)), XDL_HELP))
        })
    }
    fn numbers(text: &str) -> Result<Vec<Cell<'_>>, Fault> {
        text.split(',')
            .filter(|item| !item.trim().is_empty())
            .map(|item| numeric(item, XDL_HELP).map(Cell::Plain))
            .collect()
    }
    sink.put(names.place("sample_id")?, Shape::Single, &[Cell::Text(sample)])?;
    sink.put(names.place("group_id")?, Shape::Single, &[Cell::Text(group)])?;
    for feature in features(sparse) {
        let (name, items) = feature?;
        put_weighted(name, items.split(','), XDL_HELP, names, sink)?;
    }
    for feature in features(dense) {
        let (name, items) = feature?;
        sink.put(names.place(name)?, Shape::Vector, &numbers(items)?)?;
    }
    for (at, label) in numbers(labels)?.into_iter().enumerate() {
        let name = if at == 0 { "label".into() } else { format!("label_{at}") };
        sink.put(names.place(&name)?, Shape::Single, &[label])?;
    }
    sink.put(names.place("timestamp")?, Shape::Single, &[Cell::Loose(time)]).map(|()| true)
}
