//! What each of the log's columns is used for.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::AHashSet;
use arrow_array::{ArrayRef, BooleanArray, Decimal128Array, RecordBatch, UInt8Array, UInt64Array};
use xdl_data::RawColumn;

use super::belonging::{self, Belongs, LogColumn};
use super::clock::Clock;
use super::events::CARRIED;
use super::last_out;
use super::options::Sequences;
use super::settings::Settings;
use crate::Error;
use crate::error::find_column;
use crate::latest_state::NegativeColumns;

/// The value of `--recent` that leaves popularity out.
const NO_POPULARITY: &str = "none";

pub(super) struct Roles {
    pub by: String,
    pub when: Option<String>,
    pub clock: Clock,
    /// The columns with a history, and after them the others that a negative takes from its donor.
    pub carried: Vec<String>,
    pub histories: usize,
    pub max_length: usize,
    pub leaves_last_out: bool,
    /// With `--counts`, the window of an item's popularity.
    pub recent: Option<Recent>,
    /// It has none where each user has a clock of their own, since "earlier" then means nothing between users.
    pub has_popularity: bool,
    /// The columns that a negative takes from its donor.
    pub of_item: Vec<String>,
    /// The columns that are null in every row.
    pub blank: Vec<String>,
    /// With negatives, both of those as a state remembers them.
    pub negatives: Option<NegativeColumns>,
}

pub(super) struct Recent {
    /// As `--recent` spells it.
    pub text: String,
    /// On the clock's scale. `None` is all of the past.
    pub window: Option<i128>,
}

/// The ids in a column that has one value for each row.
pub(super) fn ids(rows: &RecordBatch, name: &str) -> Result<Vec<Option<u64>>, Error> {
    let raw = RawColumn::of(rows, name)?;
    raw.ids().ok_or_else(|| {
        Error::input(
            format!("column \"{name}\" does not hold ids"),
            "name one with integers or strings",
        )
    })
}

fn names(sample: &RecordBatch) -> Vec<String> {
    sample.schema_ref().fields().iter().map(|field| field.name().clone()).collect()
}

/// Whether a clock counts each user's own orders or visits: all begin at its start, and few come far.
fn is_each_users_own(users: &[Option<u64>], times: &[Option<i128>]) -> bool {
    const FEWEST_USERS: usize = 20;
    let mut by_time = BTreeMap::<i128, AHashSet<u64>>::new();
    for (user, time) in users.iter().zip(times).filter_map(|(user, time)| user.zip(*time)) {
        by_time.entry(time).or_default().insert(user);
    }
    let counts: Vec<_> = by_time.values().map(|users| users.len()).collect();
    let [first, .., last] = counts[..] else { return false };
    let is_busiest = counts.iter().all(|&count| 4 * count <= 5 * first);
    let all = users.iter().flatten().collect::<AHashSet<_>>().len();
    first >= FEWEST_USERS && is_busiest && (2 * last < first || 10 * first >= 9 * all)
}

impl Recent {
    fn new(settings: &Settings, clock: &Clock) -> Result<Option<Recent>, Error> {
        let text = settings.recent.as_deref().unwrap_or(clock.default_window());
        settings.counts.then(|| Recent::parse(text, clock)).transpose()
    }

    pub fn parse(text: &str, clock: &Clock) -> Result<Recent, Error> {
        let window = if text == NO_POPULARITY { None } else { clock.window(text)? };
        Ok(Recent { text: text.to_owned(), window })
    }

    /// One spelling for each window.
    pub fn plain_text(&self, clock: &Clock) -> String {
        match self.window.zip(clock.hour()) {
            Some((window, hour)) if window % (24 * hour) == 0 => format!("{}d", window / hour / 24),
            Some((window, hour)) if window % hour == 0 => format!("{}h", window / hour),
            _ => self.text.clone(),
        }
    }

    pub fn is_off(&self) -> bool {
        self.text == NO_POPULARITY
    }

    /// Whether both mean the same, however they are spelt.
    pub fn is_like(&self, other: &Recent) -> bool {
        self.window == other.window && self.is_off() == other.is_off()
    }
}

impl Roles {
    pub fn new(
        options: &Sequences,
        settings: &Settings,
        sample: &RecordBatch,
    ) -> Result<Roles, Error> {
        let names = names(sample);
        let find = |wanted: &String, flag: &str| {
            let name = find_column(&names, wanted, flag)?.clone();
            if sample[&name].data_type().is_nested() {
                return Err(Error::usage(
                    format!("{flag}: \"{name}\" holds lists or structs"),
                    "name a column with one value for each event",
                ));
            }
            Ok(name)
        };
        let mut carried = Vec::new();
        for name in &settings.columns {
            let name = find(name, "--columns")?;
            if !carried.contains(&name) {
                carried.push(name);
            }
        }
        if options.negatives > 0 && names.contains(&options.label) {
            return Err(Error::usage(
                format!(
                    "--negatives adds a column \"{}\", which the log has already",
                    options.label
                ),
                "a log with labels needs no negatives; otherwise name the new column with --label",
            ));
        }
        let by = find(&settings.by, "--by")?;
        let clock = Clock::new(sample, find(&settings.time, "--time")?, options)?;
        if options.update.is_some() {
            clock.check_unit(settings)?;
        }
        let recent = Recent::new(settings, &clock)?;
        let has_popularity = match settings.has_popularity {
            Some(stored) => stored,
            None if recent.as_ref().is_none_or(Recent::is_off) => false,
            None if clock.per_second.is_some() || settings.recent.is_some() => true,
            None => !is_each_users_own(&ids(sample, &by)?, &clock.times(sample)?),
        };
        let mut roles = Roles {
            by,
            has_popularity,
            recent,
            clock,
            max_length: settings.max_length,
            leaves_last_out: options.leave_last_out,
            when: settings.when.as_ref().map(|name| find(name, "--when")).transpose()?,
            histories: carried.len(),
            carried,
            of_item: Vec::new(),
            blank: Vec::new(),
            negatives: None,
        };
        if options.negatives > 0 {
            roles.settle_negatives(options, &settings.negatives, sample)?;
        }
        Ok(roles)
    }

    /// The file of each part.
    pub fn files(&self) -> Vec<&'static str> {
        if self.leaves_last_out { last_out::FILES.into() } else { self.clock.files().collect() }
    }

    /// Every column but the user, the time and the item, with what the flags say of it.
    fn others(&self, options: &Sequences, names: &[String]) -> Result<Vec<LogColumn>, Error> {
        let own = [&self.by, &self.clock.column, &self.carried[0]];
        let mut others = Vec::new();
        for name in names.iter().filter(|name| !own.contains(name)) {
            let otherwise =
                if self.carried.contains(name) { Belongs::Item } else { Belongs::Context };
            others.push(LogColumn { name: name.clone(), belongs: None, otherwise });
        }
        let flags = [
            ("--item-columns", &options.item_columns, Belongs::Item),
            ("--context-columns", &options.context_columns, Belongs::Context),
            ("--blank-columns", &options.blank_columns, Belongs::Blank),
        ];
        for (flag, all, belongs) in flags {
            for wanted in all {
                let name = find_column(names, wanted, flag)?;
                let Some(other) = others.iter_mut().find(|other| other.name == *name) else {
                    return Err(Error::usage(
                        format!("{flag}: \"{name}\" is the user, the time or the item"),
                        "leave it out: a negative always keeps the user and the time, and changes the item",
                    ));
                };
                if other.belongs.as_ref().is_some_and(|earlier| *earlier != belongs) {
                    return Err(Error::usage(
                        format!("{flag}: \"{name}\" is named by another flag too"),
                        "name it in one of --item-columns, --context-columns and --blank-columns",
                    ));
                }
                other.belongs = Some(belongs.clone());
            }
        }
        Ok(others)
    }

    /// Decides what a negative holds in each column, and says so. A flag wins over what is `stored`.
    fn settle_negatives(
        &mut self,
        options: &Sequences,
        stored: &NegativeColumns,
        sample: &RecordBatch,
    ) -> Result<(), Error> {
        let item = self.carried[0].clone();
        if item == self.by || item == self.clock.column {
            return Err(Error::usage(
                format!("--negatives: the item \"{item}\" is also the user or the time"),
                "put the item first in --columns",
            ));
        }
        ids(sample, &item)?;
        let mut others = self.others(options, &names(sample))?;
        let known = [
            (&stored.item, Belongs::Item),
            (&stored.context, Belongs::Context),
            (&stored.blank, Belongs::Blank),
        ];
        for other in others.iter_mut().filter(|other| other.belongs.is_none()) {
            let own = known.iter().find(|(names, _)| names.contains(&other.name));
            other.belongs = own.map(|(_, belongs)| belongs.clone());
        }
        belonging::settle(&mut others, sample, &self.events(sample, 0)?, &self.clock)?;

        let mut context = Vec::new();
        self.of_item.push(item);
        for LogColumn { name, belongs, .. } in others {
            match belongs {
                Some(Belongs::Item) => {
                    if !self.carried.contains(&name) {
                        self.carried.push(name.clone());
                    }
                    self.of_item.push(name);
                }
                Some(Belongs::Both(other)) => {
                    tracing::warn!(
                        "\"{name}\" depends on both the item and {other}, so any value would give a negative away; it is null in all rows, unless --item-columns or --context-columns names it"
                    );
                    self.blank.push(name);
                }
                Some(Belongs::Blank) => self.blank.push(name),
                _ => context.push(name),
            }
        }
        let kept = [&[self.by.clone(), self.clock.column.clone()], &context[..]].concat();
        let item = self.of_item[1..].to_vec();
        self.negatives = Some(NegativeColumns { item, context, blank: self.blank.clone() });
        tracing::info!(
            "a negative takes {} from another event, and keeps {}",
            self.of_item.join(", "),
            kept.join(", ")
        );
        Ok(())
    }

    /// What a bucket needs of each row, in the order of the constants in [`super::events`].
    /// `first_row` is the place of `rows` in the log.
    pub fn events(&self, rows: &RecordBatch, first_row: u64) -> Result<RecordBatch, Error> {
        let times = self.clock.times(rows)?;
        let counts = match &self.when {
            None => vec![true; rows.num_rows()],
            Some(name) => {
                let wrong = || {
                    Error::input(
                        format!("--when: column \"{name}\" does not hold booleans or numbers"),
                        "name one that is true, or above 0, for the events that count",
                    )
                };
                RawColumn::of(rows, name)?
                    .numbers()
                    .ok_or_else(wrong)?
                    .iter()
                    .map(|number| number.is_some_and(|number| number > 0.0))
                    .collect()
            }
        };
        let items = RawColumn::of(rows, &self.carried[0])?
            .ids()
            .unwrap_or_else(|| vec![None; rows.num_rows()]);
        let own: [ArrayRef; CARRIED] = [
            Arc::new(UInt64Array::from(ids(rows, &self.by)?)),
            Arc::new(Decimal128Array::from(times.clone())),
            Arc::new(BooleanArray::from(counts)),
            Arc::new(UInt8Array::from_iter_values(times.iter().map(|&time| self.clock.part(time)))),
            Arc::new(UInt64Array::from(items)),
            Arc::new(UInt64Array::from_iter_values(first_row..first_row + rows.num_rows() as u64)),
            rows[&self.by].clone(),
            rows[&self.clock.column].clone(),
        ];
        let all = own.into_iter().chain(self.carried.iter().map(|name| rows[name].clone()));
        Ok(RecordBatch::try_from_iter_with_nullable(
            all.enumerate().map(|(at, values)| (at.to_string(), values, true)),
        )?)
    }
}
