//! What one cell's text can be.

use super::amount::{Amount, is_currency_symbol, is_dash};
use super::number::number;
use crate::DateOrder;
use xdl_data::parse_moment;

/// Whether the text means null in any column.
pub(super) fn is_null(text: &str) -> bool {
    matches!(text, "" | "NULL" | "\\N")
}

/// Whether the text means null among numbers, booleans or times. Among words, "NA" may be Namibia.
#[inline]
pub(super) fn is_missing(text: &str) -> bool {
    let has_digit_at_an_end = matches!(text.as_bytes(), [b'0'..=b'9', ..] | [.., b'0'..=b'9']);
    if has_digit_at_an_end {
        // LibreOffice's error cells.
        return text.len() == 7 && text.starts_with("Err:5");
    }
    text.len() <= 16 && is_word_for_missing(text)
}

fn is_word_for_missing(text: &str) -> bool {
    const WORDS: [&str; 12] =
        ["na", "n/a", "n.a.", "#n/a", "#nv", "nan", "null", "none", "<na>", "nat", "?", "."];
    let Some(first) = text.chars().next() else { return false };
    match first {
        // A spreadsheet's error, in any language, or a number too wide for its cell.
        '#' if text.ends_with(['!', '?']) && !text.contains(char::is_lowercase) => true,
        '#' if text.len() > 2 && text.bytes().all(|byte| byte == b'#') => true,
        'n' | 'N' | '#' | '<' | '?' | '.' => {
            WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
        }
        _ if first.is_ascii_alphabetic() => false,
        // An accountant's dash keeps its currency: "$ -".
        _ => {
            text.contains(is_dash)
                && text
                    .chars()
                    .all(|own| is_dash(own) || own.is_whitespace() || is_currency_symbol(own))
        }
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    let is = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is(["true", "t", "yes"]) { Some(true) } else { is(["false", "f", "no"]).then_some(false) }
}

/// A number, plain or dressed as an amount.
pub(super) fn quantity(text: &str, mark: char) -> Option<f64> {
    number(text, mark).or_else(|| Amount::parse(text)?.number(mark))
}

/// Whether the text is a number or an amount, with either decimal mark.
pub(super) fn is_quantity(text: &str) -> bool {
    quantity(text, '.').or_else(|| quantity(text, ',')).is_some()
}

/// Whether a header would hardly have it as a name.
pub(super) fn looks_like_data(text: &str) -> bool {
    if !text.contains(char::is_numeric) {
        return false;
    }
    let is_plain = || text.replace(',', ".").parse::<f64>().is_ok();
    let is_time = || DateOrder::ALL.iter().any(|&order| parse_moment(text, order).is_some());
    is_plain() || is_quantity(text) || is_time()
}
