//! The rows of a report that are not data: units below the header, totals, and footnotes.
//!
//! A word is never enough, since "Total" is also a brand. The row must stand out from the others.

use super::amount::is_currency;
use super::records::Record;
use super::scalar::{is_missing, is_null, is_quantity, looks_like_data, quantity};

const TOTALS: [&str; 28] = [
    "total",
    "totals",
    "subtotal",
    "sub-total",
    "sum",
    "average",
    "avg",
    "mean",
    "overall",
    "all",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "totale",
    "totaal",
    "totaux",
    "totales",
    "somme",
    "suma",
    "Итого",
    "Всего",
    "合計",
    "合计",
    "总计",
    "総計",
    "小計",
    "합계",
];
/// These are no brand and no title.
const PLAIN_TOTALS: [&str; 6] =
    ["subtotal", "sub-total", "sub total", "grand total", "totals", "小計"];
const UNITS: [&str; 56] = [
    "%", "#", "pct", "percent", "count", "pcs", "pieces", "units", "unit", "items", "qty", "id",
    "mg", "g", "kg", "t", "lb", "lbs", "oz", "mm", "cm", "m", "km", "in", "ft", "mi", "ml", "l",
    "ms", "s", "sec", "seconds", "min", "minutes", "h", "hours", "days", "years", "°c", "°f",
    "km/h", "m/s", "kwh", "kb", "mb", "gb", "bytes", "dollars", "euros", "cents", "0/1", "int",
    "float", "text", "string", "date",
];
/// What a row may have in place of numbers, and still be data.
const PLACEHOLDERS: [&str; 6] = ["unknown", "missing", "other", "undefined", "error", "pending"];

fn is_blank(text: &str) -> bool {
    is_null(text) || is_missing(text)
}

fn is_one_of(text: &str, labels: &[&str]) -> bool {
    let text = text.trim_end_matches([':', '.']);
    labels.iter().any(|label| label.eq_ignore_ascii_case(text))
}

/// "Total", "TOTAL:", "Grand total", "Total (EUR)", "East Total".
fn is_total_label(text: &str) -> bool {
    let is_total = |word| is_one_of(word, &TOTALS);
    if text.len() > 40 {
        return false;
    }
    match (text.split_once(' '), text.rsplit_once(' ')) {
        (Some((first, _)), Some((_, last))) => is_total(first) || is_total(last),
        _ => is_total(text),
    }
}

fn is_unit(text: &str) -> bool {
    let is_bracketed = text.starts_with(['(', '[']) && text.ends_with([')', ']']);
    let bare = text.strip_prefix("in ").unwrap_or(text);
    (is_bracketed
        && text.contains(|own: char| {
            own.is_alphabetic() || own == '%' || !own.is_ascii() || own == '$'
        }))
        || is_currency(bare)
        || UNITS.contains(&bare.to_lowercase().as_str())
}

/// What a column holds in the table's first rows.
#[derive(Clone, Copy)]
struct Usual {
    /// Numbers or times, and nothing else.
    is_data: bool,
    is_words: bool,
    is_always_filled: bool,
}

pub(super) struct Margins {
    columns: Vec<Usual>,
}

impl Margins {
    /// From the first rows of a table with `width` columns.
    pub fn of<'a>(rows: impl Iterator<Item = &'a Record>, width: usize) -> Margins {
        let is_labelled =
            |row: &Record| row.fields().find(|own| !own.is_empty()).is_some_and(is_total_label);
        let is_plain = |row: &&Record| {
            row.len() >= width && (row.filled() > 1 || width == 1) && !is_labelled(row)
        };
        let mut rows: Vec<_> = rows.filter(is_plain).collect();
        // The last may be a row of sums without a label.
        if rows.len() > 2 {
            rows.pop();
        }
        let usual = |at: usize| {
            let values = || rows.iter().map(move |row| row.field(at)).filter(|own| !is_blank(own));
            let count = values().count();
            let is_data = count > 0 && values().all(looks_like_data);
            Usual {
                is_data,
                is_words: count > 0 && !is_data,
                is_always_filled: count > 0 && count == rows.len(),
            }
        };
        Margins { columns: (0..width).map(usual).collect() }
    }

    fn cells<'a>(&'a self, row: &'a Record) -> impl Iterator<Item = (&'a str, Usual)> + Clone {
        self.columns.iter().enumerate().map(|(at, usual)| (row.field(at), *usual))
    }

    /// Whether the row below the header gives units: it has words where the others have numbers.
    pub fn is_units(&self, row: &Record) -> bool {
        let filled = || self.cells(row).filter(|(text, _)| !is_blank(text));
        let over_data = || filled().filter(|(_, usual)| usual.is_data).map(|(text, _)| text);
        let is_value = |text: &str| {
            !is_unit(text)
                && (text.contains(char::is_numeric)
                    || PLACEHOLDERS.contains(&text.to_lowercase().as_str()))
        };
        if over_data().count() == 0 || over_data().any(is_value) {
            return false;
        }
        let lacks_words = self
            .cells(row)
            .any(|(text, usual)| usual.is_words && usual.is_always_filled && is_blank(text));
        over_data().count() > 1 || lacks_words || filled().all(|(text, _)| is_unit(text))
    }

    /// The column of a label such as "Total", if all else in the row is numbers or blank.
    fn label(&self, row: &Record) -> Option<usize> {
        let width = self.columns.len();
        let label = row.fields().position(is_total_label).filter(|&at| at < width && width > 1)?;
        let mut others = row.fields().enumerate().filter(|(at, _)| *at != label);
        others.all(|(_, text)| is_blank(text) || is_sum(text)).then_some(label)
    }

    /// Whether a row anywhere is plainly one of totals: its label stands among numbers, or names
    /// the group above it, or is "Subtotal" in a row that lacks the words which others have.
    #[inline]
    pub fn is_totals(&self, row: &Record, above: Option<&Record>) -> bool {
        let first = row.fields().find(|field| !field.is_empty()).unwrap_or_default();
        if first.ends_with(|last: char| last.is_ascii_digit()) || !is_total_label(first) {
            return false;
        }
        let Some(label) = self.label(row) else { return false };
        let lacks_words = self.lacks_words(row, label);
        let is_only_words = self.columns.iter().filter(|usual| usual.is_words).count() == 1;
        let ends_group = first
            .strip_suffix(" Total")
            .is_some_and(|group| above.is_some_and(|above| above.field(label) == group));
        // "all" may be one of a column's codes, beside 1, 2 and 3.
        (self.columns[label].is_data && !is_one_of(first, &["all"]))
            || (ends_group && (lacks_words || is_only_words))
            || (lacks_words && is_one_of(first, &PLAIN_TOTALS))
    }

    /// Whether a row has nothing in the other columns of words, and other rows have.
    fn lacks_words(&self, row: &Record, label: usize) -> bool {
        let others = self.cells(row).enumerate().filter(|(at, _)| *at != label);
        let mut words = others.map(|(_, cell)| cell).filter(|(_, usual)| usual.is_words);
        words.clone().any(|(_, usual)| usual.is_always_filled)
            && words.all(|(text, _)| is_blank(text))
    }

    /// Whether one of the last rows is a remark: "Exported on Monday", "(3 rows)".
    pub fn is_footnote(&self, row: &Record) -> bool {
        let text = row.field(0);
        let is_remark =
            text.contains(' ') && text.contains(char::is_alphabetic) && !looks_like_data(text);
        // A row that was cut short may begin with words too, unless its column has none.
        let is_out_of_place = self.columns[0].is_data
            || (row.len() == 1
                && (text.ends_with(')') && text.starts_with('(') || text.contains(": ")));
        self.columns.len() > 1 && row.filled() == 1 && is_remark && is_out_of_place
    }

    /// Whether one of the last rows may be of totals, so that the sums are worth taking.
    pub fn may_be_totals(&self, row: &Record) -> bool {
        let is_unlabelled = self.columns[0].is_always_filled
            && row.field(0).is_empty()
            && row.fields().all(|text| is_blank(text) || is_sum(text));
        is_unlabelled || self.label(row).is_some()
    }

    /// Whether such a row sums up those above it.
    pub fn sums_up(&self, row: &Record, sums: &Sums) -> bool {
        let filled = row.fields().zip(&sums.columns).filter(|(text, _)| is_sum(text));
        let Some(label) = self.label(row) else {
            return sums.rows > 2
                && filled.clone().all(|(text, sum)| sum.is_sum(text) || sum.is_mean(text))
                && filled.clone().any(|(text, sum)| sum.is_sum(text) && sum.is_far_above(text));
        };
        let text = row.field(label);
        let are_all_sums = filled.clone().all(|(text, sum)| sum.is_sum(text));
        let has_sum =
            filled.clone().any(|(text, sum)| sum.is_sum(text) && sum.is_unlike_largest(text));
        let has_means = filled.clone().all(|(text, sum)| sum.is_mean(text))
            && filled.clone().any(|(text, sum)| sum.is_unlike_largest(text));
        // "Mean Girls" is a title.
        let is_plain = is_one_of(text, &TOTALS) || is_one_of(text, &PLAIN_TOTALS);
        let is_new = is_plain && !sums.columns[label].has_label;
        let has_gap = self.cells(row).any(|(text, usual)| usual.is_always_filled && is_blank(text));
        (has_sum && (is_plain || has_gap || are_all_sums)) || (is_new && (has_means || has_gap))
    }
}

fn is_sum(text: &str) -> bool {
    is_quantity(text) || text.starts_with('=')
}

/// One column's numbers, read with one decimal mark.
#[derive(Clone, Copy, Default)]
struct Accumulator {
    sum: f64,
    largest: f64,
    count: u64,
}

#[derive(Clone, Default)]
struct Sum {
    /// The column read with a decimal point, and with a decimal comma.
    by_mark: [Accumulator; 2],
    /// Whether a row of data has a value such as "Total" here.
    has_label: bool,
}

impl Sum {
    fn any(&self, text: &str, is: impl Fn(f64, &Accumulator) -> bool) -> bool {
        ['.', ','].into_iter().zip(&self.by_mark).any(|(mark, numbers)| {
            numbers.count > 0 && quantity(text, mark).is_some_and(|value| is(value, numbers))
        })
    }

    /// A sheet adds up what it holds, and shows that rounded.
    fn is_sum(&self, text: &str) -> bool {
        text.starts_with('=') || self.any(text, |value, numbers| is_near(value, numbers.sum))
    }

    fn is_mean(&self, text: &str) -> bool {
        self.any(text, |value, numbers| is_near(value, numbers.sum / numbers.count as f64))
    }

    /// A sum of one value and zeros proves nothing.
    fn is_unlike_largest(&self, text: &str) -> bool {
        text.starts_with('=')
            || self.any(text, |value, numbers| !is_near(value.abs(), numbers.largest))
    }

    fn is_far_above(&self, text: &str) -> bool {
        text.starts_with('=')
            || self.any(text, |value, numbers| value.abs() > 1.25 * numbers.largest)
    }
}

fn is_near(value: f64, exact: f64) -> bool {
    (value - exact).abs() <= 0.005 + 0.001 * exact.abs()
}

/// What a table's rows add up to.
pub(super) struct Sums {
    columns: Vec<Sum>,
    rows: u64,
}

impl Sums {
    pub fn new(width: usize) -> Sums {
        Sums { columns: vec![Sum::default(); width], rows: 0 }
    }

    pub fn add(&mut self, row: &Record) {
        self.rows += 1;
        for (text, sum) in row.fields().zip(&mut self.columns) {
            if !text.contains(char::is_numeric) {
                sum.has_label |= !text.contains(' ') && is_total_label(text);
                continue;
            }
            for (mark, numbers) in ['.', ','].into_iter().zip(&mut sum.by_mark) {
                if let Some(value) = quantity(text, mark) {
                    numbers.sum += value;
                    numbers.largest = numbers.largest.max(value.abs());
                    numbers.count += 1;
                }
            }
        }
    }
}
