//! One partition's entries, with what a save must know of their changes.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use xdl_batch::id;

use crate::Full;
use crate::cut::Owed;
use crate::index::{Entry, Index, Place};
use crate::table::Rows;

#[derive(Default)]
pub(crate) struct Partition {
    /// Every slot is in one index only, so whoever holds a partition mutably owns its rows.
    pub index: Index,
    /// The entries that have a row, expired or not.
    pub rows: usize,
    /// Slots to use again, and those that have not been used yet.
    pub free: Vec<u32>,
    pub unused: Range<u32>,
    /// The ids that have lost their entry since the last cut, where increments are saved.
    pub removed: Vec<u64>,
    /// The entries that have changed since then, removed or not.
    pub changes: usize,
    pub parity: bool,
    /// The entries that the last cut's save has yet to visit.
    pub unvisited: AtomicUsize,
    pub owed: Mutex<Owed>,
}

impl Partition {
    /// An entry that is about to get the partition's parity. If a save still needs it as it is, that is set aside first.
    #[inline(always)]
    pub fn take(&mut self, rows: &Rows, place: Place) -> Entry {
        let entry = self.index.get(place);
        if entry.parity != self.parity {
            self.set_aside(rows, entry);
        }
        entry
    }

    #[cold]
    fn set_aside(&mut self, rows: &Rows, entry: Entry) {
        *self.unvisited.get_mut() -= 1;
        let owed = self.owed.get_mut().unwrap_or_else(PoisonError::into_inner);
        let before = owed.contents.bytes();
        // SAFETY: the entry is of this partition, which is held mutably.
        unsafe { owed.add(rows, entry) };
        rows.set_aside_bytes.fetch_add(owed.contents.bytes() - before, Relaxed);
    }

    #[inline(always)]
    pub fn new_row(&mut self, rows: &Rows) -> Result<u32, Full> {
        if self.free.is_empty() && self.unused.is_empty() {
            // Several at a time, since all threads count in the slab.
            self.unused = rows.slab.reserve((self.rows / 256).clamp(1, 64))?;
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
            self.removed.extend(rows.saves_increments.then_some(id));
        }
    }
}
