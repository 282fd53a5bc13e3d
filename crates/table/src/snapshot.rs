//! The table as it was at one step, read out while training goes on.
//!
//! A snapshot flips each partition's parity, which leaves all of its entries unvisited at no cost.
//! Each is then visited once: by the save, or by an update that is about to change it and first
//! copies it (copy-on-write). So a save's memory is only that of the rows that change before it
//! reaches them.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use crate::index::Entry;
use crate::records::PendingSnapshot;
use crate::{SnapshotRows, Table};

/// What one call reads at most, so that an update never waits long for it.
const BUCKETS_AT_A_TIME: usize = 16 << 10;
const WORDS_AT_A_TIME: usize = 64 << 10;
const PREFETCHED_ROWS: usize = 12;

impl Table {
    /// Marks the table as it is for [`Table::read_snapshot`], which must have read all of the last
    /// snapshot. Unless it `is_full`, only the changes since that one will be read.
    pub fn snapshot(&mut self, is_full: bool) {
        self.rows.edition.renew();
        for partition in &mut self.partitions {
            assert_eq!(*partition.unvisited.get_mut(), 0, "the last snapshot has not been read");
            *partition.unvisited.get_mut() = partition.index.len();
            partition.parity = !partition.parity;
            partition.changes = 0;
            let mut removed = std::mem::take(&mut partition.removed);
            if is_full {
                removed = Vec::new();
            }
            let contents = SnapshotRows { removed, ..SnapshotRows::default() };
            let step = self.step;
            let live_rows = partition.rows;
            partition.pending_snapshot =
                PendingSnapshot { step, is_full, bucket: 0, contents, live_rows }.into();
        }
    }

    /// About what reading a partition would take, if a snapshot were taken now.
    pub fn snapshot_bytes(&self, partition: usize, is_full: bool) -> usize {
        let partition = &self.partitions[partition];
        let each = (self.record_words() + 2) * size_of::<f32>();
        let all = partition.index.len();
        if is_full { all * each } else { all + partition.changes.min(all) * each }
    }

    /// The memory of the rows that updates have copied for a save.
    pub fn copy_on_write_bytes(&self) -> usize {
        self.rows.copy_on_write_bytes.load(Relaxed)
    }

    /// Adds a little more of a partition's snapshot to `out`, and returns whether that was the last.
    pub fn read_snapshot(&self, partition: usize, out: &mut SnapshotRows) -> bool {
        let partition = &self.partitions[partition];
        let rows = &self.rows;
        let pending =
            &mut *partition.pending_snapshot.lock().unwrap_or_else(PoisonError::into_inner);
        let index = &partition.index;
        let mut unvisited = partition.unvisited.load(Relaxed);
        let mut wanted = Vec::new();
        let most = WORDS_AT_A_TIME / self.record_words();
        let needs_all = pending.is_full || rows.bounds.expire_after_steps.is_some();
        for _ in 0..BUCKETS_AT_A_TIME {
            if unvisited == 0 || wanted.len() > most {
                break;
            }
            pending.bucket = if pending.bucket < index.buckets() { pending.bucket } else { 0 };
            let [due, changed] = index.visit(pending.bucket, partition.parity);
            pending.bucket += 1;
            unvisited -= due.len();
            for place in if needs_all { due } else { changed } {
                let is_changed = pending.is_full || changed.into_iter().any(|other| other == place);
                let entry = Entry { is_changed, ..index.get(place) };
                if pending.wants(rows, entry) {
                    wanted.push(entry);
                }
            }
        }
        partition.unvisited.store(unvisited, Relaxed);
        for (at, &entry) in wanted.iter().enumerate() {
            if let Some(ahead) = wanted.get(at + PREFETCHED_ROWS).and_then(|entry| entry.slot) {
                rows.fetch(rows.words()).row(rows.slab.row(ahead));
            }
            // SAFETY: the partition is borrowed.
            unsafe { out.push(rows, entry) };
        }
        if unvisited == 0 {
            let PendingSnapshot { contents, live_rows, .. } = std::mem::take(pending);
            rows.copy_on_write_bytes.fetch_sub(contents.bytes(), Relaxed);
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
