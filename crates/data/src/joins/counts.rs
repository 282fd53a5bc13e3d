//! What a lookup has been asked for.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, Default)]
pub struct JoinCounts {
    /// The keys that were not null.
    pub keys: u64,
    pub absent_keys: u64,
}

impl JoinCounts {
    pub fn absent_share(&self) -> Option<f64> {
        (self.keys > 0).then(|| self.absent_keys as f64 / self.keys as f64)
    }
}

/// The counts that any thread adds to.
#[derive(Default)]
pub(super) struct Counters {
    keys: AtomicU64,
    absent_keys: AtomicU64,
}

impl Counters {
    pub fn add(&self, counts: JoinCounts) {
        self.keys.fetch_add(counts.keys, Ordering::Relaxed);
        self.absent_keys.fetch_add(counts.absent_keys, Ordering::Relaxed);
    }

    pub fn read(&self) -> JoinCounts {
        JoinCounts {
            keys: self.keys.load(Ordering::Relaxed),
            absent_keys: self.absent_keys.load(Ordering::Relaxed),
        }
    }
}
