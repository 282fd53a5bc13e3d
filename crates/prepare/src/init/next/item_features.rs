//! The columns that describe an item: those of a `--join` table, and those of the rows.

use ahash::AHashMap;
use arrow_array::RecordBatch;
use xdl_data::{Columns, Form, RawColumn, list_files};

use super::history::history_of;
use crate::Error;
use crate::init::clock::is_time;
use crate::init::features::{FeatureInput, LONGEST_BAG};
use crate::init::joins::{Join, SideTables};
use crate::init::numbers::spread_values;
use crate::init::profile::{Profile, column_names};
use crate::init::recipe::MANY_IDS;
use crate::init::roles::Choices;
use crate::init::text::{numbers, quoted, rounded};
use crate::init::words::AMOUNTS;
use crate::sample::sample;

/// A number that `--keep` names is cut into this many ranges.
const RANGES: usize = 16;
/// A column is the item's although it has changed in this share of the events, as by an edit.
const MOST_CHANGES: f64 = 0.01;

/// A table with a row for each item.
pub(super) struct ItemTable {
    pub join: Join,
    /// Those of a sample, without the key.
    pub profiles: Vec<Profile>,
    sampled: usize,
}

impl ItemTable {
    /// `rows` is a sample of the data.
    pub fn open(flags: &[String], rows: &RecordBatch, item: &str) -> Result<Option<Self>, Error> {
        if flags.len() > 1 {
            return Err(Error::usage(
                "--join: a next-item model reads one table, that of its items",
                "join the items' tables into one, and leave out any other",
            ));
        }
        let tables = SideTables::open(flags, &column_names(&rows.schema()), &[])?;
        let Some(join) = tables.join(rows, "", None)?.joins.pop() else { return Ok(None) };
        if join.lookup.on != [item] || join.lookup.valid_from.is_some() {
            return Err(Error::usage(
                format!("--join {}: its key is not \"{item}\" alone", flags[0]),
                format!(
                    "a next-item model reads a table with one row for each item; give its key as in items.parquet:{item}=id"
                ),
            ));
        }
        let rows = sample(&mut Columns::all(&list_files(&join.lookup.files)?)?)?;
        let columns = join.lookup.columns.iter().flatten().filter(|name| *name != item);
        let profiles = columns.map(|name| Profile::new(&rows, name)).collect();
        Ok(Some(ItemTable { join, profiles, sampled: rows.num_rows() }))
    }
}

/// What a column of the rows has been seen to hold for each item.
struct Agreement {
    items: usize,
    distinct: usize,
    is_constant: bool,
}

/// A key for each value of a column or of its history, as it is stored.
fn stored_keys(rows: &RecordBatch, name: &str) -> Result<Vec<Option<u64>>, Error> {
    let raw = RawColumn::of(rows, name)?;
    let bits = || raw.numbers().into_iter().flatten().map(|own| own.map(f64::to_bits)).collect();
    Ok(raw.ids().unwrap_or_else(bits))
}

/// The sample of the data, with the columns that the model is built around.
pub(super) struct Sampled<'a> {
    pub rows: &'a RecordBatch,
    pub profiles: &'a [Profile],
    pub history: &'a Profile,
}

impl Sampled<'_> {
    /// By the histories, since `xdl sequences` writes few rows with many events each.
    fn agreement(&self, list: &Profile) -> Result<Agreement, Error> {
        let items = stored_keys(self.rows, &self.history.name)?;
        let values = stored_keys(self.rows, &list.name)?;
        let mut first = AHashMap::new();
        let mut events = 0;
        let mut changes = 0;
        for (item, value) in items.iter().zip(&values).filter_map(|(item, value)| item.zip(*value))
        {
            events += 1;
            changes += usize::from(*first.entry(item).or_insert(value) != value);
        }
        let repeats = events - first.len();
        Ok(Agreement {
            items: first.len(),
            distinct: list.distinct,
            is_constant: repeats > 0 && changes as f64 <= MOST_CHANGES * repeats as f64,
        })
    }
}

/// What has become of each column that could describe an item.
pub(super) struct ItemFeatures<'a> {
    choices: &'a Choices,
    /// Each with the keys of its entry but for its width.
    pub used: Vec<FeatureInput>,
    /// Each column with the reason.
    pub left_out: Vec<(String, String)>,
}

fn is_amount(own: &Profile) -> bool {
    own.numbers.is_some() && (own.ids.is_none() || own.says(AMOUNTS) || is_time(own))
}

/// Why a column should not be used, although it could be.
fn doubt(own: &Profile, agreement: &Agreement) -> Option<&'static str> {
    let Agreement { items, distinct, is_constant } = *agreement;
    let is_single = own.form == Form::Single;
    if !is_constant {
        Some("it is not constant for an item")
    } else if distinct < 2 {
        Some("it has one value")
    } else if is_time(own) || is_amount(own) {
        Some("it is a number or a time, and no category")
    } else if is_single && distinct >= MANY_IDS.min(items) && 100 * distinct >= 95 * items {
        Some("it is only another name for the item")
    } else if is_single && own.mean_words >= 3.0 && distinct > 50 {
        Some("it looks like free text")
    } else {
        None
    }
}

/// `None` if no sparse feature could read the column.
fn input(own: &Profile) -> Option<FeatureInput> {
    let mut keys = Vec::new();
    let sorted = own.sorted();
    if own.form == Form::Single && is_amount(own) && !sorted.is_empty() {
        let starts = spread_values(&sorted, RANGES).into_iter().filter(|start| start.is_finite());
        let mut starts: Vec<_> = starts.map(|start| rounded(start, 6)).collect();
        starts.dedup();
        keys.push(format!("boundaries = {}", numbers(&starts)));
    } else if own.ids.is_none() || own.flaw.is_some() {
        return None;
    }
    keys.extend(own.separator.map(|separator| format!("separator = {}", quoted(separator))));
    keys.extend(own.list_keys());
    if own.form != Form::Single {
        keys.push("pool = \"mean\"".into());
    }
    if own.spans.iter().any(|span| span.len() > LONGEST_BAG) {
        keys.push(format!("max_length = {LONGEST_BAG}"));
    }
    Some(FeatureInput { column: own.name.clone(), count: 1, keys, is_optional: false })
}

impl<'a> ItemFeatures<'a> {
    /// `others` are the columns of the rows that have no other use.
    pub fn new(
        sampled: &Sampled,
        others: &[&Profile],
        table: Option<&ItemTable>,
        choices: &'a Choices,
    ) -> Result<ItemFeatures<'a>, Error> {
        let mut all = ItemFeatures { choices, used: Vec::new(), left_out: Vec::new() };
        let in_table = table.map_or(&[][..], |table| &table.profiles);
        let is_a_history = |own: &Profile| {
            let lists = sampled.profiles.iter().map(|own| history_of(&own.name, sampled.profiles));
            lists.flatten().any(|list| list.name == own.name)
        };
        for own in others {
            let is_in_table = in_table.iter().any(|other| other.name == own.name);
            if is_in_table || (own.form == Form::List && is_a_history(own)) {
                continue;
            }
            let list = history_of(&own.name, sampled.profiles);
            match list.filter(|list| list.spans == sampled.history.spans && !list.is_text_list) {
                Some(list) => all.add(own, &sampled.agreement(list)?),
                None => {
                    let history = quoted(&sampled.history.name);
                    all.leave_out(own, &format!("it has no history beside {history}"))
                }
            }
        }
        for own in in_table {
            let items = own.present.min(table.map_or(0, |table| table.sampled));
            all.add(own, &Agreement { items, distinct: own.distinct, is_constant: true });
        }
        Ok(all)
    }

    fn leave_out(&mut self, own: &Profile, why: &str) {
        self.left_out.push((own.name.clone(), why.to_owned()));
    }

    fn add(&mut self, own: &Profile, agreement: &Agreement) {
        if self.choices.drop.contains(&own.name) {
            return self.leave_out(own, "--drop names it");
        }
        let Some(input) = input(own) else {
            return self.leave_out(own, "it holds neither ids nor one number for each item");
        };
        match doubt(own, agreement).filter(|_| !self.choices.keep.contains(&own.name)) {
            Some(why) => self.leave_out(own, why),
            None => self.used.push(input),
        }
    }
}
