//! The column that says when each row happened, which other times are compared with.

use arrow_array::RecordBatch;
use xdl_data::{Form, Joins, ValueType, parse_plain_moment, spells_date};
use xdl_spec::{Elapsed, LAST_TIME_PREFIX};

use super::profile::Profile;
use super::words::{AMOUNTS, IDS, THINGS, TIMES};

/// With fewer values, rising says nothing.
const LEAST_RISING: usize = 100;
/// With these, a column of small numbers counts time.
const COUNTED: &[&str] = &["week", "number", "no", "index"];
/// With these, a time is still that of the row itself.
const EVENTS: &[&str] = &["event", "log", "request", "impression", "action", "order", "utc"];

/// Seconds since 1970 or thousandths of them, or a date's digits.
fn has_stamps(own: &Profile) -> bool {
    let Some(numbers) = &own.numbers else { return false };
    let numbers = || numbers.iter().flatten();
    let are_in = |unit: &f64| numbers().all(|number| (3e8 * unit..4e9 * unit).contains(number));
    [1.0, 1e3, 1e6, 1e9].iter().any(are_in) || numbers().all(|&number| spells_date(number))
}

pub(super) fn has_moments(own: &Profile) -> bool {
    matches!(own.kind, Some(ValueType::Timestamp | ValueType::Date))
        || parse_plain_moment(&own.example).is_some()
}

/// For a column that is known to hold times: whether they are of the calendar, and not the number
/// of a day or an order.
pub(super) fn is_of_calendar(own: &Profile) -> bool {
    let numbers = own.sorted();
    let are_dates = !numbers.is_empty() && numbers.iter().all(|&number| spells_date(number));
    has_moments(own) || are_dates || numbers.last().is_some_and(|latest| *latest >= 1e8)
}

pub(super) fn is_time(own: &Profile) -> bool {
    // As in a log, whatever its name.
    let rises = || {
        let numbers: Vec<_> = own.numbers.iter().flatten().flatten().collect();
        let falls = numbers.windows(2).filter(|pair| pair[1] < pair[0]).count();
        let is_named = own.says(IDS) || own.says(THINGS) || own.says(AMOUNTS);
        !is_named && own.distinct >= LEAST_RISING && 10 * falls < own.distinct
    };
    has_moments(own) || (has_stamps(own) && (own.says(TIMES) || rises()))
}

/// Whether it holds numbers under a name such as `day` or `week_no`.
pub(super) fn counts_time(own: &Profile) -> bool {
    let is_unit = |word: &String| word == "week" || TIMES.contains(&word.as_str());
    let is_plain = |word: &String| is_unit(word) || COUNTED.contains(&word.as_str());
    own.numbers.is_some() && own.words.iter().any(is_unit) && own.words.iter().all(is_plain)
}

/// The columns that may hold each row's own time. `known` is the one that `xdl sequences` was given.
pub(super) fn clocks<'a>(profiles: &[&'a Profile], known: Option<&str>) -> Vec<&'a Profile> {
    if let Some(own) = profiles.iter().find(|own| Some(own.name.as_str()) == known) {
        return vec![own];
    }
    let singles = profiles.iter().copied().filter(|own| own.form == Form::Single);
    let singles = singles.filter(|own| own.present > 0 && !own.name.starts_with(LAST_TIME_PREFIX));
    singles.filter(|own| is_time(own) || counts_time(own)).collect()
}

/// Whether it is of the calendar, and named as the row's own time is: `event_time`, and not
/// `signup_date`.
pub(super) fn is_plain_clock(own: &Profile) -> bool {
    let is_plain =
        |word: &String| TIMES.contains(&word.as_str()) || EVENTS.contains(&word.as_str());
    is_of_calendar(own) && own.says(TIMES) && own.words.iter().all(is_plain)
}

/// The column with each row's time, if it is of the calendar and there is no doubt about it.
pub(super) fn calendar_clock(profiles: &[&Profile], known: Option<&str>) -> Option<String> {
    let mut clocks = clocks(profiles, known);
    clocks.retain(|own| is_plain_clock(own) || (known == Some(&own.name) && is_of_calendar(own)));
    if let [only] = clocks[..] { Some(only.name.clone()) } else { None }
}

/// The least of `to` minus `from` in any row. `None` if no row has both, or they are no times.
pub(super) fn least_gap(rows: &RecordBatch, from: &str, to: &str) -> Option<f64> {
    let gap = Elapsed { name: "\0gap".into(), from: from.into(), to: to.into(), unit_seconds: 1 };
    let joins = Joins::as_stored(&[], std::slice::from_ref(&gap)).ok()?;
    let rows = joins.add_all(rows).ok()?;
    Profile::new(&rows, &gap.name).sorted().first().copied()
}
