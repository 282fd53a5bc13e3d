//! Where a read found an id's row, so that the update which follows need not look it up again.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// It is left only where an update would not change the id's entry in the index. It names its id and
/// its table, so one that is stale or misplaced is ignored, and can do no harm.
#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    pub(crate) id: u64,
    pub(crate) slot: u32,
    pub(crate) edition: u32,
}

impl Bookmark {
    /// Whether it holds for `id` in the table that is at `edition`.
    #[inline(always)]
    pub(crate) fn holds(self, id: u64, edition: u32) -> bool {
        (self.id == id) & (self.edition == edition) & (edition != Edition::NONE)
    }
}

/// A number that no other table has had, and that a table keeps for as long as its bookmarks hold.
pub(crate) struct Edition(AtomicU32);

impl Edition {
    /// No bookmark holds with it. Every edition is this once the numbers have run out.
    pub const NONE: u32 = 0;

    pub fn new() -> Edition {
        Edition(AtomicU32::new(unused_number()))
    }

    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// Voids the table's bookmarks.
    pub fn renew(&self) {
        self.0.store(unused_number(), Relaxed);
    }
}

fn unused_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_update(Relaxed, Relaxed, |next| next.checked_add(1)).unwrap_or(Edition::NONE)
}
