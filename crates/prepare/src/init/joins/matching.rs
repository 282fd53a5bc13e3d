//! A side table beside the data's sample: what a key would find, and the keys to offer the user.

use ahash::AHashMap;

use super::column::{Column, combined};
use super::flag::{Key, Pair};
use super::table::SideTable;
use crate::Error;
use crate::init::counters::is_any_counter;

/// A message lists so many keys.
const MOST_OFFERED: usize = 8;

pub(super) struct Matching<'a> {
    pub table: &'a SideTable,
    /// The data's columns, with those of the tables that are joined already.
    pub data: &'a [Column],
    /// Those of them that may hold each row's time.
    pub clocks: &'a [String],
}

pub(super) fn table_side(pairs: &[Pair]) -> Vec<&str> {
    pairs.iter().map(|pair| pair.table.as_str()).collect()
}

impl Matching<'_> {
    pub fn data_column(&self, name: &str) -> &Column {
        let found = self.data.iter().find(|column| column.name() == name);
        found.expect("a key is made of the data's columns")
    }

    pub fn is_unique(&self, pairs: &[Pair]) -> Result<bool, Error> {
        self.table.is_unique(&table_side(pairs))
    }

    /// Each sampled key. Beside a list, a row's single values go with each of its entries.
    fn data_keys(&self, pairs: &[Pair]) -> Vec<Option<u64>> {
        let columns: Vec<_> = pairs.iter().map(|pair| self.data_column(&pair.data)).collect();
        let list = columns.iter().find(|column| column.is_list);
        let part = |column: &&Column| {
            let ids = column.ids.clone().unwrap_or_default();
            let Some(list) = list.filter(|_| !column.is_list) else { return ids };
            let rows = ids.into_iter().zip(&list.profile.spans);
            rows.flat_map(|(id, span)| std::iter::repeat_n(id, span.len())).collect()
        };
        let parts: Vec<Vec<_>> = columns.iter().map(part).collect();
        combined(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    /// For each sampled key that is not null, a row of the table that has it.
    fn found_rows(&self, pairs: &[Pair]) -> Result<Vec<(usize, Option<usize>)>, Error> {
        let keys = self.table.keys(&table_side(pairs))?.into_iter().enumerate();
        let rows: AHashMap<_, _> = keys.filter_map(|(row, key)| Some((key?, row))).collect();
        let sampled = self.data_keys(pairs).into_iter().enumerate();
        Ok(sampled.filter_map(|(at, key)| Some((at, rows.get(&key?).copied()))).collect())
    }

    /// The share of the sampled keys that the table has.
    pub fn found_share(&self, pairs: &[Pair]) -> Result<f64, Error> {
        let rows = self.found_rows(pairs)?;
        let found = rows.iter().filter(|(_, row)| row.is_some()).count();
        Ok(found as f64 / rows.len().max(1) as f64)
    }

    /// Whether each row that `key` finds has the data's own value in the columns of `other`.
    pub fn agrees(&self, key: &[Pair], other: &Pair) -> Result<bool, Error> {
        let own = self.data_column(&other.data);
        let has_lists = own.is_list || key.iter().any(|pair| self.data_column(&pair.data).is_list);
        let Some(ids) = own.ids.as_ref().filter(|_| !has_lists) else { return Ok(false) };
        let theirs = self.table.whole(&other.table)?;
        let is_equal = |(at, row): (usize, Option<usize>)| {
            row.is_none_or(|row| theirs.get(row) == ids.get(at))
        };
        Ok(self.found_rows(key)?.into_iter().all(is_equal))
    }

    /// Each column that is unique in the table with each of the data's that it has values of, and
    /// the share that it finds; the best first.
    pub fn overlaps(&self) -> Result<Vec<(Pair, f64)>, Error> {
        let names: Vec<_> = self.data.iter().map(|own| own.name().to_owned()).collect();
        let may_be_key = |own: &&Column| {
            own.has_ids() && !own.is_history() && !is_any_counter(own.name(), &names)
        };
        let mut overlaps = Vec::new();
        for column in self.table.id_columns() {
            if !self.table.is_unique(&[column.name()])? {
                continue;
            }
            let whole = self.table.whole(column.name())?;
            let known: ahash::AHashSet<_> = whole.iter().flatten().collect();
            for own in self.data.iter().filter(may_be_key) {
                let ids = || own.ids.iter().flatten().flatten();
                let found = ids().filter(|id| known.contains(id)).count();
                if found > 0 {
                    let share = found as f64 / ids().count() as f64;
                    overlaps.push((Pair::new(own.name(), column.name()), share));
                }
            }
        }
        // A flag or a weekday finds all its few values in any column that counts from 0.
        let breadth = |(pair, share): &(Pair, f64)| {
            share * self.data_column(&pair.data).profile.distinct as f64
        };
        overlaps.sort_by(|a, b| breadth(b).total_cmp(&breadth(a)));
        Ok(overlaps)
    }

    /// Stops, and offers the flag for each of `keys`.
    pub fn ask(&self, why: &str, keys: &[Key]) -> Error {
        let path = &self.table.path;
        let mut message = format!("--join {path}: {why}");
        let mut offered: Vec<&Key> = Vec::new();
        for key in keys {
            if offered.len() == MOST_OFFERED || offered.contains(&key) {
                continue;
            }
            offered.push(key);
            let share = match self.found_share(&key.pairs) {
                Ok(share) => percent(share),
                Err(error) => return error,
            };
            message += &format!("\n    {}    # finds {share} of the data's keys", key.flag(path));
        }
        if !offered.is_empty() {
            let mut help = "pass the one that is right; the data's column is first".to_owned();
            if let Some(warning) = offered.iter().find_map(|key| self.totals_warning(key)) {
                help = format!("{help}. {warning}");
            }
            return Error::usage(message, help);
        }
        let names: Vec<_> = self.table.columns.iter().map(Column::name).take(40).collect();
        let example = Key::of(&[Pair::new("DATA_COLUMN", "TABLE_COLUMN")]).flag(path);
        Error::usage(message, format!("name the key, as in {example}; the table has {names:?}"))
    }
}

/// A share that is neither none nor all is not shown as either.
pub(super) fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        100.0 => "100%".into(),
        ..0.1 => "under 0.1%".into(),
        99.9.. => "over 99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}
