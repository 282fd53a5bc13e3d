//! One column of the sample.

use std::ops::Range;

use ahash::AHashSet;
use arrow_array::{Array, LargeStringArray, RecordBatch};
use xdl_batch::id;
use xdl_data::{Form, RawColumn, ValueType};

use super::words::words;

/// What strings are joined with to make a list.
const SEPARATORS: [&str; 6] = ["\u{2}", "|", ";", ",", "^", " "];

pub(super) struct Profile {
    pub name: String,
    pub words: Vec<String>,
    /// `None` if it has no value, or a shape that has no meaning.
    pub kind: Option<ValueType>,
    pub form: Form,
    pub separator: Option<&'static str>,
    /// Each row's share of the values, which are there in each meaning that all of them have.
    pub spans: Vec<Range<usize>>,
    pub ids: Option<Vec<Option<u64>>>,
    pub numbers: Option<Vec<Option<f64>>>,
    /// The values that are not null, and the distinct ones.
    pub present: usize,
    pub distinct: usize,
    /// Of strings: the mean number of words in one, and one of them.
    pub mean_words: f64,
    pub example: String,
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
    pub fn new(rows: &RecordBatch, name: &str) -> Profile {
        let mut profile = Profile {
            name: name.into(),
            words: words(name),
            kind: None,
            form: Form::Single,
            separator: None,
            spans: Vec::new(),
            ids: None,
            numbers: None,
            present: 0,
            distinct: 0,
            mean_words: 0.0,
            example: String::new(),
        };
        let Some((raw, kind)) =
            RawColumn::of(rows, name).ok().and_then(|raw| raw.kind.map(|kind| (raw, kind)))
        else {
            return profile;
        };
        (profile.kind, profile.form) = (Some(kind.value), kind.form);
        (profile.spans, profile.ids, profile.numbers) =
            ((0..rows.num_rows()).map(|row| raw.span(row)).collect(), raw.ids(), raw.numbers());
        if let Some(texts) = (kind.value == ValueType::String && kind.form == Form::Single)
            .then(|| raw.texts())
            .flatten()
        {
            let present = || texts.iter().flatten().filter(|text| !text.is_empty());
            profile.mean_words =
                present().map(|text| text.split_whitespace().count()).sum::<usize>() as f64
                    / present().count().max(1) as f64;
            profile.example = present().next().unwrap_or_default().into();
            separator(&texts).into_iter().for_each(|separator| profile.cut(&texts, separator));
        }
        let values = profile.keys();
        (profile.present, profile.distinct) = (
            values.iter().flatten().count(),
            values.iter().flatten().collect::<AHashSet<_>>().len(),
        );
        profile
    }

    fn cut(&mut self, texts: &LargeStringArray, separator: &'static str) {
        let mut pieces = Vec::new();
        for (span, text) in self.spans.iter_mut().zip(texts) {
            let first = pieces.len();
            pieces.extend(
                text.into_iter()
                    .filter(|text| !text.is_empty())
                    .flat_map(|text| text.split(separator))
                    .map(str::trim),
            );
            *span = first..pieces.len();
        }
        self.ids = Some(
            pieces
                .iter()
                .map(|piece| (!piece.is_empty()).then(|| id::of_bytes(piece.as_bytes())))
                .collect(),
        );
        (self.numbers, self.form, self.separator) = (None, Form::List, Some(separator));
    }

    /// Equal for equal values.
    pub fn keys(&self) -> Vec<Option<u64>> {
        let bits =
            || self.numbers.iter().flatten().map(|number| number.map(f64::to_bits)).collect();
        self.ids.clone().unwrap_or_else(bits)
    }

    pub fn says(&self, words: &[&str]) -> bool {
        self.words.iter().any(|word| {
            words.contains(&&**word)
                || word.strip_suffix('s').is_some_and(|one| one.len() > 1 && words.contains(&one))
        })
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
