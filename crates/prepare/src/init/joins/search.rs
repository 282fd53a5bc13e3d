//! Finds a side table's key, or stops and offers the keys that may be meant.
//!
//! Ids that count from 1 overlap whatever they name, so such values alone never decide.

use super::column::Column;
use super::flag::{Key, Pair};
use super::matching::Matching;
use super::names::{Likeness, is_generic, is_named_id, is_table_of, likeness};
use super::versions::is_validity;
use crate::Error;
use crate::error::find_column;

/// Without the same name, a key must find this share of the data's keys.
pub(super) const LEAST_FOUND: f64 = 0.5;
/// Values alone decide only from so many different ones.
pub(super) const LEAST_VALUES: usize = 10;
/// Another column of the table casts doubt on a key if it finds this much more.
const RIVAL_MARGIN: f64 = 0.01;
/// In a table with fewer rows, any column may be unique.
const FEW_ROWS: usize = 100;
/// Every subset of so many columns is tried as a key.
const MOST_NAMED: usize = 6;

/// Each subset of `pairs` that has no column twice, the smallest first.
fn subsets(pairs: &[Pair]) -> Vec<Vec<Pair>> {
    let pairs = &pairs[..pairs.len().min(MOST_NAMED)];
    let mut masks: Vec<u32> = (1..1 << pairs.len()).collect();
    masks.sort_by_key(|mask| mask.count_ones());
    let subset = |mask: u32| -> Vec<Pair> {
        (0..pairs.len()).filter(|at| mask >> at & 1 == 1).map(|at| pairs[at].clone()).collect()
    };
    masks.into_iter().map(subset).filter(|subset| !has_column_twice(subset)).collect()
}

fn has_column_twice(pairs: &[Pair]) -> bool {
    let meet = |a: &Pair, b: &Pair| a.data == b.data || a.table == b.table;
    (0..pairs.len()).any(|at| pairs[..at].iter().any(|earlier| meet(earlier, &pairs[at])))
}

impl Matching<'_> {
    fn likeness(&self, pair: &Pair) -> Option<Likeness> {
        let by_name = |name: &str| likeness(&self.table.name, &pair.table, name);
        by_name(&pair.data).max(by_name(&self.data_column(&pair.data).bare_name))
    }

    /// Each column of the table with those of the data whose names are most like its own.
    fn named_pairs(&self) -> Vec<Pair> {
        let mut all = Vec::new();
        for column in self.table.id_columns() {
            let data = self.data.iter().filter(|own| own.has_ids());
            let pairs: Vec<_> = data.map(|own| Pair::new(own.name(), column.name())).collect();
            let rank = |pair: &Pair| {
                let is_single = !self.data_column(&pair.data).is_list;
                Some((self.likeness(pair)?, is_single, pair.data == pair.table))
            };
            let best = pairs.iter().filter_map(rank).max();
            all.extend(pairs.into_iter().filter(|pair| best.is_some() && rank(pair) == best));
        }
        all
    }

    /// The subsets of `pairs` that are unique in the table, and have no column to spare.
    fn unique_keys(&self, pairs: &[Pair]) -> Result<Vec<Key>, Error> {
        let mut keys: Vec<Key> = Vec::new();
        for subset in subsets(pairs) {
            let is_within = |key: &Key| key.pairs.iter().all(|pair| subset.contains(pair));
            if !keys.iter().any(is_within) && self.is_unique(&subset)? {
                keys.push(Key::of(&subset));
            }
        }
        Ok(keys)
    }

    /// Offers `keys`, and then whatever overlaps.
    fn ask_widely(&self, why: &str, keys: &[Key]) -> Result<Key, Error> {
        let overlaps = self.overlaps()?.into_iter();
        let overlaps = overlaps.filter(|(_, share)| *share >= LEAST_FOUND);
        let mut keys = keys.to_vec();
        keys.extend(overlaps.map(|(pair, _)| Key::of(&[pair])));
        Err(self.ask(why, &keys))
    }

    /// Whether the values bear out a key that the names suggest.
    fn is_borne_out(&self, pairs: &[Pair]) -> Result<bool, Error> {
        let share = self.found_share(pairs)?;
        if pairs.iter().all(|pair| self.likeness(pair) == Some(Likeness::Same)) {
            return Ok(share > 0.0);
        }
        // `id` may only number the table's rows.
        let is_rival = |(other, found): &(Pair, f64)| {
            let is_amount = self.table.column(&other.table).is_amount();
            other.data == pairs[0].data && *found > share + RIVAL_MARGIN && !is_amount
        };
        let has_rival = pairs.len() == 1 && self.overlaps()?.iter().any(is_rival);
        Ok(share >= LEAST_FOUND && !has_rival)
    }

    /// Whether `key` may be unique only by chance, in a table whose own key has an unlike name: a
    /// country among a few brands, or a category with the time of the last change.
    fn may_be_chance(&self, key: &Key) -> Result<bool, Error> {
        let table = &self.table.name;
        let is_eponym = key.pairs.iter().any(|pair| self.is_eponym(pair));
        let are_ids = key.pairs.iter().all(|pair| is_named_id(&pair.data));
        let is_timed = key
            .version
            .as_ref()
            .is_some_and(|version| !is_validity(self.table.column(&version.table)));
        if is_eponym || (are_ids && !is_timed) {
            return Ok(false);
        }
        if key.version.is_none()
            && let [only] = &key.pairs[..]
        {
            let is_own_id = |column: &Column| {
                let name = column.name();
                name != only.table && (name.eq_ignore_ascii_case("id") || is_table_of(table, name))
            };
            let is_small = self.table.column(&only.table).profile.distinct < FEW_ROWS;
            return Ok(is_small && self.table.id_columns().any(is_own_id));
        }
        let is_rival = |(pair, share): &(Pair, f64)| {
            let column = self.table.column(&pair.table);
            *share >= LEAST_FOUND && !column.is_time() && !column.is_amount()
        };
        Ok(self.overlaps()?.iter().any(is_rival))
    }

    /// Whether `key` leaves no doubt about the other `named` pairs: they are no ids, or say the same.
    fn explains(&self, key: &Key, named: &[Pair], keys: &[Key]) -> Result<bool, Error> {
        for other in named.iter().filter(|pair| !key.pairs.contains(pair)) {
            let is_in_key = keys.iter().any(|key| key.pairs.contains(other));
            if (is_in_key || is_named_id(&other.data)) && !self.agrees(&key.pairs, other)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The one of the unique `keys` that the table is named after, or that explains the others.
    fn plain_key<'a>(&self, keys: &'a [Key], named: &[Pair]) -> Result<Option<&'a Key>, Error> {
        let is_eponym = |key: &&Key| match &key.pairs[..] {
            [only] => self.is_eponym(only),
            _ => false,
        };
        if let [only] = keys.iter().filter(is_eponym).collect::<Vec<_>>()[..] {
            return Ok(Some(only));
        }
        for key in keys {
            if self.found_share(&key.pairs)? > 0.0 && self.explains(key, named, keys)? {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// Among the `things` that both sides name. `named` has the amounts and times too.
    fn by_names(&self, things: &[Pair], named: &[Pair]) -> Result<Key, Error> {
        let unique = self.unique_keys(things)?;
        let mut versioned = Vec::new();
        for subset in subsets(things) {
            if !self.is_unique(&subset)? {
                versioned.extend(self.versioned(&subset)?);
            }
        }
        let has_validity = self.table.columns.iter().any(is_validity);
        let has_single = unique.iter().any(|key| key.pairs.len() == 1);
        // A category that changes with each version makes a unique key too.
        let is_contested = has_validity && !has_single && !versioned.is_empty();
        let chosen = if unique.is_empty() {
            let is_one_key = versioned.iter().all(|key| key.pairs == versioned[0].pairs);
            versioned.first().filter(|_| is_one_key)
        } else if is_contested {
            None
        } else {
            self.plain_key(&unique, things)?
        };
        if let Some(key) = chosen
            && self.is_borne_out(&key.pairs)?
            && !self.may_be_chance(key)?
        {
            let mut rivals = self.rivals(key)?;
            if rivals.is_empty() {
                return self.with_version(&key.pairs);
            }
            rivals.push(Key::of(&key.pairs));
            return Err(self.ask("its key is not clear", &rivals));
        }

        let mut offers = [unique, versioned].concat();
        if offers.is_empty() {
            if let Some(key) = self.by_values()? {
                return self.ask_widely("the columns that both name are no key", &[key]);
            }
            offers = self.unique_keys(named)?;
        }
        if offers.is_empty() && self.overlaps()?.is_empty() && !has_column_twice(things) {
            return self.with_version(things);
        }
        if offers.is_empty() {
            let names: Vec<_> = things.iter().map(|pair| pair.table.as_str()).collect();
            let repeat = self.table.first_repeat(&names)?.unwrap_or_default();
            let why = format!("the key {} occurs twice", self.table.shown(&names, repeat)?);
            let help = "keep one row for each key, or name another key";
            return self.ask_widely(&format!("{why}; {help}"), &[]);
        }
        let mut finds_any = false;
        for key in &offers {
            finds_any |= self.found_share(&key.pairs)? > 0.0;
        }
        let why = if finds_any {
            "its key is not clear"
        } else {
            "it has none of the data's keys; compare their spellings, such as 7 and \"007\""
        };
        self.ask_widely(why, &offers)
    }

    /// The only pair of columns that cannot have the same values by chance.
    fn by_values(&self) -> Result<Option<Key>, Error> {
        let mut overlaps = self.overlaps()?;
        overlaps.retain(|(pair, share)| {
            *share >= LEAST_FOUND && self.data_column(&pair.data).profile.distinct >= LEAST_VALUES
        });
        let is_alone = overlaps.len() == 1;
        overlaps.retain(|(pair, _)| {
            let own = self.data_column(&pair.data);
            let column = self.table.column(&pair.table);
            let is_telling = column.has_telling_values() && own.has_telling_values();
            let is_namesake = is_generic(&pair.table) && pair.data == pair.table && own.repeats();
            (is_telling && !column.is_time() && !column.is_amount()) || (is_namesake && is_alone)
        });
        Ok(if let [(only, _)] = &overlaps[..] {
            Some(Key::of(std::slice::from_ref(only)))
        } else {
            None
        })
    }

    pub fn find_key(&self) -> Result<Key, Error> {
        let named = self.named_pairs();
        let is_thing = |pair: &&Pair| {
            let column = self.table.column(&pair.table);
            !column.is_amount() && !column.is_time()
        };
        let things: Vec<_> = named.iter().filter(is_thing).cloned().collect();
        if !things.is_empty() {
            let key = self.by_names(&things, &named)?;
            if let Some(day) = self.day_in(&key) {
                let why = format!("{:?} may be a day, and the table that day's totals", day.table);
                return Err(self.ask(&why, std::slice::from_ref(&key)));
            }
            return Ok(key);
        }
        if let Some(key) = self.by_values()? {
            return self.with_version(&key.pairs);
        }
        // A calendar, by its date.
        if let [only] = &named[..]
            && self.table.column(&only.table).is_time()
            && self.table.id_columns().next().map(Column::name) == Some(&only.table)
            && self.is_unique(&named)?
            && self.is_borne_out(&named)?
        {
            return Ok(Key::of(&named));
        }
        self.ask_widely("no column's name says that it is the key", &self.unique_keys(&named)?)
    }

    /// A pair that the user gave, spelt as its columns are.
    fn find_pair(&self, pair: &Pair) -> Result<Pair, Error> {
        let names = |columns: &[Column]| -> Vec<String> {
            columns.iter().map(|column| column.name().to_owned()).collect()
        };
        let flag = format!("--join {}", self.table.path);
        let data = names(self.data);
        let table = names(&self.table.columns);
        // An earlier table's column may have got a prefix.
        let prefixed: Vec<_> = self.data.iter().filter(|own| own.bare_name == pair.data).collect();
        let wanted = if let [only] = prefixed[..] { only.name() } else { &pair.data };
        Ok(Pair::new(
            find_column(&data, wanted, &format!("{flag}, in the data"))?,
            find_column(&table, &pair.table, &format!("{flag}, in the table"))?,
        ))
    }

    /// Checks the key that the user gave, and adds its time if it needs one.
    pub fn check_key(&self, given: &Key) -> Result<Key, Error> {
        let path = &self.table.path;
        let pairs = given.pairs.iter().map(|pair| self.find_pair(pair));
        let pairs = pairs.collect::<Result<Vec<_>, _>>()?;
        if has_column_twice(&pairs) {
            let message = format!("{}: the key has a column twice", given.flag(path));
            return Err(Error::usage(message, "name each column once"));
        }
        for pair in &pairs {
            let column = self.table.column(&pair.table);
            let both = [(self.data_column(&pair.data), "data"), (column, "table")];
            if let Some((own, side)) = both.iter().find(|(own, _)| !own.has_ids()) {
                let message = format!("--join {path}: the {side}'s {:?} holds no ids", own.name());
                return Err(Error::input(message, "a key holds integers, strings or dates"));
            }
            if column.is_list {
                let message = format!("--join {path}: the table's {:?} holds lists", pair.table);
                return Err(Error::input(message, "give the table a row for each key"));
            }
        }
        if self.found_share(&pairs)? == 0.0 {
            let message = format!("{}: it has none of the data's keys", given.flag(path));
            let help = "check the columns, and compare their spellings, such as 7 and \"007\"";
            return Err(Error::input(message, help));
        }
        match &given.version {
            Some(version) => Ok(Key { pairs, version: Some(self.find_pair(version)?) }),
            None => self.with_version(&pairs),
        }
    }
}
