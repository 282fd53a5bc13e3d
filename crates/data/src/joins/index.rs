//! From a key to its rows in a side table.
//!
//! ```text
//! starts    0     2  2        5         one for each value of a mixed key's top bits
//! entries   a  b  c  c  d               (mixed key, row), sorted; a key's rows are adjacent
//! ```
//!
//! It takes 13 to 14 bytes a row in a large table, and 9 to 10 where keys fit 32 bits. It is built in place.

use std::hint::select_unpredictable;
use std::ops::Range;

use xdl_kernels::prefetch;

/// Stands for the row of a key that is absent.
pub(super) const NO_ROW: u32 = u32::MAX;

/// Up to this many rows, an index spends memory on being quick.
const SMALL_ROWS: usize = 1 << 20;
/// A unique key is compared with this many entries at once, which nearly always include its own.
const WINDOW: usize = 4;
/// The keys whose cache misses are under way together.
const GROUP: usize = 128;

/// An unsigned integer that an index is keyed by.
pub(super) trait Word: Copy + Ord {
    /// One to one, so equal results mean equal keys. The top bits depend on all others.
    fn mixed(self) -> Self;

    fn top_bits(self, bits: u32) -> usize;
}

impl Word for u32 {
    #[inline]
    fn mixed(self) -> u32 {
        self.wrapping_mul(0x9e37_79b1)
    }

    #[inline]
    fn top_bits(self, bits: u32) -> usize {
        (self >> (u32::BITS - bits)) as usize
    }
}

impl Word for u64 {
    #[inline]
    fn mixed(self) -> u64 {
        self.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[inline]
    fn top_bits(self, bits: u32) -> usize {
        (self >> (u64::BITS - bits)) as usize
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Entry<K: Word> {
    key: K,
    row: u32,
}

pub(super) struct Sorted<K: Word> {
    entries: Vec<Entry<K>>,
    starts: Vec<u32>,
    bits: u32,
}

/// Two rows that nothing tells apart.
pub(super) struct Duplicate {
    pub rows: [u32; 2],
}

impl<K: Word> Sorted<K> {
    fn new<T: Ord>(
        mut entries: Vec<Entry<K>>,
        order: impl Fn(u32) -> T,
    ) -> Result<Self, Duplicate> {
        for entry in &mut entries {
            entry.key = { entry.key }.mixed();
        }
        entries.sort_unstable_by_key(|entry| entry.key);
        for own in entries.chunk_by_mut(|a, b| { a.key } == { b.key }) {
            own.sort_unstable_by_key(|entry| (order(entry.row), entry.row));
            if let Some(pair) = own.windows(2).find(|pair| order(pair[0].row) == order(pair[1].row))
            {
                return Err(Duplicate { rows: [pair[0].row, pair[1].row] });
            }
        }

        let buckets =
            if entries.len() <= SMALL_ROWS { 2 * entries.len() } else { entries.len() / 2 };
        let bits = buckets.max(2).ilog2();
        let mut starts = vec![0; (1 << bits) + 1];
        for entry in &entries {
            starts[{ entry.key }.top_bits(bits) + 1] += 1;
        }
        for bucket in 1..starts.len() {
            starts[bucket] += starts[bucket - 1];
        }
        Ok(Sorted { entries, starts, bits })
    }

    #[inline]
    fn bucket(&self, mixed: K) -> Range<usize> {
        let bucket = mixed.top_bits(self.bits);
        self.starts[bucket] as usize..self.starts[bucket + 1] as usize
    }

    /// The last of the key's rows that `holds`. Those that do must come first in the index's order.
    #[inline]
    fn find(&self, key: K, holds: impl Fn(u32) -> bool) -> u32 {
        let mixed = key.mixed();
        let bucket = &self.entries[self.bucket(mixed)];
        let is_up_to = |entry: &Entry<K>| { entry.key } < mixed || ({ entry.key } == mixed && holds(entry.row));
        match bucket[..bucket.partition_point(is_up_to)].last() {
            Some(entry) if { entry.key } == mixed => entry.row,
            _ => NO_ROW,
        }
    }

    /// The rows of unique keys. Their buckets, and then their entries, are prefetched a group at a time.
    fn find_unique(&self, keys: &[u64], word: impl Fn(u64) -> K) -> Vec<u32> {
        let bucket = |key: u64| word(key).mixed().top_bits(self.bits);
        let mut rows = Vec::with_capacity(keys.len());
        let mut starts = [0; GROUP];
        for group in keys.chunks(GROUP) {
            for &key in group {
                prefetch(self.starts.as_ptr().wrapping_add(bucket(key)));
            }
            for (start, &key) in starts.iter_mut().zip(group) {
                *start = self.starts[bucket(key)] as usize;
                prefetch(self.entries.as_ptr().wrapping_add(*start));
                prefetch(self.entries.as_ptr().wrapping_add(*start + WINDOW - 1));
            }
            rows.extend(
                group.iter().zip(starts).map(|(&key, start)| self.find_from(word(key), start)),
            );
        }
        rows
    }

    /// The row of a unique key whose bucket has this `start`, as a rule without a branch to mispredict.
    #[inline]
    fn find_from(&self, key: K, start: usize) -> u32 {
        let mixed = key.mixed();
        match self.entries[start..].first_chunk::<WINDOW>() {
            Some(window) if mixed <= { window[WINDOW - 1].key } => {
                let own = |entry: &Entry<K>| {
                    select_unpredictable({ entry.key } == mixed, entry.row, NO_ROW)
                };
                window.iter().map(own).fold(NO_ROW, u32::min)
            }
            _ => self.find(key, |_| true),
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&*self.entries) + size_of_val(&*self.starts)
    }
}

/// A table's keys as they are read.
pub(super) enum IndexBuilder {
    Narrow(Vec<Entry<u32>>),
    Wide(Vec<Entry<u64>>),
}

impl Default for IndexBuilder {
    fn default() -> IndexBuilder {
        IndexBuilder::Narrow(Vec::new())
    }
}

impl IndexBuilder {
    pub fn reserve(&mut self, more_rows: usize) {
        match self {
            IndexBuilder::Narrow(entries) => entries.reserve_exact(more_rows),
            IndexBuilder::Wide(entries) => entries.reserve_exact(more_rows),
        }
    }

    pub fn push(&mut self, key: u64, row: u32) {
        match self {
            IndexBuilder::Wide(entries) => entries.push(Entry { key, row }),
            IndexBuilder::Narrow(entries) => match u32::try_from(key) {
                Ok(key) => entries.push(Entry { key, row }),
                Err(_) => {
                    let mut wide = Vec::with_capacity(entries.capacity());
                    wide.extend(
                        entries.iter().map(|own| Entry { key: own.key.into(), row: own.row }),
                    );
                    wide.push(Entry { key, row });
                    *self = IndexBuilder::Wide(wide);
                }
            },
        }
    }

    /// About what the index takes for each row.
    pub fn row_bytes(&self) -> usize {
        match self {
            IndexBuilder::Narrow(_) => size_of::<Entry<u32>>() + 2,
            IndexBuilder::Wide(_) => size_of::<Entry<u64>>() + 2,
        }
    }

    /// The index of a table in which each key has one row.
    pub fn of_unique_keys(self) -> Result<KeyIndex, Duplicate> {
        if let IndexBuilder::Narrow(entries) = &self
            && let Some(largest) = entries.iter().map(|entry| entry.key as usize).max()
            && largest < (4 * entries.len()).clamp(1 << 16, 4 * SMALL_ROWS)
        {
            let mut rows = vec![NO_ROW; largest + 1];
            for &Entry { key, row } in entries {
                let earlier = std::mem::replace(&mut rows[key as usize], row);
                if earlier != NO_ROW {
                    return Err(Duplicate { rows: [earlier, row] });
                }
            }
            return Ok(KeyIndex::Direct(rows));
        }
        self.ordered_by(|_| ())
    }

    /// The index of a table in which a key's rows are told apart, and ordered, by `order`.
    pub fn ordered_by<T: Ord>(self, order: impl Fn(u32) -> T) -> Result<KeyIndex, Duplicate> {
        match self {
            IndexBuilder::Narrow(entries) => Sorted::new(entries, order).map(KeyIndex::Narrow),
            IndexBuilder::Wide(entries) => Sorted::new(entries, order).map(KeyIndex::Wide),
        }
    }
}

pub(super) enum KeyIndex {
    /// For keys that count from about 0: each one's row.
    Direct(Vec<u32>),
    Narrow(Sorted<u32>),
    Wide(Sorted<u64>),
}

impl KeyIndex {
    /// The row of each key, in a table of unique keys.
    pub fn find_all(&self, keys: &[u64]) -> Vec<u32> {
        match self {
            KeyIndex::Direct(rows) => {
                keys.iter().map(|&key| rows.get(key as usize).copied().unwrap_or(NO_ROW)).collect()
            }
            KeyIndex::Narrow(sorted) => {
                let mut rows = sorted.find_unique(keys, |key| key as u32);
                for (row, _) in rows.iter_mut().zip(keys).filter(|(_, key)| **key > u32::MAX.into())
                {
                    *row = NO_ROW;
                }
                rows
            }
            KeyIndex::Wide(sorted) => sorted.find_unique(keys, |key| key),
        }
    }

    /// The last of the key's rows that `holds`. Those that do must come first in the index's order.
    pub fn find_last(&self, key: u64, holds: impl Fn(u32) -> bool) -> u32 {
        match self {
            KeyIndex::Direct(_) => unreachable!("an index with an order is sorted"),
            KeyIndex::Narrow(sorted) => {
                u32::try_from(key).map_or(NO_ROW, |key| sorted.find(key, holds))
            }
            KeyIndex::Wide(sorted) => sorted.find(key, holds),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            KeyIndex::Direct(rows) => size_of_val(&**rows),
            KeyIndex::Narrow(sorted) => sorted.bytes(),
            KeyIndex::Wide(sorted) => sorted.bytes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use xdl_batch::Random;

    use super::*;

    fn builder(keys: &[u64]) -> IndexBuilder {
        let mut builder = IndexBuilder::default();
        for (row, &key) in (0..).zip(keys) {
            builder.push(key, row);
        }
        builder
    }

    #[test]
    fn each_kind_of_index_finds_what_a_plain_map_does() {
        let mut random = Random::new(1, "keys");
        for (count, stride) in [(0, 1), (1, 1), (500, 1), (500, 1 << 20), (500, 1 << 40)] {
            let mut draw = || random.bits() % 1000 * stride;
            let mut keys: Vec<u64> = (0..count).map(|_| draw()).collect();
            let asked: Vec<u64> = (0..2000).map(|_| draw()).chain([u64::MAX, 1 << 32]).collect();

            // Each row holds from its own number on, and key number `at` is asked for at time `at`.
            let versions = builder(&keys).ordered_by(|row| row).ok().unwrap();
            let newest = |(at, key): (usize, &u64)| {
                let row = keys.iter().take(at + 1).rposition(|own| own == key);
                row.map_or(NO_ROW, |row| row as u32)
            };
            let wanted: Vec<_> = asked.iter().enumerate().map(newest).collect();
            let find =
                |(at, &key): (usize, &u64)| versions.find_last(key, |row| row as usize <= at);
            assert_eq!(Vec::from_iter(asked.iter().enumerate().map(find)), wanted);

            if count == 500 {
                let Duplicate { rows: [a, b] } = builder(&keys).of_unique_keys().err().unwrap();
                assert!(a < b && keys[a as usize] == keys[b as usize]);
            }
            keys.sort_unstable();
            keys.dedup();
            let map: BTreeMap<_, _> = keys.iter().zip(0..).collect();
            let wanted: Vec<_> = asked.iter().map(|key| *map.get(key).unwrap_or(&NO_ROW)).collect();
            let unique = builder(&keys).of_unique_keys().ok().unwrap();
            assert_eq!(unique.find_all(&asked), wanted);
        }
    }
}
