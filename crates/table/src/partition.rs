//! One partition's entries, with what a save must know of their changes.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use xdl_batch::id;
use xdl_kernels::prefetch;

use crate::Full;
use crate::index::{Entry, Index, Place};
use crate::records::PendingSnapshot;
use crate::rows::Rows;

/// Ids whose buckets, and then whose rows, are fetched together: enough to hide the memory's
/// latency, and few enough to stay in the first-level cache.
pub(crate) const GROUP: usize = 64;

/// A read needs only its first cache line, and a new row only the second too.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Partition {
    /// Every slot is in one index only, so whoever holds a partition mutably owns its rows.
    pub index: Index,
    pub parity: bool,
    /// The entries that have a row, expired or not.
    pub rows: usize,
    /// Slots to use again, and those that have not been used yet.
    pub free: Vec<u32>,
    pub unused: Range<u32>,
    /// The entries that have changed since the last snapshot, removed or not. It is exact only where
    /// increments are saved.
    pub changes: usize,
    /// The entries that the last snapshot's save has yet to visit.
    pub unvisited: AtomicUsize,
    /// The ids that have lost their entry since the last snapshot, where increments are saved.
    pub removed: Vec<u64>,
    pub pending_snapshot: Mutex<PendingSnapshot>,
}

const _: () = assert!(std::mem::offset_of!(Partition, parity) < 64);

impl Partition {
    /// An entry that is about to get the partition's parity. If a save still needs it as it is,
    /// it is copied first.
    #[inline(always)]
    pub fn take(&mut self, rows: &Rows, place: Place) -> Entry {
        let entry = self.index.get(place);
        if entry.parity != self.parity {
            self.copy_on_write(rows, entry);
        }
        entry
    }

    #[cold]
    fn copy_on_write(&mut self, rows: &Rows, entry: Entry) {
        *self.unvisited.get_mut() -= 1;
        let pending = self.pending_snapshot.get_mut().unwrap_or_else(PoisonError::into_inner);
        let before = pending.contents.bytes();
        // SAFETY: the entry is of this partition, which is held mutably.
        unsafe { pending.add(rows, entry) };
        rows.copy_on_write_bytes.fetch_add(pending.contents.bytes() - before, Relaxed);
    }

    #[inline(always)]
    pub fn new_row(&mut self, rows: &Rows) -> Result<u32, Full> {
        if self.free.is_empty() && self.unused.is_empty() {
            // Several at a time, since all threads count in the slab.
            self.unused = rows.slab.reserve((self.rows / 32).clamp(1, 64))?;
        }
        self.rows += 1;
        self.free.pop().or_else(|| self.unused.next()).ok_or(Full)
    }

    pub fn free_row(&mut self, entry: &mut Entry) {
        if let Some(slot) = entry.slot.take() {
            self.free.push(slot);
            self.rows -= 1;
        }
    }

    pub fn remove(&mut self, rows: &Rows, id: u64) {
        if let Some(place) = self.index.find(id, id::hash(id)) {
            let mut entry = self.take(rows, place);
            self.free_row(&mut entry);
            self.index.remove(place);
            if rows.saves_increments {
                self.removed.push(id);
            }
        }
    }
}

/// Hashes a group of ids, and asks for their buckets in the partitions from `first` on. If the ids
/// are `to_change`, it asks for what a change needs of their partitions too.
#[inline(always)]
pub(crate) fn hashes(
    first: usize,
    partitions: &[Partition],
    ids: impl ExactSizeIterator<Item = u64>,
    to_change: bool,
) -> [u64; GROUP] {
    let partition = |hash| &partitions[id::partition_of_hash(hash).wrapping_sub(first)];
    let len = ids.len();
    let mut hashes = [0; GROUP];
    // A model's many tables have more partitions than stay in the cache from step to step.
    for (hash, id) in hashes.iter_mut().zip(ids) {
        *hash = id::hash(id);
        prefetch(&partition(*hash).index);
        if to_change {
            prefetch(&partition(*hash).rows);
        }
    }
    for &hash in &hashes[..len] {
        partition(hash).index.prefetch(hash);
    }
    hashes
}
