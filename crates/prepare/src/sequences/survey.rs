//! What only the whole log can tell, gathered during the first pass.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt8Type};
use arrow_array::{Array, RecordBatch};
use xdl_data::RawColumn;

use super::events::{CARRIED, PART, TIME, USER};
use super::log::ids_of;
use super::moment::Moment;
use super::roles::Roles;
use super::stray_times::Days;
use crate::Error;

pub(super) struct Survey {
    /// The size of each output file, without negatives.
    pub part_rows: Vec<u64>,
    /// How many rows have no user or no time.
    pub unplaced: usize,
    /// The places in `--columns` of those that have held only ids so far, and so can be counted.
    pub countable: Vec<usize>,
    pub oldest: Option<Moment>,
    /// Of several at one time, the last in the log.
    pub newest: Option<Moment>,
    pub days: Days,
    /// Whether `--when` has held nothing but 0 and 1, or booleans, so that it can weigh the rows.
    pub is_when_a_flag: bool,
}

/// The places in `--columns` of those that `--counts` may count, as far as a sample shows. The user
/// has a counter anyway, no earlier event has a row's time, and a row's own `--when` is its outcome.
pub(super) fn countable(roles: &Roles, sample: &RecordBatch) -> Vec<usize> {
    let is_countable = |place: &usize| {
        let name = &roles.carried[*place];
        let is_own = *name == roles.by || *name == roles.clock.column;
        let is_outcome = roles.when.as_ref() == Some(name);
        roles.recent.is_some() && !is_own && !is_outcome && ids_of(&sample[name]).is_some()
    };
    (0..roles.histories).filter(is_countable).collect()
}

impl Survey {
    pub fn new(roles: &Roles, countable: Vec<usize>) -> Survey {
        let part_rows = vec![0; roles.clock.files().count()];
        let days = Days::new(roles);
        Survey {
            part_rows,
            unplaced: 0,
            countable,
            oldest: None,
            newest: None,
            days,
            is_when_a_flag: true,
        }
    }

    /// `events` are those of `rows`.
    pub fn add(
        &mut self,
        rows: &RecordBatch,
        events: &RecordBatch,
        roles: &Roles,
    ) -> Result<(), Error> {
        if let Some(when) = &roles.when {
            let numbers = RawColumn::of(rows, when)?.numbers().unwrap_or_default();
            self.is_when_a_flag &= numbers.iter().all(|own| [Some(0.0), Some(1.0)].contains(own));
        }
        for &part in events.column(PART).as_primitive::<UInt8Type>().values() {
            self.part_rows[usize::from(part)] += 1;
        }
        let times = events.column(TIME).as_primitive::<Decimal128Type>();
        let is_unplaced = |&row: &usize| events.column(USER).is_null(row) || times.is_null(row);
        self.unplaced += (0..events.num_rows()).filter(is_unplaced).count();
        self.countable.retain(|place| ids_of(events.column(CARRIED + place)).is_some());

        self.days.add(times);

        let known = || times.iter().enumerate().filter_map(|(row, time)| Some((time?, row)));
        if let Some((time, row)) = known().min()
            && self.oldest.as_ref().is_none_or(|oldest| time < oldest.time)
        {
            self.oldest = Some(Moment::new(time, rows, row)?);
        }
        if let Some((time, row)) = known().max()
            && self.newest.as_ref().is_none_or(|newest| time >= newest.time)
        {
            self.newest = Some(Moment::new(time, rows, row)?);
        }
        Ok(())
    }

    pub fn report(&self, roles: &Roles) {
        if self.unplaced > 0 {
            tracing::warn!(
                "{} rows have no \"{}\" or no time; they are kept, with empty histories",
                self.unplaced,
                roles.by
            );
        }
        let Some(recent) = &roles.recent else { return };
        for (place, name) in roles.carried[..roles.histories].iter().enumerate() {
            if self.countable.contains(&place) || *name == roles.by {
                continue;
            }
            let why = if *name == roles.clock.column {
                "is the time"
            } else if roles.when.as_ref() == Some(name) {
                "is each event's outcome"
            } else {
                "does not hold ids"
            };
            tracing::info!("\"{name}\" {why}, so it gets a history but no counters");
        }
        if !self.countable.contains(&0) || recent.is_off() {
            return;
        }
        if !roles.has_popularity {
            tracing::info!(
                "\"{}\" starts anew for each user, so items get no popularity; --recent overrules that",
                roles.clock.column
            );
        } else {
            let span = if recent.window.is_some() { &recent.text } else { "all of the past" };
            tracing::info!("the popularity of each \"{}\" covers {span}", roles.carried[0]);
        }
    }
}
