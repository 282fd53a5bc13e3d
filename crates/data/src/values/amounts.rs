//! A number as a spreadsheet shows it: `$1,200.50`, `12%`, or a dash for none.

const CURRENCIES: [char; 9] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺', '₪'];
const NO_NUMBER: [&str; 13] =
    ["", "-", "--", "–", "—", "?", "na", "<na>", "n/a", "#n/a", "null", "none", "\\n"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Number(f64),
    Absent,
    Invalid,
}

impl Amount {
    /// A currency sign is dropped, and `12%` is 0.12, as in a spreadsheet.
    pub fn parse(text: &str) -> Amount {
        let text = text.trim();
        match text.parse::<f64>().ok().or_else(|| with_signs(text)) {
            Some(number) if number.is_nan() => Amount::Absent,
            Some(number) => Amount::Number(number),
            None if NO_NUMBER.iter().any(|word| word.eq_ignore_ascii_case(text)) => Amount::Absent,
            None => Amount::Invalid,
        }
    }

    pub fn is_unit(letter: char) -> bool {
        letter == '%' || CURRENCIES.contains(&letter)
    }
}

fn with_signs(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix('-');
    let rest = unsigned.unwrap_or(text);
    let after_currency = rest.strip_prefix(CURRENCIES);
    let digits = after_currency.or_else(|| rest.strip_suffix(Amount::is_unit)).unwrap_or(rest);
    let digits = digits.trim();
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    // Elsewhere a comma may be a decimal one, or lie between the items of a list.
    let may_group = after_currency.is_some() || !fraction.is_empty();
    if digits.contains(',') && !(may_group && is_grouped(whole) && !fraction.contains(',')) {
        return None;
    }
    let number = digits.replace(',', "").parse::<f64>().ok().filter(|number| number.is_finite())?;
    let number = if rest.ends_with('%') { number / 100.0 } else { number };
    match unsigned {
        Some(_) if number.is_sign_negative() => None,
        Some(_) => Some(-number),
        None => Some(number),
    }
}

fn is_grouped(whole: &str) -> bool {
    let mut groups = whole.trim_start_matches('-').split(',');
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()))
        && groups.all(|group| group.len() == 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_read_only_where_it_has_one_meaning() {
        let numbers =
            [("$1,200.50", 1200.5), ("-$3", -3.0), ("$-3", -3.0), ("12 %", 0.12), ("4.5€", 4.5)];
        for (text, number) in numbers {
            assert_eq!(Amount::parse(text), Amount::Number(number), "{text}");
        }
        for text in [" - ", "—", "N/A", "nan"] {
            assert_eq!(Amount::parse(text), Amount::Absent, "{text}");
        }
        for text in ["1,200", "3,5", "1,200 €", "1.200,50", "$1,20", "$", "--3", "Total"] {
            assert_eq!(Amount::parse(text), Amount::Invalid, "{text}");
        }
    }
}
