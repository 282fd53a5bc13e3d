//! Dates such as a birth's or a release's, which a model can read only as the days since.

use ahash::AHashMap;
use arrow_array::RecordBatch;
use xdl_data::{Form, ValueType};
use xdl_spec::Elapsed;

use super::clock::{is_of_calendar, least_gap};
use super::elapsed::{DAY_SECONDS, elapsed_entry};
use super::features::UniqueNames;
use super::joins::{Joined, is_of_versions};
use super::profile::Profile;
use super::roles::{Choices, Role, WHY_NO_TIME};

/// What becomes of the joined tables' dates.
#[derive(Default)]
pub(super) struct Ages {
    pub elapsed: Vec<Elapsed>,
    /// The dates that are later than some row's own time.
    leaking: Vec<String>,
}

fn days_since(date: &str, clock: &str, names: &mut UniqueNames, taken: &[String]) -> Elapsed {
    let is_taken = |name: &str| taken.iter().any(|own| own == name);
    let name = names.take_unless(&format!("days_since_{date}"), is_taken);
    Elapsed { name, from: date.into(), to: clock.into(), unit_seconds: DAY_SECONDS }
}

/// Text or numbers may hold something else outside the sample.
fn is_date(rows: &RecordBatch, name: &str) -> bool {
    let own = Profile::new(rows, name);
    let is_typed = matches!(own.kind, Some(ValueType::Date | ValueType::Timestamp));
    is_typed && own.form == Form::Single && !is_of_versions(&own)
}

impl Ages {
    /// `taken` are the names of all other columns.
    pub fn find(joined: &Joined, taken: &[String]) -> Ages {
        let mut ages = Ages::default();
        let Some(clock) = &joined.clock else { return ages };
        let mut new_names = UniqueNames::default();
        let names = joined.joins.iter().flat_map(|join| join.names());
        for date in names.filter(|name| is_date(&joined.rows, name)) {
            let Some(gap) = least_gap(&joined.rows, &date, clock) else { continue };
            if gap < 0.0 {
                ages.leaking.push(date);
            } else {
                ages.elapsed.push(days_since(&date, clock, &mut new_names, taken));
            }
        }
        ages
    }

    /// The roles of the dates. The days since get theirs as any column does.
    pub fn roles(&self, choices: &Choices) -> AHashMap<String, Role> {
        let mut roles = AHashMap::new();
        for date in &self.leaking {
            let why = "it is later than some rows' own time, so it would leak their future";
            roles.insert(date.clone(), Role::LeftOut(why.into()));
        }
        for Elapsed { name, from, .. } in &self.elapsed {
            roles.insert(from.clone(), Role::Moment);
            if choices.drop.contains(from) {
                let why = "--drop names the time that it is worked out from";
                roles.insert(name.clone(), Role::LeftOut(why.into()));
            }
        }
        roles.retain(|name, _| !choices.keep.contains(name));
        roles
    }
}

/// Tells, for each date that is left out, how the model can read it. `clock` has each row's time.
pub(super) fn hint_at_elapsed(profiles: &[Profile], roles: &mut [Role], clock: &str) {
    let taken: Vec<_> = profiles.iter().map(|own| own.name.clone()).collect();
    let mut new_names = UniqueNames::default();
    for (own, role) in profiles.iter().zip(roles) {
        let Role::LeftOut(why) = role else { continue };
        if why == WHY_NO_TIME && own.name != clock && is_of_calendar(own) {
            let entry = elapsed_entry(&days_since(&own.name, clock, &mut new_names, &taken));
            *why = format!(
                "it is a time, which --keep would make an id; if it is known before the event, read the days since with [elapsed] {entry}"
            );
        }
    }
}
