//! Numbers as people and spreadsheets dress them: `$5`, `5,00 €`, `(5.00)`, `12%`, `１２`.

use super::number::{integer, number};

const SYMBOLS: &str = "$€£¥₹₩₽₺₪₫₱₴₦฿₡₲₵₸₼₾₭₮₿¢¤円元원";
/// What stands before a dollar sign to say whose it is.
const DOLLARS: [&str; 12] = ["US", "CA", "AU", "NZ", "HK", "NT", "MX", "SG", "R", "A", "C", "S"];
/// These count only with a space beside them: `USD5` may be a product's code.
const CODES: [&str; 32] = [
    "USD", "EUR", "GBP", "JPY", "CNY", "RMB", "INR", "CHF", "CAD", "AUD", "NZD", "BRL", "MXN",
    "KRW", "RUB", "SEK", "NOK", "DKK", "PLN", "CZK", "HUF", "HKD", "SGD", "IDR", "ZAR", "kr.",
    "kr", "zł", "Kč", "Rs.", "Rs", "Rp",
];
/// Where these lead, a comma groups thousands: `$1,200`.
const WITH_POINT: [&str; 6] = ["$", "US$", "£", "¥", "₹", "₩"];
/// More digits after a plus make a telephone number.
const MOST_DIGITS_AFTER_PLUS: usize = 6;

pub(super) struct Amount {
    /// In ASCII, with its decimal mark and groups, and a `-` if it is negative.
    digits: String,
    pub currency: Option<String>,
    is_percent: bool,
    has_point_for_mark: bool,
    /// `+44` and `(415)` are numbers only among others that plainly are.
    pub may_be_id: bool,
}

pub(super) fn is_dash(character: char) -> bool {
    matches!(character, '-' | '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{fe58}' | '\u{fe63}')
        || matches!(character, '\u{ff0d}' | '\u{30fc}' | '\u{2500}')
}

pub(super) fn is_currency_symbol(character: char) -> bool {
    SYMBOLS.contains(character)
}

pub(super) fn is_currency(text: &str) -> bool {
    CODES.contains(&text) || leading_currency(text) == Some(text)
}

/// The ASCII form of a full-width character, a dash or a space.
fn narrowed(character: char) -> char {
    match character {
        '\u{ff01}'..='\u{ff5e}' => char::from((character as u32 - 0xfee0) as u8),
        '\u{ffe1}' => '£',
        '\u{ffe5}' => '¥',
        '\u{ffe6}' => '₩',
        '\u{2019}' => '\'',
        _ if is_dash(character) => '-',
        _ if character.is_whitespace() => ' ',
        _ => character,
    }
}

fn leading_currency(text: &str) -> Option<&str> {
    let first = text.chars().next()?;
    if is_currency_symbol(first) {
        return Some(&text[..first.len_utf8()]);
    }
    let leads =
        |word: &str, next: char| text.strip_prefix(word).is_some_and(|rest| rest.starts_with(next));
    if let Some(country) = DOLLARS.iter().find(|country| leads(country, '$')) {
        return Some(&text[..=country.len()]);
    }
    CODES.into_iter().find(|code| leads(code, ' '))
}

fn trailing_currency(text: &str) -> Option<&str> {
    let last = text.chars().next_back()?;
    if is_currency_symbol(last) {
        return Some(&text[text.len() - last.len_utf8()..]);
    }
    let (_, word) = text.rsplit_once(' ')?;
    CODES.contains(&word).then_some(word)
}

impl Amount {
    /// Takes off a sign, a currency and a percent sign, each at most once and in any order.
    pub fn parse(text: &str) -> Option<Amount> {
        if text.len() > 64 {
            return None;
        }
        let narrow: String = text.chars().map(narrowed).collect();
        let mut rest = narrow.as_str();
        let mut sign = None;
        let mut currency = None;
        let mut has_point_for_mark = false;
        let mut is_percent = false;
        loop {
            rest = rest.trim();
            let has_unit = currency.is_some() || is_percent;
            if sign.is_none() && rest.starts_with(['-', '+']) {
                sign = rest.chars().next();
                rest = &rest[1..];
            } else if sign.is_none() && rest.starts_with('(') && rest.ends_with(')') {
                sign = Some('(');
                rest = &rest[1..rest.len() - 1];
            } else if sign.is_none() && rest.ends_with('-') && rest.contains(['.', ',']) {
                sign = Some('-');
                rest = &rest[..rest.len() - 1];
            } else if has_unit {
                break;
            } else if let Some(inner) = rest.strip_suffix('%') {
                is_percent = true;
                rest = inner;
            } else if let Some(own) = leading_currency(rest) {
                has_point_for_mark = WITH_POINT.contains(&own);
                currency = Some(own);
                rest = &rest[own.len()..];
            } else if let Some(own) = trailing_currency(rest) {
                currency = Some(own);
                rest = &rest[..rest.len() - own.len()];
            } else {
                break;
            }
        }
        if !rest.starts_with(|first: char| first.is_ascii_digit() || first == '.' || first == ',') {
            return None;
        }
        // "101 205 333" may be three ids, and "1 205,50" may not.
        let is_quantity = currency.is_some() || is_percent || rest.contains(['.', ',']);
        let may_be_id = !is_quantity && matches!(sign, Some('+' | '('));
        if may_be_id && rest.len() > MOST_DIGITS_AFTER_PLUS {
            return None;
        }
        let mut digits = if is_quantity { rest.replace(' ', "\u{a0}") } else { rest.to_owned() };
        if matches!(sign, Some('-' | '(')) {
            digits.insert(0, '-');
        }
        let currency = currency.map(str::to_owned);
        Some(Amount { digits, currency, is_percent, has_point_for_mark, may_be_id })
    }

    /// Whether it has a currency or a percent sign, and so is no id and no list.
    pub fn has_unit(&self) -> bool {
        self.currency.is_some() || self.is_percent
    }

    pub fn integer(&self) -> Option<i64> {
        if self.has_unit() { None } else { integer(&self.digits) }
    }

    /// Its value if the decimal mark is `mark`. 12% is 0.12, as in the sheet that showed it so.
    pub fn number(&self, mark: char) -> Option<f64> {
        if mark == ',' && self.has_point_for_mark && number(&self.digits, '.').is_some() {
            return if self.digits.contains(',') { None } else { number(&self.digits, ',') };
        }
        let value = number(&self.digits, mark)?;
        // Dividing would round a second time.
        if self.is_percent { format!("{value}e-2").parse().ok() } else { Some(value) }
    }
}
