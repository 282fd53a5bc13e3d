//! What each of the log's columns is used for.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Decimal128Array, RecordBatch, UInt8Array, UInt64Array};
use xdl_data::RawColumn;

use super::belonging::{self, Belongs, LogColumn};
use super::clock::Clock;
use super::options::Sequences;
use crate::Error;
use crate::error::find_column;

pub(super) struct Roles {
    pub by: String,
    when: Option<String>,
    pub clock: Clock,
    /// The columns with a history, and after them the others that a negative takes from its donor.
    pub carried: Vec<String>,
    pub histories: usize,
    /// The columns that a negative takes from its donor.
    pub of_item: Vec<String>,
    /// The columns that are null in every row.
    pub blank: Vec<String>,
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

impl Roles {
    pub fn new(options: &Sequences, sample: &RecordBatch) -> Result<Roles, Error> {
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
        for name in &options.columns {
            let name = find(name, "--columns")?;
            if !carried.contains(&name) {
                carried.push(name);
            }
        }
        let mut added = carried.iter().map(|name| format!("hist_{name}"));
        if let Some(taken) = added.find(|name| names.contains(name)) {
            return Err(Error::usage(
                format!("the log has a column \"{taken}\" already"),
                "start from the log without histories",
            ));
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
        let mut roles = Roles {
            by: find(&options.by, "--by")?,
            clock: Clock::new(sample, find(&options.time, "--time")?, options)?,
            when: options.when.as_ref().map(|name| find(name, "--when")).transpose()?,
            histories: carried.len(),
            carried,
            of_item: Vec::new(),
            blank: Vec::new(),
        };
        if options.negatives > 0 {
            roles.settle_negatives(options, sample)?;
        }
        Ok(roles)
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

    /// Decides what a negative holds in each column, and says so.
    fn settle_negatives(&mut self, options: &Sequences, sample: &RecordBatch) -> Result<(), Error> {
        let item = self.carried[0].clone();
        if item == self.by || item == self.clock.column {
            return Err(Error::usage(
                format!("--negatives: the item \"{item}\" is also the user or the time"),
                "put the item first in --columns",
            ));
        }
        ids(sample, &item)?;
        let mut others = self.others(options, &names(sample))?;
        belonging::settle(&mut others, sample, &self.events(sample)?, &self.clock)?;

        let mut kept = vec![self.by.clone(), self.clock.column.clone()];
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
                _ => kept.push(name),
            }
        }
        tracing::info!(
            "a negative takes {} from another event, and keeps {}",
            self.of_item.join(", "),
            kept.join(", ")
        );
        Ok(())
    }

    /// What a bucket needs of each row, in the order of the constants in [`super::events`].
    pub fn events(&self, rows: &RecordBatch) -> Result<RecordBatch, Error> {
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
        let own: [ArrayRef; 5] = [
            Arc::new(UInt64Array::from(ids(rows, &self.by)?)),
            Arc::new(Decimal128Array::from(times.clone())),
            Arc::new(BooleanArray::from(counts)),
            Arc::new(UInt8Array::from_iter_values(times.iter().map(|&time| self.clock.part(time)))),
            Arc::new(UInt64Array::from(items)),
        ];
        let all = own.into_iter().chain(self.carried.iter().map(|name| rows[name].clone()));
        Ok(RecordBatch::try_from_iter_with_nullable(
            all.enumerate().map(|(at, values)| (at.to_string(), values, true)),
        )?)
    }
}
