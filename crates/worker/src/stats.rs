//! Where a process's workers spend their time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use xdl_batch::{Batch, Unique};
use xdl_kernels::Pool;

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// For the coordinator, and so for the other workers.
    Wait,
    Read,
    /// In synchronous mode it includes the last step's update.
    Pull,
    Compute,
    Push,
}

const STAGES: [Stage; 5] = [Stage::Wait, Stage::Read, Stage::Pull, Stage::Compute, Stage::Push];

#[derive(Default)]
pub struct Stats {
    nanoseconds: [AtomicU64; 5],
    /// Those at the last log point.
    lapped: [AtomicU64; 5],
    /// Since then, outside of reading: the time in which other threads could not help.
    serial_nanoseconds: AtomicU64,
    pub batches: AtomicU64,
    pub samples: AtomicU64,
    /// In the batches, and distinct within each batch and table.
    pub ids: AtomicU64,
    pub distinct_ids: AtomicU64,
}

impl Stats {
    pub(crate) fn time<T>(&self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let (shared, start, result) = (Pool::time_in_loops(), Instant::now(), work());
        let (all, shared) = (start.elapsed(), Pool::time_in_loops() - shared);
        self.nanoseconds[stage as usize].fetch_add(all.as_nanos() as u64, Ordering::Relaxed);
        if !matches!(stage, Stage::Read) {
            self.serial_nanoseconds
                .fetch_add(all.saturating_sub(shared).as_nanos() as u64, Ordering::Relaxed);
        }
        result
    }

    pub(crate) fn count(&self, batch: &Batch, unique: &Unique) {
        let ids = batch.sparse.iter().map(|sparse| sparse.ids.len()).sum();
        let distinct = unique.tables.iter().map(|table| table.ids.len()).sum();
        for (counter, amount) in [
            (&self.batches, 1),
            (&self.samples, batch.rows),
            (&self.ids, ids),
            (&self.distinct_ids, distinct),
        ] {
            counter.fetch_add(amount as u64, Ordering::Relaxed);
        }
    }

    /// Since the last call.
    pub(crate) fn serial_seconds(&self) -> f64 {
        (self.serial_nanoseconds.swap(0, Ordering::Relaxed) / 1000) as f64 / 1e6
    }

    /// The seconds since the last call.
    pub(crate) fn lap(&self) -> [(Stage, f64); 5] {
        STAGES.map(|stage| {
            let now = self.nanoseconds[stage as usize].load(Ordering::Relaxed);
            let before = self.lapped[stage as usize].swap(now, Ordering::Relaxed);
            (stage, (now.saturating_sub(before) / 1000) as f64 / 1e6)
        })
    }

    pub fn seconds(&self) -> [(Stage, f64); 5] {
        STAGES.map(|stage| {
            (stage, self.nanoseconds[stage as usize].load(Ordering::Relaxed) as f64 / 1e9)
        })
    }
}
