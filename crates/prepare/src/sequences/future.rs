//! Finds a few times far in the future, such as a typing error's or a wrong clock's.
//!
//! The latest state would be as of that time: no item would have recent events, and no update
//! could follow.

use std::time::SystemTime;

use arrow_array::{Decimal128Array, RecordBatch};

use super::moment::Moment;
use super::roles::Roles;
use crate::Error;

/// No time zone is further ahead of this machine's clock.
const AHEAD_HOURS: i128 = 48;
/// A log that runs on into the future without a longer gap is a simulation.
const GAP_HOURS: i128 = 28 * 24;

pub(super) struct FutureTimes {
    /// On the clock's scale, as all times here are.
    hour: i128,
    /// Where the future begins.
    start: i128,
    /// How many rows lie before it, and how many in it.
    past_rows: u64,
    future_rows: u64,
    newest_past: Option<i128>,
    oldest_future: Option<Moment>,
}

impl FutureTimes {
    /// `None` for a clock that only counts.
    pub fn new(roles: &Roles) -> Option<FutureTimes> {
        let hour = roles.clock.hour()?;
        let hours = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs() / 3600;
        Some(FutureTimes {
            hour,
            start: (i128::from(hours) + AHEAD_HOURS) * hour,
            past_rows: 0,
            future_rows: 0,
            newest_past: None,
            oldest_future: None,
        })
    }

    /// `times` are those of `rows`.
    pub fn add(&mut self, rows: &RecordBatch, times: &Decimal128Array) -> Result<(), Error> {
        for (row, time) in times.iter().enumerate() {
            let Some(time) = time else { continue };
            if time < self.start {
                self.past_rows += 1;
                self.newest_past = self.newest_past.max(Some(time));
                continue;
            }
            self.future_rows += 1;
            if self.oldest_future.as_ref().is_none_or(|oldest| time < oldest.time) {
                self.oldest_future = Some(Moment::new(time, rows, row)?);
            }
        }
        Ok(())
    }

    pub fn check(&self, roles: &Roles) -> Result<(), Error> {
        let Some(oldest) = &self.oldest_future else { return Ok(()) };
        let has_gap =
            self.newest_past.is_some_and(|past| oldest.time - past > GAP_HOURS * self.hour);
        if !has_gap || self.future_rows >= self.past_rows {
            return Ok(());
        }
        Err(Error::input(
            format!(
                "--time: {} row(s) are dated from {} on, which is in the future and long after all others",
                self.future_rows,
                oldest.shown(roles)
            ),
            format!("mend their \"{}\", make it null, or leave them out", roles.clock.column),
        ))
    }
}
