//! `[lookups]`: side tables, whose columns are joined to the data by a key.

use std::path::Path;

use crate::data::parquet_paths;
use crate::error::Result;
use crate::keys::{Defaulted, Optional, Required, keys};
use crate::kinds::{Flag, Kind, List, Refusal, Text};
use crate::limits;
use crate::section::Section;

/// A column's history has this before the column's name.
pub const HISTORY_PREFIX: &str = "hist_";
/// The same for the other columns that `xdl sequences` makes.
pub const COUNT_PREFIX: &str = "count_";
pub const LAST_TIME_PREFIX: &str = "last_time_";
pub const POPULARITY_PREFIX: &str = "popularity_";
pub const SEEN_PREFIX: &str = "seen_";

/// The folder in which `xdl sequences` keeps each user's latest history and counters. The underscore
/// keeps it out of `train = "OUTPUT"`.
pub const LATEST_FOLDER: &str = "_latest";

/// The file in that folder with all items that each user has met. Each has its time, so rows of any
/// time can use it.
pub const SEEN_FILE: &str = "seen.parquet";

/// The folder in which `xdl sequences` writes its training rows once more, as windows of events.
pub const SEQUENCES_FOLDER: &str = "_sequences";

/// The file in that folder that says what they were made from.
pub const SEQUENCES_DESCRIPTION: &str = "rows.json";

/// The column of a window that says whether its first event has ended another.
pub const CONTINUES_COLUMN: &str = "_continues";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookup {
    pub name: String,
    /// Files, folders or globs, as absolute paths.
    pub files: Vec<String>,
    /// The table's key columns.
    pub key: Vec<String>,
    /// The data's columns that hold the key, one for each of `key`.
    pub on: Vec<String>,
    /// What the table's columns have before their names in the data.
    pub prefix: String,
    /// The table's columns that the data gains. `None` leaves it to what the model reads.
    pub columns: Option<Vec<String>>,
    /// The table's columns whose histories the data gains, from the key's history.
    pub history_columns: Option<Vec<String>>,
    /// The table's columns that are 0, and not null, for a key that is absent.
    pub zero_if_absent: Vec<String>,
    /// The data's column with each row's time.
    pub time: Option<String>,
    /// The table's column with the time from which each of its rows holds.
    pub valid_from: Option<String>,
    /// The table's column with the time from which a row holds no more.
    pub valid_to: Option<String>,
    /// The table's column with the time of the newest event that each row knows of.
    pub as_of: Option<String>,
    pub scoring_only: bool,
}

impl Lookup {
    /// Its entry in the model file.
    pub fn entry(&self) -> String {
        format!("lookups.{}", self.name)
    }

    /// The name that a column of the table has in the data.
    pub fn name_of(&self, column: &str) -> String {
        format!("{}{column}", self.prefix)
    }

    /// The name that the history of a column of the table has in the data.
    pub fn history_name_of(&self, column: &str) -> String {
        format!("{HISTORY_PREFIX}{}{column}", self.prefix)
    }

    /// The data's column that holds the key's history.
    pub fn history_key(&self) -> String {
        format!("{HISTORY_PREFIX}{}", self.on[0])
    }

    /// The table's columns that the data gains in either way, each once.
    pub fn value_columns(&self) -> Vec<String> {
        let all = self.columns.iter().chain(&self.history_columns).flatten();
        let mut columns: Vec<_> = all.cloned().collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The table's columns that are compared with the data's time.
    pub fn time_columns(&self) -> impl Iterator<Item = &String> {
        self.valid_from.iter().chain(&self.valid_to).chain(&self.as_of)
    }

    /// All columns that are read from the table, each once.
    pub fn table_columns(&self) -> Vec<String> {
        let mut columns = self.value_columns();
        columns.extend(self.key.iter().chain(self.time_columns()).cloned());
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The folder of the latest state that its table is one of, if it is.
    pub fn latest_folder(&self) -> Option<&Path> {
        Path::new(&self.files[0]).parent().filter(|folder| folder.ends_with(LATEST_FOLDER))
    }

    /// Whether its table is the latest state's list of seen items.
    pub fn lists_seen_items(&self) -> bool {
        self.latest_folder().is_some() && Path::new(&self.files[0]).ends_with(SEEN_FILE)
    }

    /// Whether the data gains nothing from it.
    pub fn is_unused(&self) -> bool {
        self.value_columns().is_empty()
    }
}

fn key_columns() -> impl Kind<Parsed = Vec<String>> {
    let refusal = Refusal::new(format!("needs 1 to {} columns", limits::KEY_COLUMNS));
    List(Text).with_length(1..=limits::KEY_COLUMNS, refusal)
}

keys! {
    /// The keys of `[lookups.NAME]`.
    struct LookupKeys {
        /// Parquet files
        path: Required<Vec<String>> = parquet_paths();
        /// The table's key columns
        key: Required<Vec<String>> = key_columns();
        /// The data's columns that hold the key; by default those of the same names
        on: Optional<Vec<String>> = key_columns();
        /// Goes before the names of the table's columns
        prefix: Optional<String> = Text;
        /// The columns to take; by default those that the model reads
        columns: Optional<Vec<String>> = List(Text);
        /// The columns whose hist_NAME comes from the key's history; by default those that the model reads
        history_columns: Optional<Vec<String>> = List(Text);
        /// Columns that are 0, and not null, for an absent key
        zero_if_absent: Optional<Vec<String>> = List(Text);
        /// The table's column with the time from which each row holds
        valid_from: Optional<String> = Text;
        /// The table's column with the time from which a row holds no more
        valid_to: Optional<String> = Text;
        /// The table's column with the time of the newest event that each row knows of
        as_of: Optional<String> = Text;
        /// The data's column with each row's time
        time: Optional<String> = Text;
        /// Training reads these columns from its data, and only scoring looks them up
        scoring_only: Defaulted<bool> = Flag, default false;
    }
}

pub(crate) fn read_lookup(name: &str, section: &mut Section<LookupKeys>) -> Result<Lookup> {
    let files = section.get(LookupKeys::path())?;
    let files = section.absolute_paths("path", &files)?;
    let key = section.get(LookupKeys::key())?;
    let lookup = Lookup {
        name: name.to_owned(),
        files,
        on: section.get(LookupKeys::on())?.unwrap_or_else(|| key.clone()),
        key,
        prefix: section.get(LookupKeys::prefix())?.unwrap_or_default(),
        columns: section.get(LookupKeys::columns())?,
        history_columns: section.get(LookupKeys::history_columns())?,
        zero_if_absent: section.get(LookupKeys::zero_if_absent())?.unwrap_or_default(),
        valid_from: section.get(LookupKeys::valid_from())?,
        valid_to: section.get(LookupKeys::valid_to())?,
        as_of: section.get(LookupKeys::as_of())?,
        time: section.get(LookupKeys::time())?,
        scoring_only: section.get(LookupKeys::scoring_only())?,
    };

    // A misspelt key is the likelier mistake, so it is reported first.
    section.refuse_unread()?;
    check_key(&lookup, section)?;
    check_times(&lookup, section)?;
    Ok(lookup)
}

fn check_key(lookup: &Lookup, section: &Section<LookupKeys>) -> Result<()> {
    if lookup.on.len() != lookup.key.len() {
        let message =
            format!("has {} columns, and `key` has {}", lookup.on.len(), lookup.key.len());
        let help = "name the data's column for each of the table's, in the same order";
        return Err(section.error("on", message).help(help));
    }
    let has_histories = lookup.history_columns.as_ref().is_some_and(|columns| !columns.is_empty());
    if has_histories && lookup.key.len() > 1 {
        let help = "add a lookup of the same table, with the lists in `on` and a `prefix`";
        return Err(section.error("history_columns", "needs a key of one column").help(help));
    }
    Ok(())
}

fn check_times(lookup: &Lookup, section: &Section<LookupKeys>) -> Result<()> {
    if lookup.valid_to.is_some() && lookup.valid_from.is_none() {
        let help = "add `valid_from`: the table's column with the time from which each row holds";
        return Err(section.error("valid_to", "needs `valid_from`").help(help));
    }
    if lookup.as_of.is_some() && lookup.valid_from.is_some() {
        let help = "`valid_from` is for a table of all times, and `as_of` for one of the latest";
        return Err(section.error("as_of", "does not go with `valid_from`").help(help));
    }
    if lookup.as_of.is_some() && !lookup.scoring_only {
        let message = "says that the table knows of later events than the training rows do";
        let help = "set `scoring_only = true`, or give each row's own time as `valid_from`";
        return Err(section.error("as_of", message).help(help));
    }
    if lookup.latest_folder().is_some() && !lookup.scoring_only && !lookup.lists_seen_items() {
        let message = "is the latest state, which would leak the future into training";
        let help =
            "set `scoring_only = true`, and train on the rows that `xdl sequences` has written";
        return Err(section.error("path", message).help(help));
    }
    let needs_time = lookup.as_of.is_some() || lookup.valid_from.is_some();
    if needs_time && lookup.time.is_none() {
        let help = "add `time`: the data's column that the table's times are compared with";
        return Err(section.error("time", "missing").help(help));
    }
    if !needs_time && lookup.time.is_some() {
        let help = "add `valid_from`: the table's column with the time from which each row holds";
        return Err(section.error("time", "is compared with nothing").help(help));
    }
    Ok(())
}
