//! Items that a user did not choose.
//!
//! A negative is the item of a random event, so that popularity alone tells nothing. That event is on
//! the same side of the split, so that the test period does not show in training.

use ahash::{AHashMap, AHashSet};
use arrow_array::{Array, BooleanArray, RecordBatch, UInt64Array};
use xdl_batch::Random;

use super::{Sequences, ids};
use crate::Error;

/// After this many draws, an item that the user has had at another time will do.
const TRIES: usize = 64;

pub(super) struct Sampler {
    users: UInt64Array,
    items: UInt64Array,
    is_test: BooleanArray,
    /// By side, the events that have an item.
    donors: [Vec<u32>; 2],
    chosen: AHashSet<(u64, u64)>,
    count: usize,
    random: Random,
}

impl Sampler {
    pub fn new(
        users: UInt64Array,
        items: UInt64Array,
        is_test: BooleanArray,
        options: &Sequences,
        bucket: u64,
    ) -> Sampler {
        let side = |side| {
            (0..items.len())
                .filter(|&row| items.is_valid(row) && is_test.value(row) == side)
                .map(|row| row as u32)
                .collect()
        };
        Sampler {
            donors: [false, true].map(side),
            chosen: users.iter().zip(&items).filter_map(|(user, item)| user.zip(item)).collect(),
            count: options.negatives,
            random: Random::new(options.seed, "negatives").fork(bucket),
            users,
            items,
            is_test,
        }
    }

    /// The events whose items are the negatives of `row`.
    pub fn draw(&mut self, row: usize) -> Vec<u32> {
        let donors = &self.donors[usize::from(self.is_test.value(row))];
        let [user, own] =
            [&self.users, &self.items].map(|ids| ids.is_valid(row).then(|| ids.value(row)));
        let one = |_| {
            let mut second_best = None;
            for _ in 0..TRIES {
                let donor =
                    *donors.get((self.random.bits() as usize).checked_rem(donors.len())?)?;
                let item = self.items.value(donor as usize);
                if Some(item) == own {
                    continue;
                } else if user.is_none_or(|user| !self.chosen.contains(&(user, item))) {
                    return Some(donor);
                }
                second_best = Some(donor);
            }
            second_best
        };
        (0..self.count).filter_map(one).collect()
    }
}

/// Those of `others` that describe the item, such as its price: two events of one item agree in them
/// more often than two of one user, and mostly. Left as they were, they would give a negative away.
pub(super) fn item_columns<'a>(
    sample: &RecordBatch,
    user: &str,
    item: &str,
    others: impl Iterator<Item = &'a String>,
) -> Result<Vec<String>, Error> {
    let pairs = |keys: Vec<Option<u64>>| -> Vec<_> {
        let mut groups = AHashMap::<_, Vec<_>>::new();
        keys.into_iter()
            .enumerate()
            .filter_map(|(row, key)| Some((key?, row)))
            .for_each(|(key, row)| groups.entry(key).or_default().push(row));
        // Far apart, since neighbours in a log share their time too.
        let far = |rows: &Vec<usize>| {
            rows.iter()
                .zip(&rows[rows.len().div_ceil(2)..])
                .map(|(a, b)| [*a, *b])
                .collect::<Vec<_>>()
        };
        groups.values().flat_map(far).collect()
    };
    let both = [pairs(ids(sample, item)?), pairs(ids(sample, user)?)];
    let describes_item = |name: &&String| {
        let cell = |row: usize| sample[name.as_str()].slice(row, 1).to_data();
        let [by_item, by_user] = both.each_ref().map(|pairs| {
            pairs.iter().filter(|[a, b]| cell(*a) == cell(*b)).count() as f64
                / pairs.len().max(1) as f64
        });
        by_item > by_user.max(0.5)
    };
    Ok(others.filter(describes_item).cloned().collect())
}
