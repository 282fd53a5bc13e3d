//! Vowpal Wabbit's lines.
//!
//! ```text
//! [label [importance [base]]] ['tag]|namespace[:scale] feature[:value] ... |namespace ...
//! ```
//!
//! Each namespace gives the lists `NAME` and `NAME_weight`. The one without a name is `features`.

use super::cell::Cell;
use super::fault::Fault;
use super::libsvm::{Groups, numeric, put_label};
use super::rows::Rows;
use super::sink::Sink;
use crate::error::shown;

const HELP: &str = "a line is `label [importance] ['tag]|namespace[:scale] feature[:value] ... |...`, with one number as its label";
const IMPORTANCE: &str = "sample_weight";
const OWN_COLUMNS: [&str; 4] = ["label", IMPORTANCE, "base", "tag"];

/// What stands before the first bar.
struct LabelPart<'a> {
    /// The label, the importance and the base, as far as they are there.
    numbers: Vec<&'a str>,
    tag: Option<&'a str>,
}

impl<'a> LabelPart<'a> {
    /// The last word is the tag if it has a leading quote, or if it touches the bar.
    fn parse(text: &'a str) -> LabelPart<'a> {
        let mut numbers: Vec<_> = text.split_whitespace().collect();
        // In "1|a x" the label was meant.
        let is_label = numbers.len() == 1 && numbers[0].parse::<f64>().is_ok();
        let touches = !text.ends_with(char::is_whitespace) && !is_label;
        let tag = numbers.pop_if(|last| touches || last.starts_with('\''));
        LabelPart { numbers, tag: tag.map(|tag| tag.strip_prefix('\'').unwrap_or(tag)) }
    }
}

/// Bars also separate a table's fields: `1|Toy Story|1995`, or `1 | a | b`.
pub(super) fn is_vw(line: &str) -> bool {
    let Some((before, after)) = line.split_once('|') else { return false };
    let start = LabelPart::parse(before);
    let is_label = |word: &&str| word.split([':', ',']).all(|part| part.parse::<f64>().is_ok());
    let is_spaced = before.is_empty() || before.contains([' ', '\t', '\'']);
    let namespaces: Vec<_> = after.split('|').collect();
    let unnamed = namespaces.iter().filter(|own| own.starts_with([' ', '\t'])).count();
    let has_features = |own: &&str| own.split_whitespace().count() > 1;
    let is_like_features = match namespaces[..] {
        [only] => has_features(&only) || unnamed == 1,
        [ref others @ .., _] => {
            others.iter().all(|own| own.ends_with([' ', '\t']))
                && unnamed <= 1
                && namespaces.iter().any(has_features)
        }
        [] => false,
    };
    let has_values = after.contains(':') && !start.numbers.is_empty();
    start.numbers.iter().all(is_label) && is_like_features && (is_spaced || has_values)
}

pub(super) fn read(line: &str, rows: &mut Rows<impl Sink>) -> Result<bool, Fault> {
    let (before, after) = line.split_once('|').unwrap_or((line, ""));
    let LabelPart { numbers, tag } = LabelPart::parse(before);
    if numbers.len() > 3 || (tag.is_some() && !line.contains('|')) {
        return Err(Fault::new(format!("{} is not a label before a bar", shown(before)), HELP));
    }
    if let Some(label) = numbers.first() {
        put_label(label, HELP, rows)?;
    }
    if let Some(importance) = numbers.get(1) {
        rows.put_single(IMPORTANCE, Cell::Plain(numeric(importance, HELP)?))?;
    } else if rows.names.find(IMPORTANCE).is_some() {
        // By the second pass it is known whether any line has one.
        rows.put_single(IMPORTANCE, Cell::Plain("1"))?;
    }
    if let Some(base) = numbers.get(2) {
        rows.put_single("base", Cell::Plain(numeric(base, HELP)?))?;
    }
    if let Some(tag) = tag {
        rows.put_single("tag", Cell::Text(tag))?;
    }

    let mut namespaces = Groups::default();
    for part in after.split('|').filter(|part| !part.trim().is_empty()) {
        let (heading, features) = part.split_once(char::is_whitespace).unwrap_or((part, ""));
        let (name, scale) = heading.split_once(':').unwrap_or((heading, "1"));
        let scale: f64 = numeric(scale, HELP)?.parse().expect("it is numeric");
        let namespace = namespaces.named(if name.is_empty() { "features" } else { name });
        for feature in features.split_whitespace() {
            namespace.push(feature, HELP)?;
            if scale != 1.0 {
                namespace.scale_last(scale);
            }
        }
    }
    for (name, features) in &namespaces.all {
        if OWN_COLUMNS.contains(name) || *name == "sample" {
            features.put(&format!("{name}_features"), rows)?;
        } else {
            features.put(name, rows)?;
        }
    }
    Ok(true)
}
