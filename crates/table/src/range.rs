//! Changes to the entries and rows of a range of partitions.

use std::ops::Range;

use xdl_batch::id::{self, PARTITIONS};

use crate::Full;
use crate::index::{Entry, RowMetadata};
use crate::partition::{GROUP, Partition, hashes};
use crate::rows::Rows;

/// How many rows before its turn a row is asked for.
const ROWS_AHEAD: usize = 16;

/// The row that a change to one id goes to.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    /// It is null if the id is to have no row, and otherwise a row of the range that found it.
    pub row: *mut f32,
    pub is_new: bool,
}

impl Target {
    pub const NONE: Target = Target { row: std::ptr::null_mut(), is_new: false };
}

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

    pub(crate) fn trim(&mut self, ends_step: bool) -> Result<(), Full> {
        if self.rows.metadata_words == 0 {
            return Ok(());
        }
        for (partition, number) in self.partitions.iter_mut().zip(self.first..) {
            partition.trim(self.rows, number, self.step, ends_step)?;
        }
        Ok(())
    }

    /// Makes room in empty partitions for those of these ids that are theirs. An index that
    /// `will_grow` gets the size that growing would give it.
    pub fn expect(
        &mut self,
        with_rows: &[u64],
        rowless: &[u64],
        will_grow: bool,
    ) -> Result<(), Full> {
        let [with_rows, rowless] = [with_rows, rowless].map(count_by_partition);
        for (partition, number) in self.partitions.iter_mut().zip(self.first..) {
            let quota = self.rows.quota(number);
            let entries = quota.min(with_rows[number] + rowless[number]);
            partition.index.reserve(entries, will_grow.then_some(number))?;
            // Threads that took turns at slots would all fault on, and clear, the same huge pages.
            let rows = quota.min(with_rows[number]);
            if rows > 0 && partition.unused.is_empty() {
                partition.unused = self.rows.slab.reserve(rows)?;
            }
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
        self.rows.edition.renew();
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
        self.rows.edition.renew();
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
    fn each_row(
        &mut self,
        ids: &[u64],
        decide: impl FnMut(&mut Partition, usize, &mut Entry) -> bool,
        fill: impl FnMut(usize, &mut [f32], bool),
    ) -> Result<(), Full> {
        let mut targets = vec![Target::NONE; ids.len()];
        self.find_rows(ids, &Vec::from_iter(0..ids.len()), &mut targets, decide)?;
        self.fill_rows(&targets, fill);
        Ok(())
    }

    /// The first half of [`PartitionRange::each_row`], for the ids and targets at these `positions`.
    #[inline(always)]
    pub(crate) fn find_rows(
        &mut self,
        ids: &[u64],
        positions: &[usize],
        targets: &mut [Target],
        mut decide: impl FnMut(&mut Partition, usize, &mut Entry) -> bool,
    ) -> Result<(), Full> {
        let rows = self.rows;
        let is_changed = !self.is_stored;
        for group in positions.chunks(GROUP) {
            let hashes = hashes(self.first, self.partitions, group.iter().map(|&at| ids[at]), true);
            for (&at, &hash) in group.iter().zip(&hashes) {
                let id = ids[at];
                let partition = &mut self.partitions[id::partition_of_hash(hash) - self.first];
                let place = partition.index.find(id, hash);
                let old = place.map(|place| partition.take(rows, place));
                let parity = partition.parity;
                let mut entry = Entry { id, is_changed, parity, ..old.unwrap_or_default() };
                let is_new = decide(partition, at, &mut entry) && entry.slot.is_none();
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
                targets[at] = match entry.slot {
                    Some(slot) => Target { row: rows.slab.row(slot), is_new },
                    None => Target::NONE,
                };
            }
        }
        Ok(())
    }

    /// The second half of [`PartitionRange::each_row`].
    #[inline(always)]
    pub(crate) fn fill_rows(
        &mut self,
        targets: &[Target],
        mut fill: impl FnMut(usize, &mut [f32], bool),
    ) {
        let words = self.rows.words();
        let fetch = self.rows.fetch(words);
        for target in targets.iter().take(ROWS_AHEAD) {
            fetch.row(target.row);
        }
        for (at, target) in targets.iter().enumerate() {
            if let Some(ahead) = targets.get(at + ROWS_AHEAD) {
                fetch.row(ahead.row);
            }
            if !target.row.is_null() {
                // SAFETY: the row's slot was reserved, and only this range's partitions hold it.
                let row = unsafe { std::slice::from_raw_parts_mut(target.row, words) };
                fill(at, row, target.is_new);
            }
        }
    }
}

fn count_by_partition(ids: &[u64]) -> [usize; PARTITIONS] {
    let mut counts = [0; PARTITIONS];
    for &id in ids {
        counts[id::partition(id)] += 1;
    }
    counts
}

fn metadata_of(words: &[f32]) -> RowMetadata {
    let word = |at: usize| words.get(at).map_or(0, |word| word.to_bits());
    RowMetadata { seen: word(0), count: word(1) }
}
