//! Changes to the rows of a range of partitions. [`PartitionRange::update`] is where a row is trained.

use std::cell::Cell;
use std::ops::Range;

use xdl_batch::Precision;
use xdl_batch::id::{self, PARTITIONS};
use xdl_kernels::Isa;
use xdl_optim::Update;

use crate::Full;
use crate::index::{Entry, RowMetadata};
use crate::partition::{GROUP, Partition, hashes};
use crate::rows::Rows;

/// The right to change the rows of some partitions, while other threads change the others.
pub struct PartitionRange<'a> {
    pub(crate) first: usize,
    pub(crate) partitions: &'a mut [Partition],
    pub(crate) rows: &'a Rows,
    pub(crate) step: u64,
    /// Whether what is set or removed comes from the run's last checkpoint, and so is no change.
    pub is_stored: bool,
}

impl<'a> PartitionRange<'a> {
    /// Gives away those of its partitions that lie before `end`.
    pub fn split_off(&mut self, end: usize) -> PartitionRange<'a> {
        let count = end.saturating_sub(self.first).min(self.partitions.len());
        let partitions = self.partitions.split_off_mut(..count).expect("no more than there are");
        self.first += count;
        PartitionRange { first: self.first - count, partitions, ..*self }
    }

    pub fn partitions(&self) -> Range<usize> {
        self.first..self.first + self.partitions.len()
    }

    /// Takes the table's next step, after which the caller adds one to [`Table::step`](crate::Table).
    ///
    /// `gradients` is `[ids, dim]`, and `counts` has each id's occurrences if the bounds count them. An
    /// id with no row first gets its initial one, once it has been admitted.
    ///
    /// A penalty on the whole table is lazy: a row pays for all steps since its last update when its
    /// next one comes, and a new row for all steps so far.
    pub fn update(
        &mut self,
        isa: Isa,
        ids: &[u64],
        gradients: &[f32],
        counts: &[u32],
        update: &Update,
    ) -> Result<(), Full> {
        let rows = self.rows;
        let step = self.step;
        let dim = self.rows.dim;
        assert_eq!(gradients.len(), ids.len() * dim);
        let admit_after = rows.bounds.admit_after.unwrap_or(0);
        let rounding = rows.random.fork(!step);
        // A 16-bit row is updated in an `f32` copy, and rounded back.
        let is_half = rows.precision != Precision::F32;
        let mut f32_copy = vec![0.0; if is_half { dim + rows.initial_state.len() } else { 0 }];
        // For each id of a group, the steps since its last update. Its entry tells that before its row is reached.
        let idle_steps = [const { Cell::new(0) }; GROUP];
        isa.vectorize(
            #[inline(always)]
            || {
                self.each_row(
                    ids,
                    // First each id's entry in the index: is it to have a row?
                    #[inline(always)]
                    |partition, at, entry| {
                        if rows.metadata_words > 0 {
                            if rows.has_expired(entry.metadata, step) {
                                partition.free_row(entry);
                                entry.metadata.count = 0;
                            }
                            let steps_since_update = if entry.metadata.is_lasting() {
                                1
                            } else {
                                RowMetadata::seen_at(step + 1).wrapping_sub(entry.metadata.seen)
                            };
                            idle_steps[at % GROUP].set(steps_since_update);
                            let occurrences = counts.get(at).copied().unwrap_or(1);
                            entry.metadata.count = entry.metadata.count.saturating_add(occurrences);
                            if !entry.metadata.is_lasting() {
                                entry.metadata.seen = RowMetadata::seen_at(step + 1);
                            }
                        }
                        entry.slot.is_some() || entry.metadata.count >= admit_after
                    },
                    // Then its row: the optimiser moves the weights and their state.
                    #[inline(always)]
                    |at, row, is_new| {
                        let words = rows.precision.words(dim);
                        if is_half && !is_new {
                            rows.precision.unpack(&row[..words], &mut f32_copy[..dim]);
                            f32_copy[dim..].copy_from_slice(&row[words..]);
                        }
                        let weights_and_state = if is_half { &mut f32_copy[..] } else { &mut *row };
                        if is_new {
                            rows.initial_weights(ids[at], &mut weights_and_state[..dim]);
                            weights_and_state[dim..].copy_from_slice(&rows.initial_state);
                        }
                        update.apply(weights_and_state, &gradients[at * dim..][..dim]);
                        if rows.l2 > 0.0 {
                            update.shrink(
                                weights_and_state,
                                dim,
                                rows.l2,
                                idle_steps[at % GROUP].get(),
                            );
                        }
                        if is_half {
                            Precision::halve_at_random(
                                &mut f32_copy[..dim],
                                rounding.fork(ids[at]),
                                &mut row[..words],
                            );
                            row[words..].copy_from_slice(&f32_copy[dim..]);
                        }
                    },
                )
            },
        )?;
        self.step += 1;
        self.trim(true)
    }

    fn trim(&mut self, ends_step: bool) -> Result<(), Full> {
        if self.rows.metadata_words == 0 {
            return Ok(());
        }
        for (partition, number) in self.partitions.iter_mut().zip(self.first..) {
            partition.trim(self.rows, number, self.step, ends_step)?;
        }
        Ok(())
    }

    /// Sizes the indexes for these ids. One that `will_grow` gets the size that growing would give it.
    pub fn expect(&mut self, ids: &[u64], will_grow: bool) -> Result<(), Full> {
        let mut counts = [0; PARTITIONS];
        for &id in ids {
            counts[id::partition(id)] += 1;
        }
        for (partition, number) in self.partitions.iter_mut().zip(self.first..) {
            let entries = counts[number].min(self.rows.quota(number));
            partition.index.reserve(entries, will_grow.then_some(number))?;
        }
        Ok(())
    }

    /// Sets each id's row and metadata from its record, and returns the place of the first that had
    /// a row.
    pub fn set_rows(&mut self, ids: &[u64], records: &[f32]) -> Result<Option<usize>, Full> {
        let mut known = None;
        let words = self.rows.words();
        let all = self.rows.words() + self.rows.metadata_words;
        let record = |at: usize| records[at * all..][..all].split_at(words);
        self.each_row(
            ids,
            |_, at, entry| {
                entry.metadata = metadata_of(record(at).1);
                true
            },
            |at, row, is_new| {
                row.copy_from_slice(record(at).0);
                known = known.or((!is_new).then_some(at));
            },
        )?;
        self.trim(false).map(|()| known)
    }

    /// Gives each id an entry with its metadata, and no row.
    pub fn set_rowless(&mut self, ids: &[u64], metadata: &[f32]) -> Result<(), Full> {
        let words = self.rows.metadata_words;
        let decide = |partition: &mut Partition, at: usize, entry: &mut Entry| {
            partition.free_row(entry);
            entry.metadata = metadata_of(&metadata[at * words..][..words]);
            false
        };
        self.each_row(ids, decide, |_, _, _| ())
    }

    /// From now on the rows of these ids never expire. Each id must have an entry.
    pub fn make_lasting(&mut self, ids: &[u64]) -> Result<(), Full> {
        let decide = |_: &mut Partition, _: usize, entry: &mut Entry| {
            if entry.slot.is_some() {
                entry.metadata.seen = RowMetadata::LASTING;
            }
            false
        };
        self.each_row(ids, decide, |_, _, _| ())
    }

    pub fn remove(&mut self, ids: &[u64]) {
        for &id in ids {
            let partition = &mut self.partitions[id::partition(id) - self.first];
            let earlier = partition.removed.len();
            partition.remove(self.rows, id);
            if self.is_stored {
                partition.removed.truncate(earlier);
            }
        }
    }

    /// Has `decide` change each id's entry and say whether it is to have a row, and then has `fill`
    /// change that row. It is told whether the row is new. All ids must be in this range.
    #[inline(always)]
    fn each_row(
        &mut self,
        ids: &[u64],
        mut decide: impl FnMut(&mut Partition, usize, &mut Entry) -> bool,
        mut fill: impl FnMut(usize, &mut [f32], bool),
    ) -> Result<(), Full> {
        let rows = self.rows;
        let words = self.rows.words();
        for (group, group_ids) in ids.chunks(GROUP).enumerate() {
            let hashes = hashes(self.first, self.partitions, group_ids);
            let mut slots = [None; GROUP];
            for (at, (&id, &hash)) in group_ids.iter().zip(&hashes).enumerate() {
                let partition = &mut self.partitions[id::partition_of_hash(hash) - self.first];
                let place = partition.index.find(id, hash);
                let old = place.map(|place| partition.take(rows, place));
                let is_changed = !self.is_stored;
                let parity = partition.parity;
                let mut entry = Entry { id, is_changed, parity, ..old.unwrap_or_default() };
                let is_new =
                    decide(partition, group * GROUP + at, &mut entry) && entry.slot.is_none();
                if is_new {
                    entry.slot = Some(partition.new_row(rows)?);
                }
                let was_changed = old.is_some_and(|old| old.is_changed && old.parity == parity);
                partition.changes += usize::from(is_changed && !was_changed);
                match place {
                    Some(_) if old == Some(entry) => {}
                    Some(place) => partition.index.set(place, entry),
                    None => partition.index.insert(hash, entry)?,
                }
                if let Some(slot) = entry.slot {
                    rows.prefetch(slot, words);
                    slots[at] = Some((slot, is_new));
                }
            }
            for (at, slot) in slots.into_iter().enumerate().take(group_ids.len()) {
                let Some((slot, is_new)) = slot else { continue };
                // SAFETY: the slot was reserved, and only this range's partitions hold it.
                let row = unsafe { std::slice::from_raw_parts_mut(rows.slab.row(slot), words) };
                fill(group * GROUP + at, row, is_new);
            }
        }
        Ok(())
    }
}

fn metadata_of(words: &[f32]) -> RowMetadata {
    let word = |at: usize| words.get(at).map_or(0, |word| word.to_bits());
    RowMetadata { seen: word(0), count: word(1) }
}
