//! A logistic task's labels, in whatever way a column spells its two classes.

use std::collections::BTreeSet;

use arrow_array::{Array, LargeStringArray};
use arrow_schema::DataType;
use xdl_spec::{Classes, LabelSet, Loss, Task};

use crate::error::Fault;
use crate::values::{self, Cells, Converted, State};

const YES: [&str; 7] = ["true", "t", "yes", "y", "positive", "pos", "on"];
const NO: [&str; 7] = ["false", "f", "no", "n", "negative", "neg", "off"];
const UNKNOWN: [&str; 8] = ["", "?", "na", "<na>", "n/a", "#n/a", "null", "\\n"];
const MOST_SHOWN: usize = 12;

/// The key of the model file that names the column of a task's labels or candidates.
pub(crate) fn label_key(task: &Task) -> &'static str {
    match task.loss {
        Loss::InBatchSoftmax => "candidate_id",
        Loss::NextItem => "candidate",
        _ => "label",
    }
}

/// One value of a label's column, as it is spelt.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Label<'a> {
    Null,
    Number(f64),
    Text(&'a str),
}

fn is_among(words: &[&str], text: &str) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Letter case, spaces and a closing full stop make no other class.
fn letters(text: &str) -> impl Iterator<Item = char> {
    let text = text.trim_end_matches('.').chars();
    text.filter(|letter| !letter.is_whitespace()).flat_map(char::to_lowercase)
}

impl Label<'_> {
    fn parse(text: &str) -> Label<'_> {
        let text = text.trim();
        match text.parse::<f64>() {
            Ok(number) if number.is_nan() => Label::Null,
            Ok(number) => Label::Number(number),
            Err(_) if text.eq_ignore_ascii_case("true") => Label::Number(1.0),
            Err(_) if text.eq_ignore_ascii_case("false") => Label::Number(0.0),
            Err(_) if is_among(&UNKNOWN, text) => Label::Null,
            Err(_) => Label::Text(text),
        }
    }

    fn shown(self) -> String {
        match self {
            Label::Null => "null".into(),
            Label::Number(number) => number.to_string(),
            Label::Text(text) => format!("{:?}", text.chars().take(60).collect::<String>()),
        }
    }
}

enum Values {
    Numbers(Converted<f64>),
    Texts(LargeStringArray),
}

/// The values of a label's column.
pub(crate) struct Labels {
    values: Values,
    /// 0.7 as a 32-bit float is below 0.7, and must still be equal to it.
    is_narrow: bool,
}

impl Labels {
    pub fn of(cells: &Cells) -> Result<Labels, Fault> {
        let values = match cells.strings() {
            Some(texts) => Values::Texts(texts),
            None => Values::Numbers(values::numbers(&cells.values)?),
        };
        Ok(Labels { values, is_narrow: *cells.plain_type() == DataType::Float32 })
    }

    #[inline]
    pub fn get(&self, at: usize) -> Label<'_> {
        match &self.values {
            Values::Texts(texts) if texts.is_null(at) => Label::Null,
            Values::Texts(texts) => Label::parse(texts.value(at)),
            Values::Numbers(numbers) => match numbers.state(at) {
                State::Present => Label::Number(numbers.values[at]),
                State::Absent => Label::Null,
                State::Invalid => Label::Text("(bytes)"),
            },
        }
    }

    /// From 0 to 1, or NaN for a null.
    #[inline]
    pub fn class(&self, at: usize, classes: &Classes) -> Result<f32, Fault> {
        match self.get(at) {
            Label::Null => Ok(f32::NAN),
            label if classes.are_given() => self.given_class(label, classes),
            Label::Number(number @ 0.0..=1.0) => Ok(number as f32),
            Label::Text(text) if is_among(&YES, text) => Ok(1.0),
            Label::Text(text) if is_among(&NO, text) => Ok(0.0),
            label => Err(of_no_class(label)),
        }
    }

    fn given_class(&self, label: Label, classes: &Classes) -> Result<f32, Fault> {
        let is_in = |set: &Option<LabelSet>| set.as_ref().map(|set| self.is_in(label, set));
        let positive = is_in(&classes.positive).transpose()?;
        let negative = is_in(&classes.negative).transpose()?;
        match (positive, negative) {
            (Some(true), None | Some(false)) | (None, Some(false)) => Ok(1.0),
            (None | Some(false), Some(true)) | (Some(false), None) => Ok(0.0),
            _ if *classes == Classes::signed() => Err(Fault::new(
                format!("the label {} is among labels of -1 and 1", label.shown()),
                "if -1 means unknown, write null in its place; if 1 is the only positive, set `positive = 1` in the task",
            )),
            _ => Err(Fault::new(
                format!(
                    "the label {} must be in just one of `positive` and `negative`",
                    label.shown()
                ),
                "remove `negative`, so that all but the positives are negative",
            )),
        }
    }

    fn is_in(&self, label: Label, set: &LabelSet) -> Result<bool, Fault> {
        let narrowed = |number: f64| if self.is_narrow { f64::from(number as f32) } else { number };
        let equals = |value: &String| match (label, Label::parse(value)) {
            (Label::Number(own), Label::Number(other)) => own == narrowed(other),
            (Label::Text(own), Label::Text(other)) => letters(own).eq(letters(other)),
            _ => false,
        };
        match (set, label) {
            (LabelSet::OneOf(values), _) => Ok(values.iter().any(equals)),
            (LabelSet::AllBut(value), _) => Ok(!equals(value)),
            (LabelSet::Compared(comparison, bound), Label::Number(number)) => {
                Ok(comparison.holds(number, narrowed(*bound)))
            }
            (LabelSet::Compared(..), _) => Err(Fault::new(
                format!("the label {} is not a number, and {set} compares numbers", label.shown()),
                format!("to name a string as it is spelt, put it in a list: `positive = [{set}]`"),
            )),
        }
    }
}

#[cold]
fn of_no_class(label: Label) -> Fault {
    let shown = label.shown();
    match label {
        Label::Number(-1.0) => Fault::new(
            "the label -1 is outside the logistic loss's range of 0 to 1, and training's labels were not just -1 and 1",
            "write 0 for a negative, and null where the label is unknown; or set `positive = 1` in the task, which makes all other labels negative",
        ),
        Label::Number(_) => Fault::new(
            format!("the label {shown} is outside the logistic loss's range of 0 to 1"),
            "say which labels are positive, such as `positive = \">=4\"` in the task; for a quantity, set `loss = \"mse\"`",
        ),
        _ => Fault::new(
            format!("the label {shown} is not a number, nor a word such as yes or no"),
            format!("say which labels are positive, such as `positive = {shown}` in the task"),
        ),
    }
}

/// The first few different labels, for a message.
#[derive(Default)]
pub(crate) struct Seen(BTreeSet<String>);

impl Seen {
    pub fn add(&mut self, label: Label) {
        if label != Label::Null && self.0.len() <= MOST_SHOWN {
            self.0.insert(label.shown());
        }
    }

    pub fn shown(&self) -> String {
        let first: Vec<_> = self.0.iter().take(MOST_SHOWN).map(String::as_str).collect();
        first.join(", ") + if self.0.len() > MOST_SHOWN { " and more" } else { "" }
    }
}
