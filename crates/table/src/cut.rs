//! The table as it was at one step, read out while training goes on.
//!
//! A cut flips each partition's parity, which leaves all of its entries unvisited at no cost. Each is
//! then visited once: by the save, or by an update that is about to change it and first sets it
//! aside. So a save's memory is only that of the rows that change before it reaches them.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use crate::Table;
use crate::index::Entry;
use crate::table::Rows;

/// What one call reads at most, so that an update never waits long for it.
const BUCKETS_AT_A_TIME: usize = 16 << 10;
const WORDS_AT_A_TIME: usize = 64 << 10;
const PREFETCHED_ROWS: usize = 12;

/// Ids, each with the same number of 32-bit words.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records {
    pub ids: Vec<u64>,
    pub words: Vec<f32>,
}

impl Records {
    fn append(&mut self, other: Records) {
        self.ids.extend(other.ids);
        self.words.extend(other.words);
    }
}

/// Some partitions at a cut or, for an increment, their changes. They are in no order.
#[derive(Debug, Default)]
pub struct Contents {
    /// Each is a row, and then its note: the last step that saw it and its count, as far as kept.
    pub rows: Records,
    /// The ids that await admission, with their notes.
    pub pending: Records,
    /// To be removed before the rest is set. An id may be here twice.
    pub removed: Vec<u64>,
    /// All rows that the partitions have, changed or not.
    pub live_rows: usize,
}

impl Contents {
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.rows.words) + size_of_val(&*self.pending.words)
    }

    /// Keeps its memory.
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
    unsafe fn push(&mut self, rows: &Rows, entry: Entry) {
        let records = if entry.slot.is_some() { &mut self.rows } else { &mut self.pending };
        records.ids.push(entry.id);
        if let Some(slot) = entry.slot {
            // SAFETY: the borrow excludes writers.
            records.words.extend_from_slice(unsafe { rows.row(slot) });
        }
        let note = [entry.note.seen, entry.note.count].map(f32::from_bits);
        records.words.extend(note.into_iter().take(rows.note_words));
    }
}

/// One partition's side of a cut.
#[derive(Default)]
pub(crate) struct Owed {
    step: u64,
    is_full: bool,
    /// Where the save goes on. Entries may move behind it, so it goes round until all are visited.
    bucket: usize,
    /// What updates have set aside.
    pub contents: Contents,
    /// The rows at the cut, less those found to have expired.
    live_rows: usize,
}

impl Owed {
    /// Whether a visited entry goes into the files. One that has expired goes among the `removed`.
    #[inline(always)]
    fn wants(&mut self, rows: &Rows, entry: Entry) -> bool {
        if rows.has_expired(entry.note, self.step) {
            self.live_rows -= usize::from(entry.slot.is_some());
            self.contents.removed.extend((!self.is_full).then_some(entry.id));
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

impl Table {
    /// Marks the table as it is for [`Table::read_cut`], which must have read all of the last cut.
    /// Unless it `is_full`, only the changes since that one will be read.
    pub fn cut(&mut self, is_full: bool) {
        for partition in &mut self.partitions {
            assert_eq!(*partition.unvisited.get_mut(), 0, "the last cut has not been read");
            *partition.unvisited.get_mut() = partition.index.len();
            (partition.parity, partition.changes) = (!partition.parity, 0);
            let removed = Some(std::mem::take(&mut partition.removed)).filter(|_| !is_full);
            let contents = Contents { removed: removed.unwrap_or_default(), ..Contents::default() };
            let (step, live_rows) = (self.step, partition.rows);
            partition.owed = Owed { step, is_full, bucket: 0, contents, live_rows }.into();
        }
    }

    /// About what reading a partition would take, if the table were cut now.
    pub fn cut_bytes(&self, partition: usize, is_full: bool) -> usize {
        let (partition, each) =
            (&self.partitions[partition], (self.record_words() + 2) * size_of::<f32>());
        let all = partition.index.len();
        if is_full { all * each } else { all + partition.changes.min(all) * each }
    }

    /// The memory of the rows that have been set aside for a save.
    pub fn set_aside_bytes(&self) -> usize {
        self.rows.set_aside_bytes.load(Relaxed)
    }

    /// Adds a little more of a partition's cut to `out`, and returns whether that was the last.
    pub fn read_cut(&self, partition: usize, out: &mut Contents) -> bool {
        let (partition, rows) = (&self.partitions[partition], &self.rows);
        let owed = &mut *partition.owed.lock().unwrap_or_else(PoisonError::into_inner);
        let (index, mut unvisited) = (&partition.index, partition.unvisited.load(Relaxed));
        let (mut wanted, most) = (Vec::new(), WORDS_AT_A_TIME / self.record_words());
        let needs_all = owed.is_full || rows.bounds.expire_after_steps.is_some();
        for _ in 0..BUCKETS_AT_A_TIME {
            if unvisited == 0 || wanted.len() > most {
                break;
            }
            owed.bucket = if owed.bucket < index.buckets() { owed.bucket } else { 0 };
            let [due, changed] = index.visit(owed.bucket, partition.parity);
            (owed.bucket, unvisited) = (owed.bucket + 1, unvisited - due.len());
            for place in if needs_all { due } else { changed } {
                let is_changed = owed.is_full || changed.into_iter().any(|other| other == place);
                let entry = Entry { is_changed, ..index.get(place) };
                wanted.extend(owed.wants(rows, entry).then_some(entry));
            }
        }
        partition.unvisited.store(unvisited, Relaxed);
        for (at, &entry) in wanted.iter().enumerate() {
            if let Some(ahead) = wanted.get(at + PREFETCHED_ROWS).and_then(|entry| entry.slot) {
                rows.prefetch(ahead, rows.words());
            }
            // SAFETY: the partition is borrowed.
            unsafe { out.push(rows, entry) };
        }
        if unvisited == 0 {
            let Owed { contents, live_rows, .. } = std::mem::take(owed);
            rows.set_aside_bytes.fetch_sub(contents.bytes(), Relaxed);
            out.rows.append(contents.rows);
            out.pending.append(contents.pending);
            out.removed.extend(contents.removed);
            out.live_rows += live_rows;
        }
        unvisited == 0
    }

    /// Calls `visit` with each id of a partition and its row, if it has one.
    pub fn scan(&self, partition: usize, mut visit: impl FnMut(u64, Option<&[f32]>)) {
        let index = &self.partitions[partition].index;
        for entry in index.places().map(|place| index.get(place)) {
            // SAFETY: the slot is from an index, and `&self` excludes writers.
            visit(entry.id, entry.slot.map(|slot| unsafe { self.rows.row(slot) }));
        }
    }
}
