//! Finds a few times long after all others, such as a typing error's or a wrong clock's.
//!
//! The latest state would be as of that time: no item would have recent events, and no update
//! could follow.

use std::collections::BTreeMap;
use std::time::SystemTime;

use arrow_array::Decimal128Array;
use xdl_data::StateVersion;

use super::moment::Moment;
use super::roles::Roles;
use crate::Error;

/// Rows are long after all others if so many days before them have none.
const GAP_DAYS: i128 = 28;
/// No time zone is further ahead of this machine's clock.
const AHEAD_DAYS: i128 = 2;
/// In the year 2517. Later days count as this one, which bounds the memory.
const LAST_DAY: i128 = 200_000;
/// An update cannot be undone, so one row in this many is a stray even if it is not in the future.
const STRAY_ONE_IN: u64 = 10;

/// How many rows each day since 1970 has. It stays empty for a clock that only counts.
pub(super) struct Days {
    /// On the clock's scale.
    day: Option<i128>,
    rows: BTreeMap<i128, u64>,
}

fn day_of(time: i128, day: i128) -> i128 {
    (time / day).clamp(0, LAST_DAY)
}

impl Days {
    pub fn new(roles: &Roles) -> Days {
        Days { day: roles.clock.hour().map(|hour| 24 * hour), rows: BTreeMap::new() }
    }

    pub fn add(&mut self, times: &Decimal128Array) {
        let Some(day) = self.day else { return };
        for time in times.iter().flatten() {
            *self.rows.entry(day_of(time, day)).or_default() += 1;
        }
    }

    /// `newest` is the newest of these rows, and `stored` the state that an update goes on from.
    pub fn check(
        &self,
        newest: &Moment,
        stored: Option<StateVersion>,
        roles: &Roles,
    ) -> Result<(), Error> {
        // Without popularity, a stray time in a first run touches only its own user.
        let is_at_risk = roles.has_popularity || stored.is_some();
        let Some(day) = self.day.filter(|_| is_at_risk) else { return Ok(()) };
        let today = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() / 86_400);
        let all: u64 = self.rows.values().sum();
        let stored_rows = stored.map_or(0, |stored| stored.log_rows);
        let mut previous = stored.map(|stored| day_of(stored.newest, day));
        let mut later = all;
        for (&number, &rows) in &self.rows {
            let has_gap = previous.is_some_and(|previous| number - previous > GAP_DAYS);
            // A simulated log may well lie in the future, but then most of it does.
            let is_in_future =
                number > i128::from(today) + AHEAD_DAYS && 2 * later < all + stored_rows;
            let is_rare = stored.is_some() && STRAY_ONE_IN * later <= all;
            if has_gap && (is_in_future || is_rare) {
                return Err(refusal(later, newest, is_in_future, roles));
            }
            previous = previous.max(Some(number));
            later -= rows;
        }
        Ok(())
    }
}

fn refusal(rows: u64, newest: &Moment, is_in_future: bool, roles: &Roles) -> Error {
    let otherwise = if is_in_future {
        "; if the column only counts, start with `--recent none`"
    } else {
        "; if they are right, give them an update of their own"
    };
    Error::input(
        format!(
            "--time: {rows} row(s) are dated long after all others, up to {}",
            newest.shown(roles)
        ),
        format!(
            "mend their \"{}\", make it null, or leave them out{otherwise}",
            roles.clock.column
        ),
    )
}
