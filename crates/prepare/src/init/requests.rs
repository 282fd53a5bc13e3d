//! Finds a column that marks requests: runs of adjacent rows that repeat much of what is learnt from.
//!
//! Data that is sorted by user has such runs too, and a user's rows must be shuffled apart. Nothing
//! in the values tells the two apart, so the column must be named like a request, or cut a named
//! user's rows into several runs.

use xdl_data::Form;

use super::derived::Derived;
use super::profile::Profile;
use super::roles::Role;
use super::text::quoted;
use super::words::{REQUESTS, THINGS, USERS};

/// A request has so many rows on average.
const MEAN_ROWS: std::ops::RangeInclusive<f64> = 2.0..=512.0;
/// Fewer runs than this show nothing.
const FEWEST_REQUESTS: usize = 16;
/// Sharing must save this share of the values that the model reads.
const LEAST_SAVING: f64 = 0.2;

/// The runs of one value in a column.
struct Runs<'a> {
    column: &'a Profile,
    /// For each row, whether it begins one. A null is a run of its own.
    starts: Vec<bool>,
    count: usize,
}

/// A column that the model reads, with where it changes.
struct Used<'a> {
    column: &'a Profile,
    /// For each row, whether it differs from the row before.
    changes: Vec<bool>,
}

impl Used<'_> {
    fn new(column: &Profile) -> Used<'_> {
        let keys = column.keys();
        let values = |row: usize| keys.get(column.spans[row].clone());
        let changes = (0..column.spans.len()).map(|row| row == 0 || values(row) != values(row - 1));
        Used { column, changes: changes.collect() }
    }

    /// How many values a row has, or 1 if it has fewer.
    fn weight(&self) -> f64 {
        (self.column.present as f64 / self.changes.len() as f64).max(1.0)
    }

    /// Whether it changes between runs, and hardly ever within one.
    fn follows(&self, runs: &Runs) -> bool {
        let changes = self.changes.iter().zip(&runs.starts).filter(|(changes, _)| **changes);
        let within = changes.clone().filter(|(_, starts)| !**starts).count();
        let between = changes.count() - within;
        10 * within <= between && 50 * between >= runs.count
    }
}

impl Runs<'_> {
    /// `None` unless the runs are as long as requests, and their values hardly ever come back.
    fn of(column: &Profile) -> Option<Runs<'_>> {
        if column.form != Form::Single || column.is_optional || column.flaw.is_some() {
            return None;
        }
        let ids = column.ids.as_ref()?;
        let begins = |row: usize| row == 0 || ids[row].is_none() || ids[row] != ids[row - 1];
        let starts: Vec<bool> = (0..ids.len()).map(begins).collect();
        let count = starts.iter().filter(|starts| **starts).count();
        let with_id = count - (ids.len() - column.present);
        let runs = Runs { column, starts, count };
        let are_requests = with_id >= FEWEST_REQUESTS
            && MEAN_ROWS.contains(&runs.mean_rows())
            && 10 * column.distinct >= 9 * with_id;
        are_requests.then_some(runs)
    }

    fn mean_rows(&self) -> f64 {
        self.starts.len() as f64 / self.count as f64
    }

    /// Whether the column is a user's id, with users who have several of these runs.
    fn cut_user(&self, user: &Profile) -> bool {
        let is_id = user.words.last().is_some_and(|word| word == "id") || user.words.len() == 1;
        let have_several = 10 * user.distinct < 9 * self.count;
        user.form == Form::Single && user.says(USERS) && is_id && have_several
    }

    /// The share of the model's values that sharing would save, if these are requests.
    fn saving(&self, used: &[Used]) -> Option<f64> {
        let others = || used.iter().filter(|other| other.column.name != self.column.name);
        let shared: Vec<_> = others().filter(|other| other.follows(self)).collect();
        let names_thing = self.column.says(USERS) || self.column.says(THINGS);
        let cuts_user = !names_thing && shared.iter().any(|other| self.cut_user(other.column));
        if !self.column.says(REQUESTS) && !cuts_user {
            return None;
        }
        let shared_weight: f64 = shared.iter().map(|other| other.weight()).sum();
        let share = shared_weight / others().map(Used::weight).sum::<f64>();
        Some(share * (1.0 - 1.0 / self.mean_rows())).filter(|&saving| saving >= LEAST_SAVING)
    }
}

/// The line of `[data]` that names the request column, if the sample shows one.
pub(super) fn request_line(
    profiles: &[Profile],
    roles: &[Role],
    derived: &Derived,
) -> Option<String> {
    let gained = derived.names();
    let is_logged =
        |own: &&Profile| !gained.contains(&own.name) && !derived.counters.has(&own.name);
    let candidates: Vec<_> = profiles.iter().filter(is_logged).filter_map(Runs::of).collect();
    if candidates.is_empty() {
        return None;
    }
    let mut used = Vec::new();
    for (column, role) in profiles.iter().zip(roles) {
        if !matches!(role, Role::LeftOut(_) | Role::SampleWeights | Role::Moment) {
            used.push(Used::new(column));
        }
    }
    // A column that is named like a request goes before any other, since a saving is below 1.
    let rank = |runs: &Runs| Some(runs.saving(&used)? + f64::from(runs.column.says(REQUESTS)));
    let ranked = candidates.iter().filter_map(|runs| Some((rank(runs)?, runs)));
    let (_, runs) = ranked.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "request_column = {}    # about {:.0} adjacent rows each; what they share is computed once",
        quoted(&runs.column.name),
        runs.mean_rows()
    ))
}
