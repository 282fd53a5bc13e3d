//! Dates and times, as people and programs spell them.

use std::sync::LazyLock;

use chrono::format::{Item, Parsed, StrftimeItems, parse, parse_and_remainder};
use chrono::{Datelike, NaiveDate, NaiveTime};

/// How to read `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    pub const ALL: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

    pub fn name(self) -> &'static str {
        ["dmy", "mdy"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Since 1970, in UTC where the text has no offset.
    pub microseconds: i64,
    pub has_time: bool,
}

type Patterns = Vec<Vec<Item<'static>>>;

fn compile(patterns: &[&'static str]) -> Patterns {
    patterns.iter().map(|pattern| StrftimeItems::new(pattern).collect()).collect()
}

/// By order.
static DATES: LazyLock<[Patterns; 2]> = LazyLock::new(|| {
    let plain = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d.%m.%Y",
        "%d %B %Y",
        "%d-%B-%Y",
        "%B %d, %Y",
        "%B %d %Y",
        "%d-%B-%y",
    ];
    let own = [["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"], ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"]];
    own.map(|own| compile(&[&plain[..], &own].concat()))
});

static TIMES: LazyLock<Patterns> = LazyLock::new(|| {
    compile(&[
        "%H:%M:%S%.f",
        "%H:%M:%S%.f %#z",
        "%H:%M:%S%.f UTC",
        "%H:%M",
        "%H:%M %#z",
        "%I:%M:%S%.f %p",
        "%I:%M %p",
    ])
});

pub fn parse_moment(text: &str, order: DateOrder) -> Option<Moment> {
    if !(6..=48).contains(&text.len()) {
        return None;
    }
    let (date, rest) = DATES[order as usize].iter().find_map(|pattern| {
        let mut parsed = Parsed::new();
        let rest = parse_and_remainder(&mut parsed, text, pattern.iter()).ok()?;
        // "1.2.3" is a version, and "4711-1-2" a part's number.
        // Warehouses write the end of the year 9999 for "never".
        let is_never = |date: &NaiveDate| date.year() == 9999 && date.month() == 12;
        let is_plausible = |date: &NaiveDate| (1800..2400).contains(&date.year()) || is_never(date);
        let date = parsed.to_naive_date().ok().filter(is_plausible)?;
        (rest.is_empty() || rest.starts_with(['T', ' ', ','])).then_some((date, rest))
    })?;
    let (time, offset) = match rest.trim_start_matches(['T', ' ', ',']) {
        "" if rest.is_empty() => (NaiveTime::MIN, 0),
        time => TIMES.iter().find_map(|pattern| {
            let mut parsed = Parsed::new();
            parse(&mut parsed, time, pattern.iter()).ok()?;
            Some((parsed.to_naive_time().ok()?, parsed.offset().unwrap_or(0)))
        })?,
    };
    let microseconds =
        date.and_time(time).and_utc().timestamp_micros() - i64::from(offset) * 1_000_000;
    Some(Moment { microseconds, has_time: !rest.is_empty() })
}

/// A time that reads alike in both orders, or in one only.
pub fn parse_plain_moment(text: &str) -> Option<Moment> {
    match DateOrder::ALL.map(|order| parse_moment(text.trim(), order)) {
        [Some(one), Some(other)] => (one == other).then_some(one),
        [one, other] => one.or(other),
    }
}
