//! The distinct ids of a batch, so that each is looked up once and updated once.

use std::ops::Range;

use crate::id::{self, PARTITIONS};
use crate::{Batch, ItemInputs, Shared};

/// The distinct ids of one table, by partition, and within one in order of appearance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Distinct {
    pub ids: Vec<u64>,
}

impl Distinct {
    /// The positions of the ids in these partitions.
    pub fn span(&self, partitions: Range<usize>) -> Range<usize> {
        let start = |partition| self.ids.partition_point(|&id| id::partition(id) < partition);
        start(partitions.start)..start(partitions.end)
    }
}

/// Each table's distinct ids, and where each id of the batch is among them.
#[derive(Clone, Debug, Default)]
pub struct Unique {
    pub tables: Vec<Distinct>,
    /// For each feature and each of its ids, a position in its table's distinct ids. It means
    /// nothing where the id's value is 0.
    pub slots: Vec<Vec<u32>>,
    /// What a next-item model reads besides the rows' own ids.
    pub items: ItemInputs,
}

impl Unique {
    /// How often each of a table's distinct ids occurs in its `features`. An id of a shared feature
    /// counts once for each row of its group.
    pub fn count(
        &self,
        batch: &Batch,
        shared: Option<&Shared>,
        table: usize,
        features: &[usize],
        counts: &mut Vec<u32>,
    ) {
        counts.clear();
        counts.resize(self.tables[table].ids.len(), 0);
        for &feature in features {
            let sparse = &batch.sparse[feature];
            let slots = &self.slots[feature];
            let mut add = |positions: Range<usize>, rows: usize| {
                for (position, &slot) in positions.clone().zip(&slots[positions]) {
                    if sparse.value(position) != 0.0 {
                        counts[slot as usize] += rows as u32;
                    }
                }
            };
            match shared {
                Some(shared) if shared.sparse[feature] => {
                    for (group, rows) in shared.groups.chunk_by(PartialEq::eq).enumerate() {
                        add(sparse.span(group..group + 1), rows.len());
                    }
                }
                _ => add(0..slots.len(), 1),
            }
        }
        for bags in self.items.features.iter().filter(|bags| bags.table == table) {
            for &slot in &bags.slots {
                counts[slot as usize] += 1;
            }
        }
    }
}

/// Finds distinct ids, in memory that it reuses.
#[derive(Default)]
pub struct Deduplicator {
    hasher: ahash::RandomState,
    /// Open addressing: 0 is empty, and `n` is `seen[n - 1]`.
    index: Vec<u32>,
    seen: Vec<u64>,
    /// For each id in `seen`, first its partition and then its final position.
    places: Vec<u32>,
}

impl Deduplicator {
    /// Fills `unique` for a batch. `tables[t]` lists the features that look their ids up in table `t`.
    pub fn batch(&mut self, batch: &Batch, tables: &[Vec<usize>], unique: &mut Unique) {
        unique.tables.resize_with(tables.len(), Distinct::default);
        unique.slots.resize_with(batch.sparse.len(), Vec::new);
        unique.items = ItemInputs::default();
        for (features, distinct) in tables.iter().zip(&mut unique.tables) {
            self.begin(features.iter().map(|&feature| batch.sparse[feature].ids.len()).sum());
            for &feature in features {
                let sparse = &batch.sparse[feature];
                self.add(&sparse.ids, &sparse.values, &mut unique.slots[feature]);
            }
            self.finish(distinct);
            for &feature in features {
                self.place(&mut unique.slots[feature]);
            }
        }
    }

    /// Adds `ids` to a table's distinct ids, and returns their slots. `features` read that table.
    pub fn extend(
        &mut self,
        unique: &mut Unique,
        table: usize,
        features: &[usize],
        ids: &[u64],
    ) -> Vec<u32> {
        let earlier = std::mem::take(&mut unique.tables[table].ids);
        let mut slots = Vec::new();
        self.merge(&[&earlier, ids], &mut unique.tables[table], &mut slots);
        let renumber = |old_slots: &mut [u32]| {
            for slot in old_slots {
                // A gap has the slot 0, even in a table that has no ids.
                *slot = slots[0].get(*slot as usize).copied().unwrap_or(0);
            }
        };
        for &feature in features {
            renumber(&mut unique.slots[feature]);
        }
        for bags in unique.items.features.iter_mut().filter(|bags| bags.table == table) {
            renumber(&mut bags.slots);
        }
        slots.swap_remove(1)
    }

    /// The distinct ids of several lists, and each list's positions among them.
    pub fn merge(&mut self, lists: &[&[u64]], distinct: &mut Distinct, slots: &mut Vec<Vec<u32>>) {
        slots.resize_with(lists.len(), Vec::new);
        self.begin(lists.iter().map(|ids| ids.len()).sum());
        for (ids, slots) in lists.iter().zip(&mut *slots) {
            self.add(ids, &[], slots);
        }
        self.finish(distinct);
        for slots in slots {
            self.place(slots);
        }
    }

    /// Empties the index, and makes room in it for this many ids.
    fn begin(&mut self, ids: usize) {
        self.seen.clear();
        self.index.clear();
        self.index.resize((2 * ids).next_power_of_two(), 0);
    }

    /// Fills `slots` with each id's position in `seen`. An id whose value is 0 is not there.
    fn add(&mut self, ids: &[u64], values: &[f32], slots: &mut Vec<u32>) {
        slots.clear();
        if values.is_empty() {
            slots.extend(ids.iter().map(|&id| self.slot(id)));
        } else {
            slots.extend(
                ids.iter()
                    .zip(values)
                    .map(|(&id, &value)| if value == 0.0 { 0 } else { self.slot(id) }),
            );
        }
    }

    /// An id's position in `seen`, where it is added if it is new.
    #[inline(always)]
    fn slot(&mut self, id: u64) -> u32 {
        let mask = self.index.len() - 1;
        let mut at = self.hasher.hash_one(id) as usize & mask;
        loop {
            match self.index[at] {
                0 => {
                    self.seen.push(id);
                    self.index[at] = self.seen.len() as u32;
                    return self.index[at] - 1;
                }
                entry if self.seen[entry as usize - 1] == id => return entry - 1,
                _ => at = (at + 1) & mask,
            }
        }
    }

    /// Writes `seen` into `distinct`, with a counting sort by partition.
    fn finish(&mut self, distinct: &mut Distinct) {
        self.places.clear();
        self.places.extend(self.seen.iter().map(|&id| id::partition(id) as u32));
        let mut next = [0u32; PARTITIONS];
        for &partition in &self.places {
            next[partition as usize] += 1;
        }
        // Each partition's count becomes its first position.
        let mut start = 0;
        for entry in &mut next {
            let count = *entry;
            *entry = start;
            start += count;
        }
        distinct.ids.resize(self.seen.len(), 0);
        for (place, &id) in self.places.iter_mut().zip(&self.seen) {
            let next = &mut next[*place as usize];
            distinct.ids[*next as usize] = id;
            *place = *next;
            *next += 1;
        }
    }

    /// Turns positions in `seen` into positions among the sorted ids.
    fn place(&self, slots: &mut [u32]) {
        if !self.places.is_empty() {
            for slot in slots {
                *slot = self.places[*slot as usize];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{Random, Sparse};

    #[test]
    fn each_id_is_listed_once_for_all_features_of_its_table() {
        let mut deduplicator = Deduplicator::default();
        let mut unique = Unique::default();
        for seed in 0..50 {
            let mut random = Random::new(seed, "test");
            let mut batch = Batch { sparse: vec![Sparse::default(); 3], ..Batch::default() };
            for sparse in &mut batch.sparse {
                for _ in 0..random.bits() % (20 * seed + 1) {
                    sparse
                        .push((random.bits() % 300).wrapping_sub(150), (random.bits() % 5) as f32);
                }
            }
            let tables = [vec![0, 2], vec![1]];
            deduplicator.batch(&batch, &tables, &mut unique);

            for (features, distinct) in tables.iter().zip(&unique.tables) {
                let mut want = BTreeSet::new();
                for &feature in features {
                    let sparse = &batch.sparse[feature];
                    for at in (0..sparse.ids.len()).filter(|&at| sparse.value(at) != 0.0) {
                        assert_eq!(
                            distinct.ids[unique.slots[feature][at] as usize],
                            sparse.ids[at]
                        );
                        want.insert(sparse.ids[at]);
                    }
                }
                assert_eq!(distinct.ids.len(), want.len());
                let middle = want.iter().filter(|&&id| (50..90).contains(&id::partition(id)));
                assert!(middle.eq(BTreeSet::from_iter(&distinct.ids[distinct.span(50..90)])));
            }
        }
    }
}
