//! What a column's values rule out, and so the narrowest type that holds them all.

use xdl_batch::id::padded_integer;

use super::amount::Amount;
use super::cell::Cell;
use super::column::{Column, Kind};
use super::number::{integer, number};
use super::scalar::{boolean, is_missing, is_null};
use crate::DateOrder;
use crate::error::shown;
use xdl_data::parse_moment;

const MARKS: [char; 2] = ['.', ','];

/// How numbers and dates are spelt, as far as the flags and the other columns tell.
pub(super) struct Conventions {
    pub decimal: Option<char>,
    pub dates: Option<DateOrder>,
    /// The mark that other columns prove.
    pub usual_mark: Option<char>,
    /// As a table has them where a comma is the decimal mark.
    pub has_semicolons: bool,
}

/// A value that can be read in two ways, and what to do about it.
pub(super) struct Doubt<'a> {
    pub value: &'a str,
    pub help: &'static str,
}

/// What tells numbers with a few words among them from ids.
#[derive(Clone, Default)]
struct Strays {
    numeric: u64,
    words: u64,
    first_word: Option<String>,
    /// Whether a value is a code such as `7801e8d9`.
    has_code: bool,
}

impl Strays {
    fn add(&mut self, text: &str) {
        if self.has_code {
            return;
        }
        let bytes = text.as_bytes();
        let has_digit = bytes.iter().any(u8::is_ascii_digit);
        if has_digit && !bytes.iter().any(u8::is_ascii_alphabetic) {
            self.numeric += 1;
        } else if has_digit && bytes.iter().all(u8::is_ascii_alphanumeric) {
            self.has_code = true;
        } else {
            self.words += 1;
            self.first_word.get_or_insert_with(|| shown(text));
        }
    }
}

/// What the values so far rule out.
#[derive(Clone, Default)]
pub(super) struct Scalars {
    pub has_value: bool,
    /// A JSON string such as "-", which is null only among other types.
    has_quoted_gap: bool,
    not_boolean: bool,
    /// "f" alone may be a sex, and "no" a language.
    truths: [bool; 2],
    has_short_word: bool,
    not_integer: bool,
    /// By decimal mark, and by order.
    not_number: [bool; 2],
    not_time: [bool; 2],
    has_point: bool,
    /// By decimal mark: whether a number has more than digits in groups.
    has_fraction: [bool; 2],
    has_time_of_day: bool,
    /// A value that the two marks or the two orders read differently.
    doubtful: Option<String>,
    has_sign: bool,
    not_sign: bool,
    /// Whether a value has a currency or a percent sign.
    has_unit: bool,
    /// The first two that differ.
    pub currencies: Vec<String>,
    /// `+44` and `(415)` are numbers only beside a negative, a fraction or a unit.
    has_possible_id: bool,
    has_negative: bool,
    strays: Strays,
}

impl Scalars {
    pub fn add(&mut self, cell: Cell) {
        match cell {
            Cell::Null | Cell::Quoted("") | Cell::Text("") | Cell::Folder("") => {}
            Cell::Loose(text) if is_null(text) || is_missing(text) => {}
            Cell::Loose(text) => self.add_loose(text),
            Cell::Quoted(text) if is_missing(text) => self.has_quoted_gap = true,
            Cell::Quoted(text) => {
                let has_unit = || Amount::parse(text).is_some_and(|amount| amount.has_unit());
                if self.may_be_number() && !has_unit() {
                    self.not_number = [true; 2];
                }
                self.not_boolean = true;
                self.not_integer = true;
                self.add_loose(text);
            }
            Cell::Plain(text) | Cell::Sign(text) => {
                self.add_plain(text);
                self.has_sign |= matches!(cell, Cell::Sign("-1"));
                self.not_sign |= !matches!(cell, Cell::Sign("-1" | "1"));
            }
            Cell::Folder(text) if integer(text).is_some() || matches!(text, "true" | "false") => {
                self.add_plain(text)
            }
            Cell::Folder(text) if padded_integer(text).is_some() => self.add_plain("0"),
            Cell::Text(_) | Cell::Folder(_) => {
                self.has_value = true;
                self.not_boolean = true;
                self.not_integer = true;
                self.not_number = [true; 2];
                self.not_time = [true; 2];
                self.strays.has_code = true;
            }
        }
    }

    fn may_be_number(&self) -> bool {
        self.not_number != [true; 2]
    }

    fn add_plain(&mut self, text: &str) {
        self.has_value = true;
        self.not_time = [true; 2];
        self.not_number[1] = true;
        self.not_boolean |= !matches!(text, "true" | "false");
        if integer(text).is_none() {
            self.not_integer = true;
            self.has_fraction = [true; 2];
        }
        // A float would round the id.
        let is_long = text.len() > 15 && !text.contains(['.', 'e', 'E']);
        self.not_number[0] |= is_long || text.parse::<f64>().is_err();
        self.strays.numeric += 1;
    }

    fn add_integer(&mut self, text: &str) {
        self.not_time = [true; 2];
        self.has_negative |= text.starts_with('-');
        if text.len() > 15 {
            self.not_number = [true; 2];
        }
        self.strays.numeric += 1;
    }

    fn add_loose(&mut self, text: &str) {
        self.has_value = true;
        if !self.not_boolean {
            match boolean(text) {
                Some(truth) => self.truths[usize::from(truth)] = true,
                None => self.not_boolean = true,
            }
            self.has_short_word |= text.len() < 4;
        }
        if integer(text).is_some() {
            return self.add_integer(text);
        }
        let is_open = self.not_number.map(|not| !not);
        let mut numbers = [0, 1].map(|at| is_open[at].then(|| number(text, MARKS[at])).flatten());
        if self.may_be_number()
            && numbers == [None; 2]
            && let Some(amount) = Amount::parse(text)
        {
            self.add_amount(&amount);
            if amount.integer().is_some() {
                return self.add_integer(text);
            }
            numbers = [0, 1].map(|at| is_open[at].then(|| amount.number(MARKS[at])).flatten());
        }
        if numbers == [None; 2] {
            self.strays.add(text);
        } else {
            self.strays.numeric += 1;
            self.has_point |= text.contains('.');
            for (has_fraction, mark) in self.has_fraction.iter_mut().zip(MARKS) {
                *has_fraction = *has_fraction
                    || text.len() > 19
                    || text.contains([mark, 'e', 'E', 'f', 'F', '\u{ff0e}', '\u{ff0c}']);
            }
        }
        self.not_integer = true;
        let times = [0, 1].map(|at| {
            if self.not_time[at] { None } else { parse_moment(text, DateOrder::ALL[at]) }
        });
        self.not_number = numbers.map(|own| own.is_none());
        self.not_time = times.map(|own| own.is_none());
        self.has_time_of_day |= times.iter().flatten().any(|moment| moment.has_time);
        if self.doubtful.is_none() && (numbers[0] != numbers[1] || times[0] != times[1]) {
            self.doubtful = Some(text.into());
        }
    }

    fn add_amount(&mut self, amount: &Amount) {
        self.has_unit |= amount.has_unit();
        self.has_possible_id |= amount.may_be_id;
        if let Some(currency) = &amount.currency
            && self.currencies.len() < 2
            && !self.currencies.contains(currency)
        {
            self.currencies.push(currency.clone());
        }
    }

    /// Whether the values are amounts such as `(1,200.50)`, which also read as tuples.
    pub fn are_fractions(&self) -> bool {
        self.has_point && self.may_be_number()
    }

    /// The decimal mark, if the values allow only one.
    pub fn proven_mark(&self) -> Option<char> {
        (self.not_integer && self.not_number[0] != self.not_number[1])
            .then(|| MARKS[usize::from(self.not_number[0])])
    }

    /// Which of two readings fits every value. If both do and they differ, the `usual` one.
    fn reading(
        &self,
        ruled_out: [bool; 2],
        chosen: Option<usize>,
        usual: Option<usize>,
        help: &'static str,
    ) -> Result<Option<usize>, Doubt<'_>> {
        let fits = |at: &usize| !ruled_out[*at] && chosen.is_none_or(|chosen| chosen == *at);
        match &self.doubtful {
            Some(value) if fits(&0) && fits(&1) => usual.map(Some).ok_or(Doubt { value, help }),
            _ => Ok((0..2).find(fits)),
        }
    }

    /// The mark with which every value is a number.
    fn decimal_mark(&self, conventions: &Conventions) -> Result<Option<char>, Doubt<'_>> {
        let value = self.doubtful.as_deref().unwrap_or_default();
        // "3,17" may as well be two ids, and "101,205,333" three.
        let may_be_list = match self.proven_mark() {
            Some(',') => conventions.usual_mark.is_none() || !conventions.has_semicolons,
            Some(_) => !self.has_point && value.contains(','),
            None => false,
        };
        if may_be_list && !self.has_unit && conventions.decimal.is_none() {
            return Err(Doubt {
                value,
                help: "if it is a number, pass --decimal , or --decimal .",
            });
        }
        let place = |mark| usize::from(mark == ',');
        // Without a sign of decimal commas, "1.250" is what it seems.
        let plain = (!value.contains(',')).then_some(0);
        let at = self.reading(
            self.not_number,
            conventions.decimal.map(place),
            conventions.usual_mark.map(place).or(plain),
            "pass --decimal , or --decimal .",
        )?;
        Ok(at.map(|at| MARKS[at]))
    }

    /// The order in which every value is a date.
    fn date_order(&self, conventions: &Conventions) -> Result<Option<DateOrder>, Doubt<'_>> {
        let chosen = conventions.dates.map(|order| order as usize);
        let at = self.reading(self.not_time, chosen, None, "pass --dates dmy or --dates mdy")?;
        Ok(at.map(|at| DateOrder::ALL[at]))
    }

    fn integer_kind(&self) -> Kind {
        if self.has_sign && !self.not_sign { Kind::Sign } else { Kind::Integer }
    }

    /// The narrowest column that holds the values.
    pub fn column(&self, conventions: &Conventions) -> Result<Column, Doubt<'_>> {
        let kind = if !self.has_value {
            if self.has_quoted_gap { Kind::Text } else { Kind::Null }
        } else if !self.not_boolean && (!self.has_short_word || self.truths == [true; 2]) {
            Kind::Boolean
        } else if !self.not_integer {
            let are_ids = self.has_possible_id && !self.has_negative;
            if are_ids { Kind::Text } else { self.integer_kind() }
        } else if let Some(decimal_mark) = self.decimal_mark(conventions)? {
            let is_whole = !self.has_unit && !self.has_fraction[usize::from(decimal_mark == ',')];
            let kind = if is_whole { Kind::Integer } else { Kind::Number };
            return Ok(Column { decimal_mark, ..Column::of(kind) });
        } else if let Some(date_order) = self.date_order(conventions)? {
            let kind = if self.has_time_of_day { Kind::Time } else { Kind::Date };
            return Ok(Column { date_order, ..Column::of(kind) });
        } else {
            Kind::Text
        };
        Ok(Column::of(kind))
    }

    /// A column of `kind` that reads the values as they are spelt. The second pass names any
    /// that does not fit.
    pub fn column_of(&self, kind: Kind, conventions: &Conventions) -> Result<Column, Doubt<'_>> {
        let mut column = Column::of(if kind == Kind::Integer { self.integer_kind() } else { kind });
        match kind {
            Kind::Integer | Kind::Number => {
                let likely = if conventions.has_semicolons { ',' } else { '.' };
                let likely = if self.has_point { '.' } else { likely };
                let told = conventions.decimal.or(conventions.usual_mark);
                column.decimal_mark = self.decimal_mark(conventions)?.or(told).unwrap_or(likely);
            }
            Kind::Date | Kind::Time => {
                let order = self.date_order(conventions)?.or(conventions.dates);
                column.date_order = order.unwrap_or(column.date_order);
            }
            _ => {}
        }
        Ok(column)
    }

    /// The count of words among many numbers, and the first of them.
    pub fn stray_words(&self) -> Option<(u64, &str)> {
        let Strays { numeric, words, first_word, has_code } = &self.strays;
        (!has_code && 3 * words < *numeric).then_some((*words, first_word.as_deref()?))
    }
}
