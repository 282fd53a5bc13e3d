//! One column of the sample.

use std::ops::Range;

use ahash::AHashSet;
use arrow_array::{Array, LargeStringArray, RecordBatch};
use arrow_schema::{DataType, Schema};
use xdl_data::{Form, RawColumn, ValueType};

use super::words::{is_within, says, words};
use super::written_numbers::WrittenNumbers;
use crate::error::shown;

/// What strings are joined with to make a list.
const SEPARATORS: [&str; 6] = ["\u{2}", "|", ";", ",", "^", " "];

pub(super) struct Profile {
    pub name: String,
    pub words: Vec<String>,
    /// `None` if it has no value, or a shape that has no meaning.
    pub kind: Option<ValueType>,
    pub form: Form,
    pub separator: Option<&'static str>,
    /// Whether its strings are such as "[1, 2]".
    pub is_text_list: bool,
    pub padding: Option<Padding>,
    /// Whether some files lack it.
    pub is_optional: bool,
    /// Why no feature could read it, and why none could as numbers.
    pub flaw: Option<String>,
    pub flaw_as_numbers: Option<String>,
    /// The largest weight, if the column is a map from ids to weights.
    pub largest_weight: f64,
    /// A list's values.
    pub raw: Option<RawColumn>,
    /// Each row's share of the values, which are there in each meaning that all of them have.
    pub spans: Vec<Range<usize>>,
    pub ids: Option<Vec<Option<u64>>>,
    pub numbers: Option<Vec<Option<f64>>>,
    /// The values that are not null, and the distinct ones.
    pub present: usize,
    pub distinct: usize,
    /// For strings, the mean number of words in one, and one of them.
    pub mean_words: f64,
    pub example: String,
}

/// What a column's lists are padded with.
#[derive(Clone)]
pub(super) struct Padding {
    pub values: Vec<String>,
    /// The column that shows where it is, if that is another.
    pub column: Option<String>,
    /// The length of each row without it.
    pub lengths: Vec<usize>,
    /// Whether it shows that the lists are no vectors.
    pub is_clear: bool,
}

fn add_names(names: &mut Vec<String>, name: String, kind: &DataType) {
    match kind {
        DataType::Struct(fields) => {
            for field in fields {
                add_names(names, format!("{name}.{}", field.name()), field.data_type());
            }
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => add_names(names, name, item.data_type()),
        _ => names.push(name),
    }
}

/// A struct's fields are columns of their own.
pub(super) fn column_names(schema: &Schema) -> Vec<String> {
    let mut names = Vec::new();
    for field in schema.fields() {
        add_names(&mut names, field.name().clone(), field.data_type());
    }
    names
}

/// A separator that many of the strings hold, between pieces that are not prose.
fn separator(texts: &LargeStringArray) -> Option<&'static str> {
    let texts: Vec<_> = texts
        .iter()
        .flatten()
        .step_by(1 + texts.len() / 4096)
        .filter(|text| !text.is_empty())
        .collect();
    SEPARATORS.into_iter().find(|&separator| {
        let pieces = || texts.iter().flat_map(|text| text.trim().split(separator)).map(str::trim);
        let is_code = |piece: &str| match separator {
            " " => piece.contains(|letter: char| letter.is_ascii_digit()) && !piece.contains(':'),
            "," | ";" => !piece.contains(' '),
            _ => true,
        };
        10 * texts.iter().filter(|text| text.trim().contains(separator)).count() > texts.len()
            && 10 * pieces().filter(|piece| is_code(piece)).count() > 9 * pieces().count()
    })
}

impl Profile {
    /// Profiles each column but the label.
    pub fn all(
        rows: &RecordBatch,
        names: &[String],
        label: &str,
        in_some_files: &[String],
    ) -> Vec<Profile> {
        let mut profiles = Vec::new();
        let mut taken = AHashSet::from([label]);
        // Of two columns with one name, training reads the first.
        for name in names.iter().filter(|name| taken.insert(name)) {
            let is_optional = in_some_files.iter().any(|top| is_within(name, top));
            profiles.push(Profile { is_optional, ..Profile::new(rows, name) });
        }
        profiles
    }

    /// A column with no values.
    pub fn empty(name: &str) -> Profile {
        Profile {
            name: name.into(),
            words: words(name),
            kind: None,
            form: Form::Single,
            separator: None,
            is_text_list: false,
            padding: None,
            is_optional: false,
            flaw: None,
            flaw_as_numbers: None,
            largest_weight: 0.0,
            raw: None,
            spans: Vec::new(),
            ids: None,
            numbers: None,
            present: 0,
            distinct: 0,
            mean_words: 0.0,
            example: String::new(),
        }
    }

    pub fn new(rows: &RecordBatch, name: &str) -> Profile {
        let mut profile = Profile::empty(name);
        let Ok(raw) = RawColumn::of(rows, name) else { return profile };
        let Some(kind) = raw.kind else { return profile };
        profile.take_values(&raw, rows.num_rows());
        match raw.largest_weight() {
            Ok(weight) => profile.largest_weight = weight,
            Err(bad) => {
                profile.flaw =
                    Some(format!("it is a map whose values are no weights: {}", bad.message))
            }
        }
        if name.is_empty() {
            profile.flaw = Some("it has no name, like an index that pandas has saved".into());
        }
        let is_text = kind.value == ValueType::String && kind.form == Form::Single;
        if raw.looks_like_text_lists() {
            profile.take_text_lists(&raw, rows.num_rows());
        } else if is_text && let Some(texts) = raw.texts() {
            profile.take_strings(&raw, &texts);
        } else if kind.form == Form::List {
            profile.raw = Some(raw);
        }
        profile.count_values();
        profile
    }

    fn take_values(&mut self, raw: &RawColumn, rows: usize) {
        self.kind = raw.kind.map(|kind| kind.value);
        self.form = raw.kind.map_or(Form::Single, |kind| kind.form);
        self.spans = (0..rows).map(|row| raw.span(row)).collect();
        self.ids = raw.ids();
        self.numbers = raw.numbers();
    }

    /// As a column of real lists would be.
    fn take_text_lists(&mut self, raw: &RawColumn, rows: usize) {
        self.is_text_list = true;
        let lists = match raw.cut(true, None) {
            Ok(lists) => lists,
            Err(bad) => {
                self.flaw = Some(format!("{}; write it as real lists", bad.message));
                return;
            }
        };
        self.take_values(&lists, rows);
        if let Some(numbers) = &self.numbers {
            let has_points =
                |texts: LargeStringArray| texts.iter().flatten().any(|own| own.contains('.'));
            let are_floats = raw.texts().is_some_and(has_points);
            self.kind = Some(if are_floats { ValueType::Float64 } else { ValueType::Int64 });
            if numbers.iter().flatten().any(|number| number.fract() != 0.0) {
                self.ids = None;
            }
        }
        self.raw = Some(lists);
    }

    fn take_strings(&mut self, raw: &RawColumn, texts: &LargeStringArray) {
        let present = || texts.iter().flatten().filter(|text| !text.is_empty());
        let words = present().map(|text| text.split_whitespace().count()).sum::<usize>();
        self.mean_words = words as f64 / present().count().max(1) as f64;
        self.example = present().next().unwrap_or_default().into();
        if let Some(written) = WrittenNumbers::of(&self.words, texts) {
            self.numbers = Some(written.numbers);
            self.kind = Some(ValueType::Int64);
            if written.are_amounts {
                self.kind = Some(ValueType::Float64);
                self.ids = None;
            }
            self.flaw_as_numbers = written.unreadable.map(|text| {
                format!(
                    "it holds numbers, and {} does not read as one; write the column as numbers, with null for none",
                    shown(&text)
                )
            });
        } else if let Some(separator) = separator(texts)
            && let Ok(lists) = raw.cut(false, Some(separator))
        {
            self.take_values(&lists, texts.len());
            self.numbers = None;
            self.separator = Some(separator);
            self.raw = Some(lists);
        } else if self.sorted().is_empty() {
            // Words such as "none" read as no number, and are ids all the same.
            self.numbers = None;
        }
    }

    /// Has each string be one id, even if it looks like a list or an amount.
    pub fn take_as_ids(&mut self, rows: &RecordBatch) {
        let Ok(raw) = RawColumn::of(rows, &self.name) else { return };
        self.take_values(&raw, rows.num_rows());
        self.separator = None;
        self.is_text_list = false;
        self.count_values();
    }

    pub fn count_values(&mut self) {
        let values = self.keys();
        self.present = values.iter().flatten().count();
        self.distinct = values.iter().flatten().collect::<AHashSet<_>>().len();
    }

    /// A key for each value, which is equal for equal values.
    pub fn keys(&self) -> Vec<Option<u64>> {
        let bits =
            || self.numbers.iter().flatten().map(|number| number.map(f64::to_bits)).collect();
        self.ids.clone().unwrap_or_else(bits)
    }

    /// Whether the column's name has one of these words.
    pub fn says(&self, vocabulary: &[&str]) -> bool {
        says(&self.words, vocabulary)
    }

    /// The numbers that are there, rising.
    pub fn sorted(&self) -> Vec<f64> {
        let mut numbers: Vec<_> = self.numbers.iter().flatten().flatten().copied().collect();
        numbers.sort_unstable_by(f64::total_cmp);
        numbers
    }

    /// Whether the rows of two lists are equally long, where both have any.
    pub fn lines_up_with(&self, other: &Profile) -> bool {
        self.spans.len() == other.spans.len()
            && self
                .spans
                .iter()
                .zip(&other.spans)
                .all(|(a, b)| a.len() == b.len() || a.is_empty() || b.is_empty())
    }
}
