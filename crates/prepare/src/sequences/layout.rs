//! The names and types of the columns that are added, grouped into the tables of the latest state.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use xdl_data::{StateMark, StateVersion};
use xdl_spec::{COUNT_PREFIX, HISTORY_PREFIX, LAST_TIME_PREFIX, POPULARITY_PREFIX, SEEN_PREFIX};

use super::roles::Roles;
use crate::Error;
use crate::latest_state::{AS_OF, FORMAT, LatestState, LatestTable, NegativeColumns};

pub(super) struct Table {
    /// The file's name, without its ending.
    stem: String,
    pub key: Vec<Field>,
    /// Only counts are never null.
    pub columns: Vec<Field>,
    /// The flags that change its values and not their names. A model that was trained under others
    /// must not read it.
    flags: String,
}

impl Table {
    pub fn file(&self) -> String {
        format!("{}.parquet", self.stem)
    }

    pub fn mark(&self, version: StateVersion) -> StateMark {
        StateMark { version, flags: self.flags.clone() }
    }

    fn described(&self) -> LatestTable {
        let name = |field: &Field| field.name().clone();
        LatestTable {
            name: format!("latest_{}", self.stem),
            file: self.file(),
            key: self.key.iter().map(name).collect(),
            columns: self.columns.iter().map(name).collect(),
            counts: self.columns.iter().filter(|field| !field.is_nullable()).map(name).collect(),
        }
    }
}

/// The stem of the table that counts the column at this place in `--columns`.
fn counts_stem(place: usize) -> String {
    format!("counts_{place}")
}

/// The places in `--columns` of those that a stored state counts.
pub(super) fn counted_in(state: &LatestState) -> Vec<usize> {
    let is_counted = |place: &usize| {
        let name = format!("latest_{}", counts_stem(*place));
        state.tables.iter().any(|table| table.name == name)
    };
    (0..state.columns.len()).filter(is_counted).collect()
}

pub(super) struct Layout {
    /// The histories and then, with `--counts`, the counter of all of a user's events.
    pub users: Table,
    /// The places in `--columns` of those that have counters.
    pub counted: Vec<usize>,
    /// One for each of `counted`.
    pub counts: Vec<Table>,
    /// The popularity, if the item is counted and all users are on one clock.
    pub items: Option<Table>,
    /// Each user's distinct items. It is not among [`Layout::tables`], since rows get nothing from it.
    pub seen: Option<Table>,
    as_of: Field,
}

impl Layout {
    pub fn new(roles: &Roles, counted: Vec<usize>, log: &Schema) -> Result<Layout, Error> {
        let kind = |name: &str| log.field_with_name(name).expect("it has been found").data_type();
        let key = |name: &str| Field::new(name, kind(name).clone(), true);
        let time = kind(&roles.clock.column);
        let mut suffixes = vec![String::new()];
        suffixes.extend(roles.when.iter().map(|when| format!("_{when}")));
        let counter = |name: &str| {
            let mut fields = Vec::new();
            for suffix in &suffixes {
                fields.push(Field::new(
                    format!("{COUNT_PREFIX}{name}{suffix}"),
                    DataType::Int32,
                    false,
                ));
                fields.push(Field::new(
                    format!("{LAST_TIME_PREFIX}{name}{suffix}"),
                    time.clone(),
                    true,
                ));
            }
            fields
        };

        let clock = format!("--time {}", roles.clock.column);
        let when = roles.when.as_ref().map(|when| format!(" --when {when}")).unwrap_or_default();
        let mut users = Table {
            stem: "users".into(),
            key: vec![key(&roles.by)],
            columns: Vec::new(),
            flags: format!("{clock}{when} --max-length {}", roles.max_length),
        };
        for name in &roles.carried[..roles.histories] {
            let list = DataType::new_list(kind(name).clone(), true);
            users.columns.push(Field::new(format!("{HISTORY_PREFIX}{name}"), list, true));
        }
        if roles.recent.is_some() {
            users.columns.extend(counter(&roles.by));
        }
        let counts = counted.iter().map(|&place| {
            let name = &roles.carried[place];
            let key = vec![key(&roles.by), key(name)];
            Table { stem: counts_stem(place), key, columns: counter(name), flags: clock.clone() }
        });
        let item = &roles.carried[0];
        let popularity = |suffix| {
            Field::new(format!("{POPULARITY_PREFIX}{item}{suffix}"), DataType::Int32, false)
        };
        let recent = roles.recent.as_ref().filter(|_| counted.contains(&0) && roles.has_popularity);
        let items = recent.map(|recent| Table {
            stem: "items".into(),
            key: vec![key(item)],
            columns: suffixes.iter().map(popularity).collect(),
            flags: format!("{clock} --recent {}", recent.plain_text(&roles.clock)),
        });
        let seen_list = |name: &str| {
            Field::new(
                format!("{SEEN_PREFIX}{name}"),
                DataType::new_list(kind(name).clone(), true),
                true,
            )
        };
        let seen = Table {
            stem: "seen".into(),
            key: vec![key(&roles.by)],
            columns: vec![seen_list(item), seen_list(&roles.clock.column)],
            flags: format!("{clock}{when}"),
        };
        let has_own_names =
            *item != roles.clock.column && seen.columns.iter().all(|own| *own.name() != roles.by);
        let seen = has_own_names.then_some(seen);
        let as_of = Field::new(AS_OF, time.clone(), true);
        let layout = Layout { users, counts: counts.collect(), counted, items, seen, as_of };
        layout.check_names(log)?;
        Ok(layout)
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        [&self.users].into_iter().chain(&self.counts).chain(&self.items)
    }

    /// The columns of a table's file, with the mark of the state's `version`.
    pub fn file_schema(&self, table: &Table, version: StateVersion) -> SchemaRef {
        let as_of = table.mark(version).on(self.as_of.clone());
        Arc::new(Schema::new([&table.key[..], &table.columns, &[as_of]].concat()))
    }

    /// The columns that each row gets, in their order.
    pub fn added(&self) -> impl Iterator<Item = &Field> {
        self.tables().flat_map(|table| &table.columns)
    }

    fn check_names(&self, log: &Schema) -> Result<(), Error> {
        let mut seen = Vec::new();
        for name in self.added().map(Field::name) {
            if log.column_with_name(name).is_some() {
                return Err(Error::usage(
                    format!("the log has a column \"{name}\" already"),
                    "start from the log without histories and counters, or rename that column",
                ));
            }
            if seen.contains(&name) {
                return Err(Error::usage(
                    format!("--counts would add two columns \"{name}\""),
                    "rename the column whose name ends in that of --when",
                ));
            }
            seen.push(name);
        }
        if self.tables().flat_map(|table| &table.key).any(|key| key.name() == AS_OF) {
            return Err(Error::usage(
                format!("\"{AS_OF}\" cannot be the user or a counted column"),
                "rename it: the latest state keeps each row's newest time under that name",
            ));
        }
        Ok(())
    }

    pub fn state(
        &self,
        roles: &Roles,
        log_rows: u64,
        negatives: Option<NegativeColumns>,
    ) -> LatestState {
        LatestState {
            format: FORMAT,
            log_rows,
            by: roles.by.clone(),
            time: roles.clock.column.clone(),
            columns: roles.carried[..roles.histories].to_vec(),
            when: roles.when.clone(),
            max_length: roles.max_length,
            counts: roles.recent.is_some(),
            recent: roles.recent.as_ref().map(|recent| recent.text.clone()),
            per_second: roles.clock.per_second,
            has_digits: roles.clock.has_digits,
            negatives,
            tables: self.tables().map(Table::described).collect(),
            seen: self.seen.as_ref().map(Table::described),
        }
    }
}
