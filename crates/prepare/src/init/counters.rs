//! The counters of `xdl sequences --counts`: counts are amounts, and a time becomes the time since.

use ahash::{AHashMap, AHashSet};
use arrow_array::RecordBatch;
use xdl_data::Form;
use xdl_spec::{COUNT_PREFIX, Elapsed, LAST_TIME_PREFIX, POPULARITY_PREFIX};

use super::clock::{clocks, has_moments, is_of_calendar, least_gap};
use super::elapsed::DAY_SECONDS;
use super::features::UniqueNames;
use super::profile::Profile;
use super::roles::{Choices, Role, why_leak};
use super::signal::Label;
use super::text::quoted;
use super::words::{AMOUNTS, IDS, THINGS};
use crate::latest_state::LatestState;

/// A strong counter has this AUC alone.
const STRONG_AUC: f64 = 0.65;

#[derive(Default)]
pub(super) struct Counters {
    /// The counts and the popularities.
    pub counts: Vec<String>,
    pub elapsed: Vec<Elapsed>,
    /// The user, where it is known.
    user: Option<String>,
    /// The columns that the latest state lists, which are known to count only earlier events.
    listed: Vec<String>,
    /// For each counter, the column whose value in the row chooses what it counts.
    counted: AHashMap<String, String>,
}

/// What it takes to tell whether a column leaks the label.
struct LeakChecks<'a> {
    profiles: &'a [Profile],
    label: &'a Label,
    choices: &'a Choices,
}

/// Whether `name` is `count_X` beside `last_time_X`, or the reverse, or `popularity_X` beside both.
/// So counters are known by their names, also in a copy of the files.
fn is_counter(name: &str, prefix: &str, names: &[String]) -> bool {
    let Some(counted) = name.strip_prefix(prefix) else { return false };
    [COUNT_PREFIX, LAST_TIME_PREFIX]
        .iter()
        .all(|prefix| names.contains(&format!("{prefix}{counted}")))
}

pub(super) fn is_any_counter(name: &str, names: &[String]) -> bool {
    [COUNT_PREFIX, POPULARITY_PREFIX, LAST_TIME_PREFIX]
        .iter()
        .any(|prefix| is_counter(name, prefix, names))
}

/// The column that the counter `name` is of. A name may end in that of `--when`.
fn counted_column(name: &str, names: &[String], state: Option<&LatestState>) -> Option<String> {
    let mut tables = state.iter().flat_map(|state| &state.tables);
    if let Some(table) = tables.find(|table| table.columns.iter().any(|own| own == name)) {
        return table.key.last().cloned();
    }
    let rest = [COUNT_PREFIX, POPULARITY_PREFIX, LAST_TIME_PREFIX]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))?;
    let begins = |own: &&String| {
        rest.strip_prefix(*own).is_some_and(|ending| ending.is_empty() || ending.starts_with('_'))
    };
    names.iter().filter(begins).max_by_key(|own| own.len()).cloned()
}

impl LeakChecks<'_> {
    /// Why the counters of `column` would give the label away: they are those of the row's own value.
    fn why_counters_leak(&self, column: &String) -> Option<String> {
        let what = if *column == self.label.column {
            "which is the label"
        } else if self.choices.drop.contains(column) {
            "which --drop names"
        } else if self.choices.keep.contains(column) {
            return None;
        } else {
            why_leak(self.profiles.iter().find(|own| own.name == *column)?, self.label)?;
            "which would leak the label"
        };
        Some(format!("it tells of the row's own {}, {what}", quoted(column)))
    }
}

/// Whether most of the times in `last` are values of `clock` too.
fn has_times_of(clock: &Profile, last: &Profile) -> bool {
    let known: AHashSet<_> = clock.keys().into_iter().flatten().collect();
    let found = last.keys().into_iter().flatten().filter(|time| known.contains(time)).count();
    2 * found >= last.present
}

/// The only column that is of the type of the `last_time_` columns, and later than them in each row.
fn guess_clock(rows: &RecordBatch, names: &[String]) -> Option<Profile> {
    let profile = |name: &String| Profile::new(rows, name);
    let lasts = names.iter().filter(|name| is_counter(name, LAST_TIME_PREFIX, names)).map(profile);
    let lasts: Vec<_> = lasts.filter(|last| last.present > 0).collect();
    let follows = |own: &Profile, last: &Profile| {
        has_moments(own) == has_moments(last)
            && is_of_calendar(own) == is_of_calendar(last)
            && least_gap(rows, &last.name, &own.name).is_some_and(|gap| gap > 0.0)
    };
    let is_later = |own: &&Profile| lasts.iter().all(|last| follows(own, last));
    let may_be_time = |name: &&String| {
        !name.starts_with(xdl_spec::HISTORY_PREFIX) && !is_any_counter(name, names)
    };
    let profiles: Vec<_> = names.iter().filter(may_be_time).map(profile).collect();
    let mut found = clocks(&profiles.iter().collect::<Vec<_>>(), None);
    found.retain(is_later);
    if found.is_empty() {
        // Such as an order's number, whose name does not say that it is a time.
        let may_count = |own: &&Profile| {
            let is_named = own.says(IDS) || own.says(THINGS) || own.says(AMOUNTS);
            own.form == Form::Single
                && !is_named
                && lasts.iter().any(|last| has_times_of(own, last))
        };
        found = profiles.iter().filter(may_count).filter(is_later).collect();
    }
    if let [only] = found[..] { Some(profile(&only.name)) } else { None }
}

impl Counters {
    /// `names` are the data's own columns, and `taken` those with the joined ones.
    pub fn find(
        rows: &RecordBatch,
        names: &[String],
        taken: &[String],
        state: Option<&LatestState>,
    ) -> Counters {
        let is_count = |name: &&String| {
            is_counter(name, COUNT_PREFIX, names) || is_counter(name, POPULARITY_PREFIX, names)
        };
        let counts: Vec<_> = names.iter().filter(is_count).cloned().collect();
        if counts.is_empty() {
            return Counters::default();
        }
        let user = state.map(|state| state.by.clone());
        let tables = state.iter().flat_map(|state| &state.tables);
        let listed = tables.flat_map(|table| table.columns.clone()).collect();
        let counted_by = |name: &String| Some((name.clone(), counted_column(name, names, state)?));
        let counters = names.iter().filter(|name| is_any_counter(name, names));
        let counted = counters.filter_map(counted_by).collect();
        let clock = match state {
            Some(state) => Some(Profile::new(rows, &state.time)),
            None => guess_clock(rows, names),
        };
        let Some(clock) = clock else {
            tracing::warn!(
                "it is not clear which column is each row's time, so the {LAST_TIME_PREFIX} columns are not \
                 made into elapsed times; run init on the folder that `xdl sequences` wrote"
            );
            return Counters { counts, elapsed: Vec::new(), user, listed, counted };
        };
        let (unit, unit_seconds) =
            if is_of_calendar(&clock) { ("days", DAY_SECONDS) } else { ("time", 1) };
        let mut new_names = UniqueNames::default();
        let mut elapsed = Vec::new();
        for from in names.iter().filter(|name| is_counter(name, LAST_TIME_PREFIX, names)) {
            let wanted = format!("{unit}_since_{}", &from[LAST_TIME_PREFIX.len()..]);
            let name = new_names.take_unless(&wanted, |name| taken.iter().any(|own| own == name));
            elapsed.push(Elapsed {
                name,
                from: from.clone(),
                to: clock.name.clone(),
                unit_seconds,
            });
        }
        Counters { counts, elapsed, user, listed, counted }
    }

    /// Whether the model would read this column as a counter, or work one out from it.
    pub fn has(&self, name: &str) -> bool {
        self.counts.iter().any(|count| count == name)
            || self.elapsed.iter().any(|own| own.name == name || own.from == name)
    }

    /// Whether the model reads a counter that ranks the rows well by itself.
    pub fn has_strong_one(&self, profiles: &[Profile], roles: &[Role], label: &Label) -> bool {
        let is_strong = |(own, role): (&Profile, &Role)| {
            let values = own.numbers.iter().flatten().map(|value| value.unwrap_or(f64::MAX));
            *role == Role::Numbers && self.has(&own.name) && label.auc(values) >= STRONG_AUC
        };
        profiles.iter().zip(roles).any(is_strong)
    }

    /// The role of `name`, which is the counter `source` or is worked out from it. A name alone does
    /// not show that a counter leaves out the row's own event.
    fn checked_role(&self, name: &str, source: &String, checks: &LeakChecks) -> Role {
        if checks.choices.keep.iter().any(|kept| kept == name) {
            return Role::Numbers;
        }
        let counted = self.counted.get(source).filter(|own| Some(*own) != self.user.as_ref());
        if let Some(why) = counted.and_then(|counted| checks.why_counters_leak(counted)) {
            return Role::LeftOut(why);
        }
        if self.listed.contains(source) {
            return Role::Numbers;
        }
        let own = checks.profiles.iter().find(|own| own.name == name);
        own.and_then(|own| why_leak(own, checks.label)).map_or(Role::Numbers, Role::LeftOut)
    }

    /// The roles that follow from what the columns are.
    pub fn roles(
        &self,
        profiles: &[Profile],
        label: &Label,
        choices: &Choices,
    ) -> AHashMap<String, Role> {
        let checks = LeakChecks { profiles, label, choices };
        let mut roles = AHashMap::new();
        roles.extend(self.user.iter().map(|user| (user.clone(), Role::Id)));
        for count in &self.counts {
            roles.insert(count.clone(), self.checked_role(count, count, &checks));
        }
        for Elapsed { name, from, to, .. } in &self.elapsed {
            let role = if choices.drop.contains(from) {
                Role::LeftOut("--drop names the time that it is worked out from".into())
            } else {
                self.checked_role(name, from, &checks)
            };
            roles.insert(name.clone(), role);
            if !choices.keep.contains(from) {
                roles.insert(from.clone(), Role::Moment);
            }
            if !choices.keep.contains(to) {
                let why = "it is each row's time, from which only the elapsed times are worked out";
                roles.insert(to.clone(), Role::LeftOut(why.into()));
            }
        }
        roles
    }
}
