//! Plain numbers in text, told apart from the ids that look like them.

use xdl_batch::id::plain_integer;

/// Reads an integer, but only in the form that is the same id as a number and as a string.
pub(super) fn integer(text: &str) -> Option<i64> {
    let value = plain_integer(text.as_bytes())? as i64;
    (text.starts_with('-') == (value < 0)).then_some(value)
}

/// A number whose decimal mark is `mark`, and whose thousands may be grouped.
///
/// What may be an id is none: `042`, `+7`, `12e4567`, or more digits than a float keeps.
pub(super) fn number(text: &str, mark: char) -> Option<f64> {
    let is_negative = text.starts_with('-');
    let rest = text.strip_prefix('-').unwrap_or(text);
    let signed = |value: f64| if is_negative { -value } else { value };
    if rest.eq_ignore_ascii_case("inf") || rest.eq_ignore_ascii_case("infinity") {
        return Some(signed(f64::INFINITY));
    } else if !rest.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
        return None;
    }
    let (digits, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    let (whole, fraction) = match digits.split_once(mark) {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (digits, None),
    };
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
    let plain = format!("{}.{}{exponent}", groups().collect::<String>(), fraction.unwrap_or(""));
    plain.parse().ok().map(signed)
}
