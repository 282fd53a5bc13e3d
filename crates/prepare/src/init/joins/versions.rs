//! A table with several rows for a key: the column that says from when each holds, and until when.

use super::column::Column;
use super::flag::{Key, Pair};
use super::matching::{Matching, table_side};
use crate::Error;
use crate::init::clock::{is_of_calendar, is_plain_clock};
use crate::init::profile::Profile;
use crate::init::words::TIMES;

/// A time with such a name makes versions even of rows whose keys all differ.
const VALIDITY: &[&str] = &["valid", "effective"];
const STARTS: &[&str] = &["valid", "effective", "from", "since", "start"];
const CHANGES: &[&str] = &["updated", "changed", "modified", "update", "change"];
const SNAPSHOTS: &[&str] = &["snapshot", "as"];
const ENDS: &[&str] = &["to", "until", "till", "end", "thru", "through", "expires", "expiry"];

fn is_start(column: &Column) -> bool {
    let own = &column.profile;
    // `valid` alone is a flag.
    let is_named = own.says(STARTS) && own.words != ["valid"] && own.numbers.is_some();
    !own.says(ENDS) && !column.is_list && own.present > 0 && (column.is_time() || is_named)
}

fn is_end(column: &Column) -> bool {
    let own = &column.profile;
    let is_plain = |word: &String| {
        word == "week" || [ENDS, VALIDITY, TIMES].iter().any(|own| own.contains(&word.as_str()))
    };
    let is_named = own.numbers.is_some() && own.words.iter().all(is_plain);
    own.says(ENDS) && !column.is_list && (column.is_time() || is_named)
}

/// Whether a time is named as one of a table's own bookkeeping, and not of the thing in its row.
pub(in crate::init) fn is_of_versions(own: &Profile) -> bool {
    [VALIDITY, CHANGES, SNAPSHOTS, ENDS].iter().any(|words| own.says(words))
}

/// How plainly a time's name says that a row holds from then on; 0 if it does not.
fn plainness(own: &Profile) -> u8 {
    if own.says(VALIDITY) || (own.says(STARTS) && own.words.len() == 1) {
        2
    } else {
        u8::from(own.says(STARTS) || own.says(CHANGES))
    }
}

/// Whether the table says outright that its rows hold from this time.
pub(super) fn is_validity(column: &Column) -> bool {
    let own = &column.profile;
    is_start(column) && own.says(VALIDITY) && (column.is_time() || own.says(&["from", "since"]))
}

impl Matching<'_> {
    /// Each way in which a time tells apart the rows with one key of `pairs`.
    pub fn versioned(&self, pairs: &[Pair]) -> Result<Vec<Key>, Error> {
        let mut keys = Vec::new();
        let names = table_side(pairs);
        let others = self.table.columns.iter().filter(|column| !names.contains(&column.name()));
        for start in others.filter(|column| is_start(column)) {
            if !self.table.is_unique(&[&names[..], &[start.name()]].concat())? {
                continue;
            }
            for clock in self.clocks {
                let own = &self.data_column(clock).profile;
                if is_of_calendar(own) == is_of_calendar(&start.profile) {
                    let version = Some(Pair::new(clock, start.name()));
                    keys.push(Key { pairs: pairs.to_vec(), version });
                }
            }
        }
        Ok(keys)
    }

    /// The one of `keys` whose time is named as that of a version. A date of birth or of release
    /// may tell two rows apart by chance, and a bare `date` may be the day that a row sums up.
    pub fn plain_version<'a>(&self, keys: &'a [Key]) -> Option<&'a Key> {
        let rank = |key: &Key| {
            let version = key.version.as_ref();
            version.map_or(0, |version| plainness(&self.table.column(&version.table).profile))
        };
        let best = keys.iter().map(rank).max().filter(|best| *best > 0)?;
        let named: Vec<_> = keys.iter().filter(|key| rank(key) == best).collect();
        let [only] = named[..] else { return None };
        // Beside a counted `day`, the only date may be that of a signup.
        let clock = &self.data_column(&only.version.as_ref()?.data).profile;
        (self.clocks.len() == 1 || is_plain_clock(clock)).then_some(only)
    }

    /// The part of a key of several columns that may be a day's number.
    pub fn day_in<'a>(&self, key: &'a Key) -> Option<&'a Pair> {
        let is_day = |pair: &&Pair| self.data_column(&pair.data).may_count_time();
        key.pairs.iter().find(is_day).filter(|_| key.pairs.len() > 1)
    }

    /// What to know before taking `key`, if its time may be the day that a row sums up.
    pub fn totals_warning(&self, key: &Key) -> Option<String> {
        let time = key.version.as_ref().or_else(|| self.day_in(key))?;
        let own = &self.table.column(&time.table).profile;
        (plainness(own) == 0).then(|| {
            format!(
                "A day's totals hold only from the next day: if the table has such, first shift {:?} by a day, or each row sees its own day's labels",
                own.name
            )
        })
    }

    /// The column with the time from which a row of a table with versions holds no more.
    pub fn end_of(&self, key: &Key) -> Result<Option<String>, Error> {
        let Some(version) = &key.version else { return Ok(None) };
        let start = self.table.column(&version.table);
        let fits = |column: &&Column| {
            let is_free =
                column.name() != start.name() && !table_side(&key.pairs).contains(&column.name());
            let is_alike = is_of_calendar(&column.profile) == is_of_calendar(&start.profile);
            is_end(column) && is_free && is_alike
        };
        let mut ends: Vec<_> = self.table.columns.iter().filter(fits).collect();
        if ends.iter().any(|end| end.profile.says(VALIDITY)) {
            ends.retain(|end| end.profile.says(VALIDITY));
        }
        let names: Vec<_> = ends.into_iter().map(Column::name).collect();
        if names.len() > 1 {
            let path = &self.table.path;
            let message = format!("--join {path}: any of {names:?} may end a row");
            let help = "name the one that does `valid_to`, and give the others names that do not say an end";
            return Err(Error::input(message, help));
        }
        Ok(names.first().map(|name| (*name).to_owned()))
    }

    /// The key of `pairs`, with the time that the table needs, if it needs one.
    pub fn with_version(&self, pairs: &[Pair]) -> Result<Key, Error> {
        let names = table_side(pairs);
        let repeat = self.table.first_repeat(&names)?;
        let validity = self.table.columns.iter().find(|column| is_validity(column));
        let is_timeless = validity.is_none_or(|column| names.contains(&column.name()));
        if repeat.is_none() && is_timeless {
            return Ok(Key::of(pairs));
        }
        let keys = self.versioned(pairs)?;
        if let Some(key) = self.plain_version(&keys) {
            return Ok(key.clone());
        }
        let why = match repeat {
            Some(row) => format!("the key {} occurs twice", self.table.shown(&names, row)?),
            None => "its rows hold from a time".into(),
        };
        if !keys.is_empty() {
            return Err(
                self.ask(&format!("{why}, and it is not clear which times to compare"), &keys)
            );
        }
        let path = &self.table.path;
        let version = Some(Pair::new("TIME", "VALID_FROM"));
        let example = Key { pairs: pairs.to_vec(), version }.flag(path);
        if repeat.is_none()
            && let Some(validity) = validity
        {
            let name = validity.name();
            let message = format!(
                "--join {path}: its rows hold from {name:?}, and the data has no time to compare with that"
            );
            let help = format!(
                "name the data's time and that one: {example}; if its rows hold at all times, take {name:?} out of the table"
            );
            return Err(Error::input(message, help));
        }
        let help = format!(
            "keep one row for each key, or add to the key; if each row holds from a time, name the data's time and that one: {example}"
        );
        Err(Error::input(format!("--join {path}: {why}"), help))
    }
}
