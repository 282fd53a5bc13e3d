//! The keys that cast doubt on one that the columns' names suggest.

use super::column::Column;
use super::flag::{Key, Pair};
use super::matching::Matching;
use super::names::{is_generic, is_named_id, is_table_of};
use super::search::{LEAST_FOUND, LEAST_VALUES};
use crate::Error;

/// A key that finds this much more of the data's keys is clearly better.
const CLEAR_MARGIN: f64 = 0.1;

impl Matching<'_> {
    /// Whether the table is named after the data's column of this pair.
    pub fn is_eponym(&self, pair: &Pair) -> bool {
        is_table_of(&self.table.name, &self.data_column(&pair.data).bare_name)
    }

    /// The data's columns that the table is named after, and whose values its key has: `author_id`,
    /// for a table of authors by `user_id`.
    fn eponyms(&self, chosen: &Pair) -> Result<Vec<Pair>, Error> {
        let may_be_key = |own: &&Column| {
            let has_many = own.profile.distinct >= LEAST_VALUES && !own.is_amount();
            own.has_ids() && (is_named_id(own.name()) || has_many)
        };
        let mut pairs = Vec::new();
        for own in self.data.iter().filter(may_be_key) {
            let pair = Pair::new(own.name(), &chosen.table);
            if self.is_eponym(&pair)
                && self.found_share(std::slice::from_ref(&pair))? >= LEAST_FOUND
            {
                pairs.push(pair);
            }
        }
        Ok(pairs)
    }

    /// The pairs in which the table's own `id` finds clearly more than the chosen key does.
    fn better_ids(&self, chosen: &Pair) -> Result<Vec<Pair>, Error> {
        let is_own_id = |name: &str| {
            name != chosen.table && (is_generic(name) || is_table_of(&self.table.name, name))
        };
        let least = self.found_share(std::slice::from_ref(chosen))? + CLEAR_MARGIN;
        if least > 1.0 || !self.table.id_columns().map(Column::name).any(is_own_id) {
            return Ok(Vec::new());
        }
        let is_better = |(pair, share): &(Pair, f64)| {
            let has_many = self.data_column(&pair.data).profile.distinct >= LEAST_VALUES;
            *share >= least && is_own_id(&pair.table) && is_named_id(&pair.data) && has_many
        };
        Ok(self.overlaps()?.into_iter().filter(is_better).map(|(pair, _)| pair).collect())
    }

    /// The keys that may be meant as well as `key`.
    pub fn rivals(&self, key: &Key) -> Result<Vec<Key>, Error> {
        let [chosen] = &key.pairs[..] else { return Ok(Vec::new()) };
        if self.is_eponym(chosen) {
            return Ok(Vec::new());
        }
        let pairs = [self.eponyms(chosen)?, self.better_ids(chosen)?].concat();
        Ok(pairs.into_iter().map(|pair| Key::of(&[pair])).collect())
    }
}
