//! Rows that have been copied out of a table for a snapshot.

use crate::index::Entry;
use crate::rows::Rows;

/// Ids, each with the same number of 32-bit words.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records {
    pub ids: Vec<u64>,
    pub words: Vec<f32>,
}

impl Records {
    /// Makes room in empty records for about `bytes` of ids that have `words` each.
    pub fn make_room(&mut self, bytes: usize, words: usize) {
        let records = bytes / (size_of::<u64>() + words * size_of::<f32>());
        if records > self.ids.capacity() || records * words > self.words.capacity() {
            // The margin lets files of about one size share the memory.
            let records = records + records / 32;
            self.ids = Vec::with_capacity(records);
            self.words = Vec::with_capacity(records * words);
        }
    }

    pub(crate) fn append(&mut self, other: Records) {
        self.ids.extend(other.ids);
        self.words.extend(other.words);
    }
}

/// Some partitions at a snapshot or, for an increment, their changes. They are in no order.
#[derive(Debug, Default)]
pub struct SnapshotRows {
    /// Each is a row, and then its metadata: the last step that saw it and its count, as far as kept.
    pub rows: Records,
    /// The ids that await admission, with their metadata.
    pub pending: Records,
    /// To be removed before the rest is set. An id may be here twice.
    pub removed: Vec<u64>,
    /// All rows that the partitions have, changed or not.
    pub live_rows: usize,
}

impl SnapshotRows {
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.rows.words) + size_of_val(&*self.pending.words)
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        for records in [&mut self.rows, &mut self.pending] {
            records.ids.clear();
            records.words.clear();
        }
        self.removed.clear();
        self.live_rows = 0;
    }

    /// # Safety
    /// The entry must be of a partition that the caller has borrowed.
    #[inline(always)]
    pub(crate) unsafe fn push(&mut self, rows: &Rows, entry: Entry) {
        let records = if entry.slot.is_some() { &mut self.rows } else { &mut self.pending };
        records.ids.push(entry.id);
        if let Some(slot) = entry.slot {
            // SAFETY: the borrow excludes writers.
            records.words.extend_from_slice(unsafe { rows.row(slot) });
        }
        let metadata = [entry.metadata.seen, entry.metadata.count].map(f32::from_bits);
        records.words.extend(metadata.into_iter().take(rows.metadata_words));
    }
}

/// What a save has yet to read of one partition's snapshot.
#[derive(Default)]
pub(crate) struct PendingSnapshot {
    pub step: u64,
    pub is_full: bool,
    /// Where the save goes on. Entries may move behind it, so it goes round until all are visited.
    pub bucket: usize,
    /// The entries that updates have copied before changing them.
    pub contents: SnapshotRows,
    /// The rows at the snapshot, less those found to have expired.
    pub live_rows: usize,
}

impl PendingSnapshot {
    /// Whether a visited entry goes into the files. One that has expired goes among the `removed`.
    #[inline(always)]
    pub fn wants(&mut self, rows: &Rows, entry: Entry) -> bool {
        if rows.has_expired(entry.metadata, self.step) {
            self.live_rows -= usize::from(entry.slot.is_some());
            if !self.is_full {
                self.contents.removed.push(entry.id);
            }
            return false;
        }
        self.is_full || entry.is_changed
    }

    /// # Safety
    /// The entry must be of a partition that the caller has borrowed.
    pub unsafe fn add(&mut self, rows: &Rows, entry: Entry) {
        if self.wants(rows, entry) {
            // SAFETY: as the caller has promised.
            unsafe { self.contents.push(rows, entry) }
        }
    }
}
