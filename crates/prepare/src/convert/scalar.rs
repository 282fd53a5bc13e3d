//! What one cell's text can be.

use xdl_batch::id::plain_integer;

use crate::times::parse_plain_moment;

/// In any column.
pub(super) fn is_null(text: &str) -> bool {
    matches!(text, "" | "NULL" | "\\N")
}

/// Only among numbers, booleans or times: "NA" is also Namibia.
pub(super) fn is_missing(text: &str) -> bool {
    text.len() <= 4
        && ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "?"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(text))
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
    let (is_negative, rest) =
        text.strip_prefix(['-', '\u{2212}']).map_or((false, text), |rest| (true, rest));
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

/// The items of a flat list as pandas or PostgreSQL writes it: `[1, 2]`, `['a', 'b']`, `{1,2}`; or as NumPy does: `[1 2]`.
pub(super) fn items(text: &str) -> Option<Vec<&str>> {
    let within = |open: char, close: char| text.strip_prefix(open)?.strip_suffix(close);
    let mut rest = within('[', ']').or_else(|| within('{', '}'))?.trim();
    let (mut items, is_spaced) = (Vec::new(), text.starts_with('[') && !rest.contains(','));
    while let Some(first) = rest.chars().next() {
        let (item, after) = if matches!(first, '"' | '\'') {
            rest[1..].split_once(first).filter(|(item, _)| !item.contains('\\'))?
        } else {
            let end = rest.find(|next: char| next == ',' || (is_spaced && next.is_whitespace()));
            let (item, after) = rest.split_at(end.unwrap_or(rest.len()));
            (!item.contains(['[', '{', ':'])).then_some((item.trim(), after))?
        };
        items.push(item);
        let after = after.trim_start();
        rest = after
            .strip_prefix(',')
            .or((is_spaced || after.is_empty()).then_some(after))?
            .trim_start();
    }
    Some(items)
}

/// Whether a header would hardly have it as a name.
pub(super) fn looks_like_data(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        && (text.replace(',', ".").parse::<f64>().is_ok() || parse_plain_moment(text).is_some())
}
