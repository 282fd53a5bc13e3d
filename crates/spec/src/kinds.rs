//! The kinds of value that a key can hold. A kind parses a value, writes it back, and describes
//! itself for an error and for the JSON Schema.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::{Bound, RangeBounds, RangeInclusive};

use serde_json::{Value as Json, json};
use toml::Value;

use crate::error::nearest;

pub(crate) trait Kind {
    type Parsed;

    /// The allowed values in words, to follow "expected" in an error.
    fn expected(&self) -> String;

    fn parse(&self, value: &Value) -> Option<Self::Parsed>;

    /// The value as the resolved file has it.
    fn write(&self, parsed: &Self::Parsed) -> Value;

    /// The allowed values as a JSON Schema. It has only the usual spellings, which are those for an
    /// editor to offer, though `parse` also forgives `"Adam"` for `"adam"` and `"true"` for `true`.
    fn schema(&self) -> Json;

    /// Advice about a value that did not parse.
    fn help(&self, _found: &Value) -> Option<String> {
        None
    }

    /// Why a value is refused although it parsed.
    fn refusal(&self, _parsed: &Self::Parsed) -> Option<&Refusal> {
        None
    }
}

pub(crate) struct Refusal {
    pub message: String,
    pub help: Option<String>,
}

impl Refusal {
    pub fn new(message: impl Into<String>) -> Refusal {
        Refusal { message: message.into(), help: None }
    }

    pub fn help(self, help: &str) -> Refusal {
        Refusal { help: Some(help.to_owned()), ..self }
    }
}

pub(crate) struct Flag;

impl Kind for Flag {
    type Parsed = bool;

    fn expected(&self) -> String {
        "true or false".into()
    }

    fn parse(&self, value: &Value) -> Option<bool> {
        match value {
            Value::Boolean(flag) => Some(*flag),
            Value::String(text) => text.to_lowercase().parse().ok(),
            _ => None,
        }
    }

    fn write(&self, flag: &bool) -> Value {
        (*flag).into()
    }

    fn schema(&self) -> Json {
        json!({ "type": "boolean" })
    }
}

pub(crate) struct Text;

impl Kind for Text {
    type Parsed = String;

    fn expected(&self) -> String {
        "a string that is not empty".into()
    }

    fn parse(&self, value: &Value) -> Option<String> {
        match value {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            // `--set name=2024` cannot say that it means a string.
            Value::Integer(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn write(&self, text: &String) -> Value {
        text.as_str().into()
    }

    fn schema(&self) -> Json {
        json!({ "type": "string" })
    }
}

/// A whole number in a range.
pub(crate) struct Count(pub RangeInclusive<usize>);

/// The largest integer that TOML has.
const NO_LIMIT: usize = i64::MAX as usize;

pub(crate) const ANY_COUNT: Count = Count(0..=NO_LIMIT);
pub(crate) const POSITIVE_COUNT: Count = Count(1..=NO_LIMIT);

impl Kind for Count {
    type Parsed = usize;

    fn expected(&self) -> String {
        let least = self.0.start();
        match *self.0.end() {
            NO_LIMIT => format!("a whole number, {least} or more"),
            limit => format!("a whole number from {least} to the limit of {limit}"),
        }
    }

    fn parse(&self, value: &Value) -> Option<usize> {
        let whole = match *value {
            Value::Integer(whole) => whole,
            Value::Float(x) if x.fract() == 0.0 && x.abs() < 1e15 => x as i64,
            _ => return None,
        };
        usize::try_from(whole).ok().filter(|count| self.0.contains(count))
    }

    fn write(&self, count: &usize) -> Value {
        (*count as i64).into()
    }

    fn schema(&self) -> Json {
        let mut schema = json!({ "type": "integer", "minimum": self.0.start() });
        if *self.0.end() != NO_LIMIT {
            schema["maximum"] = json!(self.0.end());
        }
        schema
    }
}

/// A number in a range, which is finite as an `f32`.
pub(crate) struct Number {
    /// The range in words.
    expected: &'static str,
    low: Bound<f64>,
    high: Bound<f64>,
    must_fit_as_f32: bool,
}

pub(crate) const ANY_NUMBER: Number = Number::new("a number", Unbounded, Unbounded);
pub(crate) const NOT_NEGATIVE: Number =
    Number::new("a number, 0 or more", Included(0.0), Unbounded);
pub(crate) const POSITIVE: Number =
    Number::new("a number above 0", Excluded(0.0), Unbounded).also_as_f32();
pub(crate) const FRACTION: Number =
    Number::new("a number from 0 up to but not including 1", Included(0.0), Excluded(1.0))
        .also_as_f32();

impl Number {
    pub const fn new(expected: &'static str, low: Bound<f64>, high: Bound<f64>) -> Number {
        Number { expected, low, high, must_fit_as_f32: false }
    }

    /// Also refuses a number that leaves the range when it is rounded to an `f32`.
    const fn also_as_f32(self) -> Number {
        Number { must_fit_as_f32: true, ..self }
    }

    fn contains(&self, number: f64) -> bool {
        (self.low, self.high).contains(&number)
    }
}

impl Kind for Number {
    type Parsed = f64;

    fn expected(&self) -> String {
        self.expected.into()
    }

    fn parse(&self, value: &Value) -> Option<f64> {
        let number = match *value {
            Value::Float(number) => number,
            Value::Integer(whole) => whole as f64,
            _ => return None,
        };
        let rounded = f64::from(number as f32);
        if !rounded.is_finite() || !self.contains(number) {
            return None;
        }
        if self.must_fit_as_f32 && !self.contains(rounded) {
            return None;
        }
        Some(number)
    }

    fn write(&self, number: &f64) -> Value {
        (*number).into()
    }

    fn schema(&self) -> Json {
        let mut schema = json!({ "type": "number" });
        match self.low {
            Included(low) => schema["minimum"] = json!(low),
            Excluded(low) => schema["exclusiveMinimum"] = json!(low),
            Unbounded => {}
        }
        match self.high {
            Included(high) => schema["maximum"] = json!(high),
            Excluded(high) => schema["exclusiveMaximum"] = json!(high),
            Unbounded => {}
        }
        schema
    }
}

/// A number that is 0 or more, or `true` for 1 and `false` for 0.
pub(crate) struct Weight;

impl Kind for Weight {
    type Parsed = f64;

    fn expected(&self) -> String {
        NOT_NEGATIVE.expected()
    }

    fn parse(&self, value: &Value) -> Option<f64> {
        match Flag.parse(value) {
            Some(flag) => Some(f64::from(flag)),
            None => NOT_NEGATIVE.parse(value),
        }
    }

    fn write(&self, weight: &f64) -> Value {
        (*weight).into()
    }

    fn schema(&self) -> Json {
        json!({ "anyOf": [NOT_NEGATIVE.schema(), Flag.schema()] })
    }
}

/// One of some words, in any letter case, each with what it stands for.
pub(crate) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: PartialEq> Choice<T> {
    pub fn words(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(word, _)| *word)
    }

    pub fn word_for(&self, choice: &T) -> &'static str {
        let (word, _) = self.0.iter().find(|(_, other)| other == choice).expect("a listed choice");
        word
    }
}

impl<T: Copy + PartialEq> Kind for Choice<T> {
    type Parsed = T;

    fn expected(&self) -> String {
        let words: Vec<_> = self.words().map(|word| format!("\"{word}\"")).collect();
        format!("one of {}", words.join(", "))
    }

    fn parse(&self, value: &Value) -> Option<T> {
        let given = value.as_str()?;
        let (_, choice) = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(given))?;
        Some(*choice)
    }

    fn write(&self, choice: &T) -> Value {
        self.word_for(choice).into()
    }

    fn schema(&self) -> Json {
        let words: Vec<_> = self.words().collect();
        json!({ "enum": words })
    }

    fn help(&self, found: &Value) -> Option<String> {
        let near = nearest(found.as_str()?, self.words())?;
        Some(format!("did you mean \"{near}\"?"))
    }
}

/// A list of any length. A lone value counts as a list of one.
pub(crate) struct List<K>(pub K);

impl<K: Kind> List<K> {
    pub fn with_length(self, lengths: RangeInclusive<usize>, refusal: Refusal) -> BoundedList<K> {
        BoundedList { list: self, lengths, refusal }
    }

    pub fn not_empty(self, help: &str) -> BoundedList<K> {
        self.with_length(1..=NO_LIMIT, Refusal::new("is empty").help(help))
    }

    fn schema_for(&self, lengths: &RangeInclusive<usize>) -> Json {
        let mut array = json!({ "type": "array", "items": self.0.schema() });
        if *lengths.start() > 0 {
            array["minItems"] = json!(lengths.start());
        }
        if *lengths.end() < NO_LIMIT {
            array["maxItems"] = json!(lengths.end());
        }
        if lengths.contains(&1) { json!({ "anyOf": [self.0.schema(), array] }) } else { array }
    }
}

impl<K: Kind> Kind for List<K> {
    type Parsed = Vec<K::Parsed>;

    fn expected(&self) -> String {
        format!("a list in which each item is {}", self.0.expected())
    }

    fn parse(&self, value: &Value) -> Option<Self::Parsed> {
        match value {
            Value::Array(items) => items.iter().map(|item| self.0.parse(item)).collect(),
            lone => Some(vec![self.0.parse(lone)?]),
        }
    }

    fn write(&self, items: &Self::Parsed) -> Value {
        Value::Array(items.iter().map(|item| self.0.write(item)).collect())
    }

    fn schema(&self) -> Json {
        self.schema_for(&(0..=NO_LIMIT))
    }
}

/// A list that is refused, in words of its own, unless it has one of some lengths.
pub(crate) struct BoundedList<K> {
    list: List<K>,
    lengths: RangeInclusive<usize>,
    refusal: Refusal,
}

impl<K: Kind> Kind for BoundedList<K> {
    type Parsed = Vec<K::Parsed>;

    fn expected(&self) -> String {
        self.list.expected()
    }

    fn parse(&self, value: &Value) -> Option<Self::Parsed> {
        self.list.parse(value)
    }

    fn write(&self, items: &Self::Parsed) -> Value {
        self.list.write(items)
    }

    fn schema(&self) -> Json {
        self.list.schema_for(&self.lengths)
    }

    fn refusal(&self, items: &Self::Parsed) -> Option<&Refusal> {
        if self.lengths.contains(&items.len()) { None } else { Some(&self.refusal) }
    }
}

/// Writes text that spells an integer as that integer.
pub(crate) fn integer_or_string(text: &str) -> Value {
    match text.parse::<i64>() {
        Ok(number) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}
