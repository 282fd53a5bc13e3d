//! What one cell's text can be.

use xdl_batch::id::plain_integer;
use xdl_data::ListItem;

use super::Cell;
use super::amount::{Amount, is_currency_symbol, is_dash};
use crate::DateOrder;
use crate::times::parse_moment;

/// In any column.
pub(super) fn is_null(text: &str) -> bool {
    matches!(text, "" | "NULL" | "\\N")
}

/// Only among numbers, booleans or times: "NA" is also Namibia.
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

/// Only in the form that reads as the same id whether it is kept as a number or as a string.
pub(super) fn integer(text: &str) -> Option<i64> {
    let value = plain_integer(text.as_bytes())? as i64;
    (text.starts_with('-') == (value < 0)).then_some(value)
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    let is = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is(["true", "t", "yes"]) { Some(true) } else { is(["false", "f", "no"]).then_some(false) }
}

/// A number whose decimal mark is `mark`, and whose thousands may be grouped.
///
/// What may be an id is none: `042`, `+7`, `12e4567`, or more digits than a float keeps.
pub(super) fn number(text: &str, mark: char) -> Option<f64> {
    let (is_negative, rest) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let signed = |value: f64| if is_negative { -value } else { value };
    if rest.eq_ignore_ascii_case("inf") || rest.eq_ignore_ascii_case("infinity") {
        return Some(signed(f64::INFINITY));
    } else if !rest.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
        return None;
    }
    let (digits, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    let (whole, fraction) =
        digits.split_once(mark).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let groups = || whole.split([if mark == '.' { ',' } else { '.' }, '\'', '\u{a0}', '\u{202f}']);
    let is_grouped = groups().count() > 1;
    let fits = |(at, group): (usize, &str)| {
        is_digits(group)
            && (!is_grouped || group.len() == 3 || (at == 0 && (1..3).contains(&group.len())))
    };
    let may_be_id = (whole.len() > 1 && whole.starts_with('0'))
        || (fraction.is_none()
            && (whole.len() > 15 && !is_grouped
                || !exponent.is_empty() && !exponent.contains(['+', '-'])));
    if may_be_id || !groups().enumerate().all(fits) || !fraction.is_none_or(is_digits) {
        return None;
    } else if mark == '.' && !is_grouped {
        return rest.parse().ok().map(signed);
    }
    format!("{}.{}{exponent}", groups().collect::<String>(), fraction.unwrap_or(""))
        .parse()
        .ok()
        .map(signed)
}

/// A number, plain or dressed as an amount.
pub(super) fn quantity(text: &str, mark: char) -> Option<f64> {
    number(text, mark).or_else(|| Amount::parse(text)?.number(mark))
}

/// With either decimal mark.
pub(super) fn is_quantity(text: &str) -> bool {
    quantity(text, '.').or_else(|| quantity(text, ',')).is_some()
}

pub(super) fn item_cell<'a>(item: &'a ListItem) -> Cell<'a> {
    item.text().map_or(Cell::Null, Cell::Loose)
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
