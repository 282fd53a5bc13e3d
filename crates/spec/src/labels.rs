//! `positive` and `negative`: which of a label's values are 1, and which are 0.

use std::fmt;

use serde_json::{Value as Json, json};
use toml::Value;

use crate::kinds::{Kind, integer_or_string};

/// Some of the values that a label may have.
#[derive(Clone, Debug, PartialEq)]
pub enum LabelSet {
    /// The numbers that compare so with this one.
    Compared(Comparison, f64),
    OneOf(Vec<String>),
    AllBut(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    AtLeast,
    AtMost,
    Above,
    Below,
}

/// The longer signs come first.
const SIGNS: [(&str, Comparison); 4] = [
    (">=", Comparison::AtLeast),
    ("<=", Comparison::AtMost),
    (">", Comparison::Above),
    ("<", Comparison::Below),
];

impl Comparison {
    pub fn holds(self, number: f64, bound: f64) -> bool {
        match self {
            Comparison::AtLeast => number >= bound,
            Comparison::AtMost => number <= bound,
            Comparison::Above => number > bound,
            Comparison::Below => number < bound,
        }
    }
}

impl LabelSet {
    /// `>=4` is a comparison. `>50K` is a value, since no number follows its sign.
    pub fn parse(text: &str) -> LabelSet {
        let text = text.trim();
        for (sign, comparison) in SIGNS {
            let bound = text.strip_prefix(sign).and_then(|rest| rest.trim().parse::<f64>().ok());
            if let Some(bound) = bound.filter(|bound| bound.is_finite()) {
                return LabelSet::Compared(comparison, bound);
            }
        }
        match text.strip_prefix("!=") {
            Some(value) => LabelSet::AllBut(value.trim().into()),
            None => LabelSet::OneOf(vec![text.strip_prefix("==").unwrap_or(text).trim().into()]),
        }
    }

    pub(crate) fn to_value(&self) -> Value {
        match self {
            LabelSet::Compared(comparison, bound) => {
                let (sign, _) =
                    SIGNS.iter().find(|(_, own)| own == comparison).expect("all are listed");
                format!("{sign}{bound}").into()
            }
            LabelSet::AllBut(value) => format!("!={value}").into(),
            LabelSet::OneOf(values) => match &values[..] {
                [only] if LabelSet::parse(only) == *self => integer_or_string(only),
                _ => Value::Array(values.iter().map(|text| integer_or_string(text)).collect()),
            },
        }
    }
}

/// Writes the set as a model file has it.
impl fmt::Display for LabelSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_value().fmt(f)
    }
}

/// A [`LabelSet`] as a model file has it.
pub(crate) struct LabelValues;

impl Kind for LabelValues {
    type Parsed = LabelSet;

    fn expected(&self) -> String {
        "a value, a list of values, or a comparison such as \">=4\"".into()
    }

    fn parse(&self, value: &Value) -> Option<LabelSet> {
        let text = |value: &Value| match value {
            Value::String(text) if !text.trim().is_empty() => Some(text.clone()),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Some(value.to_string()),
            _ => None,
        };
        match value {
            Value::Array(values) if values.is_empty() => None,
            Value::Array(values) => {
                values.iter().map(text).collect::<Option<_>>().map(LabelSet::OneOf)
            }
            value => Some(LabelSet::parse(&text(value)?)),
        }
    }

    fn write(&self, set: &LabelSet) -> Value {
        set.to_value()
    }

    fn schema(&self) -> Json {
        json!({ "type": ["number", "string", "boolean", "array"] })
    }
}

/// Which labels are 1 and which are 0. If one set is given, every other value is of the other
/// class. If both are, any other value is an error.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classes {
    pub positive: Option<LabelSet>,
    pub negative: Option<LabelSet>,
}

impl Classes {
    /// The classes of labels that are -1 and 1. A 0 beside them is an error, since -1 may then mean
    /// "unknown".
    pub fn signed() -> Classes {
        let only = |value: &str| Some(LabelSet::OneOf(vec![value.into()]));
        Classes { positive: only("1"), negative: only("-1") }
    }

    /// Each key that is given, with its value.
    pub fn keys(&self) -> Vec<(&'static str, &LabelSet)> {
        let both = [("positive", &self.positive), ("negative", &self.negative)];
        both.into_iter().filter_map(|(key, set)| Some((key, set.as_ref()?))).collect()
    }

    pub fn are_given(&self) -> bool {
        self.positive.is_some() || self.negative.is_some()
    }
}
