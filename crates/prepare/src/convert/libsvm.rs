//! libsvm's and libffm's lines, and the weighted ids that other formats share with them.
//!
//! ```text
//! -1 qid:3 1:0.5 7:2      ->  label, qid, features, features_weight
//! 1 0:3:0.5 1:9:0.5       ->  label, field_0, field_0_weight, field_1, field_1_weight
//! ```

use std::borrow::Cow;

use super::cell::{Cell, Shape};
use super::fault::Fault;
use super::number::integer;
use super::rows::Rows;
use super::sink::Sink;
use crate::error::shown;

const LIBSVM_HELP: &str = "a line is `label index:value index:value ...`";
const LIBFFM_HELP: &str = "a line is `label field:index:value field:index:value ...`";

/// A number, without its plus.
pub(super) fn numeric<'a>(text: &'a str, help: &'static str) -> Result<&'a str, Fault> {
    let text = text.trim().trim_start_matches('+');
    text.parse::<f64>()
        .map(|_| text)
        .map_err(|_| Fault::new(format!("{} is not a number", shown(text)), help))
}

/// Puts a label, as an integer if it is one however it is spelt: `+1`, `-1.000000`, `1e+00`.
pub(super) fn put_label(
    text: &str,
    help: &'static str,
    rows: &mut Rows<impl Sink>,
) -> Result<(), Fault> {
    let text = numeric(text, help)?;
    let is_whole = |value: &f64| value.fract() == 0.0 && value.abs() < 1e15;
    let label = match text.parse().ok().filter(is_whole) {
        Some(value) if integer(text).is_none() => Cow::Owned((value as i64).to_string()),
        _ => Cow::Borrowed(text),
    };
    rows.put_single("label", Cell::Sign(&label))
}

/// A row's ids of one feature, which become the two lists `NAME` and `NAME_weight`.
#[derive(Default)]
pub(super) struct Weighted<'a> {
    ids: Vec<Cell<'a>>,
    weights: Vec<Cow<'a, str>>,
}

impl<'a> Weighted<'a> {
    /// Takes `id` or `id:weight`.
    pub fn push(&mut self, item: &'a str, help: &'static str) -> Result<(), Fault> {
        let (id, weight) = item.rsplit_once(':').unwrap_or((item, "1.0"));
        let id = id.trim();
        self.ids.push(if integer(id).is_some() { Cell::Plain(id) } else { Cell::Text(id) });
        self.weights.push(numeric(weight, help)?.into());
        Ok(())
    }

    pub fn scale_last(&mut self, scale: f64) {
        if let Some(weight) = self.weights.last_mut() {
            let value: f64 = weight.parse().expect("`push` has checked it");
            *weight = format!("{:?}", value * scale).into();
        }
    }

    pub fn put(&self, name: &str, rows: &mut Rows<impl Sink>) -> Result<(), Fault> {
        // Weights mean nothing without their ids.
        if rows.names.is_dropped(name) {
            return Ok(());
        }
        let weights: Vec<_> = self.weights.iter().map(|weight| Cell::Plain(weight)).collect();
        rows.put_named(name, Shape::List, &self.ids)?;
        rows.put_named(&format!("{name}_weight"), Shape::List, &weights)
    }
}

/// A row's features by field or namespace, in the order of their first appearance.
#[derive(Default)]
pub(super) struct Groups<'a> {
    pub all: Vec<(&'a str, Weighted<'a>)>,
    places: ahash::AHashMap<&'a str, usize>,
}

impl<'a> Groups<'a> {
    pub fn named(&mut self, name: &'a str) -> &mut Weighted<'a> {
        let place = *self.places.entry(name).or_insert(self.all.len());
        if place == self.all.len() {
            self.all.push((name, Weighted::default()));
        }
        &mut self.all[place].1
    }
}

/// The words before a comment.
fn words(line: &str) -> impl Iterator<Item = &str> + Clone {
    line.split('#').next().unwrap_or_default().split_whitespace()
}

fn is_number(word: &str) -> bool {
    word.parse::<f64>().is_ok()
}

pub(super) fn is_only_label(line: &str) -> bool {
    words(line).count() == 1 && words(line).all(is_number)
}

/// Whether it is a label, and then words of `parts` parts between colons, the last a number.
fn is_label_and(parts: usize, line: &str) -> bool {
    let is_feature = |word: &str| {
        word.split(':').count() == parts
            && word.split(':').all(|part| !part.is_empty() && !part.contains('|'))
            && word.rsplit(':').next().is_some_and(is_number)
    };
    words(line).next().is_some_and(is_number)
        && words(line).count() > 1
        && words(line).skip(1).all(is_feature)
}

pub(super) fn is_libsvm(line: &str) -> bool {
    is_label_and(2, line)
}

pub(super) fn is_libffm(line: &str) -> bool {
    // "7 10:30:00" is a number and a time of day.
    let is_time = |word: &str| word.len() == 8 && word.split(':').all(|part| part.len() == 2);
    is_label_and(3, line) && !words(line).skip(1).all(is_time)
}

pub(super) fn read_libsvm(line: &str, rows: &mut Rows<impl Sink>) -> Result<bool, Fault> {
    let mut words = words(line).peekable();
    let Some(label) = words.next() else { return Ok(false) };
    put_label(label, LIBSVM_HELP, rows)?;
    if let Some(query) = words.next_if(|word| word.starts_with("qid:")) {
        rows.put_single("qid", Cell::Loose(&query[4..]))?;
    }
    let mut features = Weighted::default();
    for word in words {
        if word.split_once(':').is_none_or(|(index, _)| index.is_empty()) {
            return Err(Fault::new(format!("{} is not index:value", shown(word)), LIBSVM_HELP));
        }
        features.push(word, LIBSVM_HELP)?;
    }
    features.put("features", rows)?;
    Ok(true)
}

pub(super) fn read_libffm(line: &str, rows: &mut Rows<impl Sink>) -> Result<bool, Fault> {
    let mut words = words(line);
    let Some(label) = words.next() else { return Ok(false) };
    put_label(label, LIBFFM_HELP, rows)?;
    let mut fields = Groups::default();
    for word in words {
        let parts = word.split_once(':').filter(|(field, feature)| {
            !field.is_empty() && feature.find(':').is_some_and(|colon| colon > 0)
        });
        let Some((field, feature)) = parts else {
            return Err(Fault::new(
                format!("{} is not field:index:value", shown(word)),
                LIBFFM_HELP,
            ));
        };
        fields.named(field).push(feature, LIBFFM_HELP)?;
    }
    for (field, features) in &fields.all {
        features.put(&format!("field_{field}"), rows)?;
    }
    Ok(true)
}
