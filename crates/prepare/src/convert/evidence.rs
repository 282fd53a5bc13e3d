//! The first pass: the narrowest type that holds every value of a column.

use std::path::Path;

use super::builder::{Column, Kind};
use super::scalar::{boolean, integer, is_missing, is_null, items, number};
use super::{Cell, Convert, Fault, Names, Shape, Sink, no_rows};
use crate::times::parse_moment;
use crate::{DateOrder, Error, column, shown};

const MARKS: [char; 2] = ['.', ','];

/// What the values so far rule out.
#[derive(Clone, Default)]
struct Scalars {
    has_value: bool,
    not_boolean: bool,
    /// "f" alone may be a sex, and "no" a language.
    truths: [bool; 2],
    has_short_word: bool,
    not_integer: bool,
    /// By decimal mark, and by order.
    not_number: [bool; 2],
    not_time: [bool; 2],
    has_point: bool,
    has_time_of_day: bool,
    /// A value that the two marks or the two orders read differently.
    doubtful: Option<String>,
    has_sign: bool,
    not_sign: bool,
    /// The values that begin as a number does, and the others with the first of them.
    numeric: u64,
    words: (u64, Option<String>),
}

impl Scalars {
    fn add(&mut self, cell: Cell) {
        let text = match cell {
            Cell::Null | Cell::Quoted("") | Cell::Text("") => return,
            Cell::Loose(text) if is_null(text) || is_missing(text) => return,
            Cell::Loose(text) => text,
            Cell::Quoted(text) | Cell::Text(text) => {
                (self.not_boolean, self.not_integer, self.not_number) = (true, true, [true; 2]);
                self.not_time =
                    if matches!(cell, Cell::Text(_)) { [true; 2] } else { self.not_time };
                text
            }
            Cell::Plain(text) | Cell::Sign(text) => {
                (self.has_value, self.not_time, self.not_number[1]) = (true, [true; 2], true);
                self.not_boolean |= !matches!(text, "true" | "false");
                self.not_integer |= integer(text).is_none();
                // A float would round the id.
                let is_long = text.len() > 15 && !text.contains(['.', 'e', 'E']);
                self.not_number[0] |= is_long || text.parse::<f64>().is_err();
                self.has_sign |= matches!(cell, Cell::Sign("-1"));
                self.not_sign |= !matches!(cell, Cell::Sign("-1" | "1"));
                return;
            }
        };
        if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
            self.numeric += 1;
        } else {
            self.words.0 += 1;
            self.words.1.get_or_insert_with(|| shown(text));
        }
        self.has_value = true;
        if !self.not_boolean {
            boolean(text).inspect(|&truth| self.truths[usize::from(truth)] = true);
            self.not_boolean = boolean(text).is_none();
            self.has_short_word |= text.len() < 4;
        }
        if integer(text).is_some() {
            self.not_time = [true; 2];
            self.not_number = self.not_number.map(|not| not || text.len() > 15);
            return;
        }
        self.not_integer = true;
        self.has_point |= text.contains('.');
        let numbers =
            [0, 1].map(|at| if self.not_number[at] { None } else { number(text, MARKS[at]) });
        let times = [0, 1].map(|at| {
            if self.not_time[at] { None } else { parse_moment(text, DateOrder::ALL[at]) }
        });
        (self.not_number, self.not_time) =
            (numbers.map(|own| own.is_none()), times.map(|own| own.is_none()));
        self.has_time_of_day |= times.iter().flatten().any(|moment| moment.has_time);
        if self.doubtful.is_none() && (numbers[0] != numbers[1] || times[0] != times[1]) {
            self.doubtful = Some(text.into());
        }
    }

    /// `usual_mark` is what the other columns show. An error is a doubtful value, and the mend.
    fn kind(
        &self,
        options: &Convert,
        usual_mark: Option<char>,
    ) -> Result<Kind, (&str, &'static str)> {
        let fitting = |not: [bool; 2], chosen: Option<usize>, usual: Option<usize>, help| {
            let fits: Vec<_> =
                (0..2).filter(|&at| !not[at] && chosen.is_none_or(|chosen| chosen == at)).collect();
            match &self.doubtful {
                Some(value) if fits.len() == 2 => usual.map(Some).ok_or((value.as_str(), help)),
                _ => Ok(fits.first().copied()),
            }
        };
        let place = |mark| usize::from(mark == ',');
        let mark = || {
            // Without a sign of decimal commas, "1.250" is what it seems.
            let plain =
                self.doubtful.as_ref().is_some_and(|value| !value.contains(',')).then_some(0);
            fitting(
                self.not_number,
                options.decimal.map(place),
                usual_mark.map(place).or(plain),
                "pass --decimal , or --decimal .",
            )
        };
        Ok(if !self.has_value {
            Kind::Null
        } else if !self.not_boolean && (!self.has_short_word || self.truths == [true; 2]) {
            Kind::Boolean
        } else if !self.not_integer {
            if self.has_sign && !self.not_sign { Kind::Sign } else { Kind::Integer }
        } else if let Some(at) = mark()? {
            Kind::Number(MARKS[at])
        } else if let Some(at) = fitting(
            self.not_time,
            options.dates.map(|order| order as usize),
            None,
            "pass --dates dmy or --dates mdy",
        )? {
            if self.has_time_of_day {
                Kind::Time(DateOrder::ALL[at])
            } else {
                Kind::Date(DateOrder::ALL[at])
            }
        } else {
            Kind::Text
        })
    }

    /// The decimal mark, if the values allow only one.
    fn proven_mark(&self) -> Option<char> {
        (self.not_integer && self.not_number[0] != self.not_number[1])
            .then(|| MARKS[usize::from(self.not_number[0])])
    }
}

#[derive(Clone, Default)]
struct Evidence {
    whole: Scalars,
    /// Of the cells' items, for as long as every cell is in brackets.
    items: Scalars,
    has_plain_cell: bool,
    is_list: bool,
    /// The last row that gave it a value, from 1.
    row: u64,
}

#[derive(Default)]
pub(super) struct Survey {
    columns: Vec<Evidence>,
    rows: u64,
    /// As a table has them where a comma is the decimal mark.
    has_semicolons: bool,
}

impl Sink for Survey {
    const IS_FIRST_PASS: bool = true;

    fn note_separator(&mut self, separator: u8) {
        self.has_semicolons |= separator == b';';
    }

    fn put(&mut self, column: usize, shape: Shape, cells: &[Cell]) -> Result<(), Fault> {
        if column >= self.columns.len() {
            self.columns.resize(column + 1, Evidence::default());
        }
        let own = &mut self.columns[column];
        if std::mem::replace(&mut own.row, self.rows + 1) > self.rows {
            return Err(Fault("it gives one name twice".into(), "join the two, or rename one"));
        }
        own.is_list |= shape == Shape::List || cells.len() > 1;
        cells.iter().for_each(|&cell| own.whole.add(cell));
        match cells {
            _ if own.has_plain_cell => {}
            [Cell::Loose(text)] if is_null(text) || is_missing(text) => {}
            [Cell::Loose(text)] if let Some(items) = items(text) => {
                items.into_iter().for_each(|item| own.items.add(Cell::Loose(item)))
            }
            _ => own.has_plain_cell = true,
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), Error> {
        self.rows += 1;
        Ok(())
    }
}

impl Survey {
    pub fn columns(
        mut self,
        names: &Names,
        options: &Convert,
        first: &Path,
    ) -> Result<Vec<Column>, Error> {
        if self.rows == 0 || names.all.is_empty() {
            return Err(no_rows(first));
        }
        self.columns.resize(names.all.len(), Evidence::default());
        let text = options
            .text
            .iter()
            .map(|name| column(&names.all, name, "--text"))
            .collect::<Result<Vec<_>, _>>()?;
        let marks: Vec<_> = self.columns.iter().filter_map(|own| own.whole.proven_mark()).collect();
        let usual_mark =
            marks.first().copied().filter(|first| marks.iter().all(|mark| mark == first));
        let decide = |(name, own): (&String, &Evidence)| {
            if text.contains(&name) {
                return Ok(Column { kind: Kind::Text, is_list: own.is_list, is_bracketed: false });
            }
            let is_bracketed = own.whole.has_value && !own.has_plain_cell;
            let scalars = if is_bracketed { &own.items } else { &own.whole };
            // "3,17" may as well be two ids, and "101,205,333" three.
            let is_stray = options.decimal.is_none()
                && match scalars.proven_mark() {
                    Some(',') => usual_mark.is_none() || !self.has_semicolons,
                    Some(_) => {
                        !scalars.has_point
                            && scalars.doubtful.as_ref().is_some_and(|value| value.contains(','))
                    }
                    None => false,
                };
            let stray = || {
                (
                    scalars.doubtful.as_deref().unwrap_or_default(),
                    "if it is a number, pass --decimal , or --decimal .",
                )
            };
            let kind = if is_stray { Err(stray()) } else { scalars.kind(options, usual_mark) };
            let kind = kind.map_err(|(value, mend)| {
                let message = format!(
                    "{}: column \"{name}\" has values such as {}, which can be read in two ways",
                    first.display(),
                    shown(value)
                );
                Error::input(message, format!("{mend}, or keep it as strings with --text {name:?}"))
            })?;
            if let (Kind::Text, (count, Some(word))) = (kind, &scalars.words)
                && 10 * count < scalars.numeric
            {
                tracing::warn!(
                    "column \"{name}\" stays strings for {count} value(s) such as {word}; if it is numbers, empty those"
                );
            }
            Ok(Column { kind, is_list: own.is_list || is_bracketed, is_bracketed })
        };
        names.all.iter().zip(&self.columns).map(decide).collect()
    }
}
