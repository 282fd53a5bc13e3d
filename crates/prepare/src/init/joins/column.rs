//! A sampled column of the data or of a side table, as a part of a key.

use ahash::AHashSet;
use arrow_array::RecordBatch;
use xdl_data::RawColumn;
use xdl_spec::HISTORY_PREFIX;

use super::names::is_named_id;
use crate::init::clock::{counts_time, is_time};
use crate::init::profile::Profile;
use crate::init::words::{AMOUNTS, THINGS, TIMES};

/// Integers that fill less of their range than this do not meet by chance.
const SPARSE: f64 = 0.01;
/// With fewer values, rising says nothing.
const FEWEST_DAYS: usize = 5;

pub(super) struct Column {
    pub profile: Profile,
    /// Each value's id as it is stored, and not cut at a separator. `None` if some value has none.
    pub ids: Option<Vec<Option<u64>>>,
    pub is_list: bool,
    /// Its name without the prefix that a join gave it.
    pub bare_name: String,
}

impl Column {
    pub fn new(rows: &RecordBatch, name: &str) -> Column {
        let raw = RawColumn::of(rows, name).ok();
        Column {
            profile: Profile::new(rows, name),
            ids: raw.as_ref().and_then(RawColumn::ids),
            is_list: raw.is_some_and(|raw| raw.is_list()),
            bare_name: name.into(),
        }
    }

    pub fn name(&self) -> &str {
        &self.profile.name
    }

    pub fn has_ids(&self) -> bool {
        self.ids.iter().flatten().any(Option::is_some)
    }

    pub fn distinct_ids(&self) -> AHashSet<u64> {
        self.ids.iter().flatten().flatten().copied().collect()
    }

    pub fn repeats(&self) -> bool {
        self.distinct_ids().len() < self.ids.iter().flatten().flatten().count()
    }

    pub fn is_history(&self) -> bool {
        self.is_list && self.name().starts_with(HISTORY_PREFIX)
    }

    pub fn is_amount(&self) -> bool {
        self.profile.numbers.is_some() && self.profile.says(AMOUNTS) && !is_named_id(self.name())
    }

    pub fn is_time(&self) -> bool {
        !self.is_list && (is_time(&self.profile) || counts_time(&self.profile))
    }

    /// Whether it may be a day's number: by a word in its name, or since it rises as a log's time does.
    pub fn may_count_time(&self) -> bool {
        let own = &self.profile;
        let Some(numbers) = &own.numbers else { return false };
        let is_named = is_named_id(self.name()) || own.says(THINGS);
        let rises = own.distinct >= FEWEST_DAYS && numbers.iter().flatten().is_sorted();
        own.says(TIMES) || (rises && !is_named)
    }

    /// Whether another column that has its values must mean the same things: words, or integers
    /// with wide gaps. Any two columns that count from 1 have the same values.
    pub fn has_telling_values(&self) -> bool {
        let sorted = self.profile.sorted();
        if sorted.is_empty() {
            return true;
        }
        // One id far from the others does not make the rest sparse.
        let middle_half = sorted[3 * sorted.len() / 4] - sorted[sorted.len() / 4];
        (self.profile.distinct as f64 / 2.0) < SPARSE * middle_half
    }
}

/// The id of each row's key. A row that lacks a part has none.
pub(super) fn combined(parts: &[&[Option<u64>]]) -> Vec<Option<u64>> {
    let key = |row: usize| {
        let mut ids = parts.iter().map(|part| part.get(row).copied().flatten());
        let first = ids.next()??;
        ids.try_fold(first, |key, id| Some(xdl_batch::id::of_pair(key, id?)))
    };
    (0..parts.first().map_or(0, |part| part.len())).map(key).collect()
}
