//! Where a process's workers spend their time, and how much they have trained on.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use xdl_data::PreparedBatch;
use xdl_kernels::{Pool, multiply_adds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Waiting for the coordinator, and so for the other workers.
    Wait,
    Read,
    /// It includes the last step's update, unless that was made as the pushes came.
    Pull,
    Compute,
    /// It includes the next batch's pull, if that travels with the push.
    Push,
}

impl Stage {
    pub const ALL: [Stage; 5] =
        [Stage::Wait, Stage::Read, Stage::Pull, Stage::Compute, Stage::Push];

    /// As logs and metrics have it.
    pub fn name(self) -> &'static str {
        match self {
            Stage::Wait => "wait",
            Stage::Read => "read",
            Stage::Pull => "pull",
            Stage::Compute => "compute",
            Stage::Push => "push",
        }
    }
}

#[derive(Default)]
pub struct Stats {
    stage_nanoseconds: [AtomicU64; Stage::ALL.len()],
    /// The same at the last log point.
    lapped_nanoseconds: [AtomicU64; Stage::ALL.len()],
    /// Since then, outside of reading: the time in which other threads could not help.
    serial_nanoseconds: AtomicU64,
    /// Since then too.
    multiply_adds: AtomicU64,
    pub batches: AtomicU64,
    pub samples: AtomicU64,
    pub ids: AtomicU64,
    /// The ids that are distinct within their batch and table.
    pub distinct_ids: AtomicU64,
}

/// Rounded down to a microsecond, which keeps the log short.
fn logged_seconds(nanoseconds: u64) -> f64 {
    (nanoseconds / 1000) as f64 / 1e6
}

impl Stats {
    pub(crate) fn time<T>(&self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let parallel_before = Pool::time_in_loops();
        let multiply_adds_before = multiply_adds();
        let began = Instant::now();
        let result = work();
        let elapsed = began.elapsed();
        let parallel = Pool::time_in_loops() - parallel_before;
        self.stage_nanoseconds[stage as usize].fetch_add(elapsed.as_nanos() as u64, Relaxed);
        self.multiply_adds.fetch_add(multiply_adds() - multiply_adds_before, Relaxed);
        if stage != Stage::Read {
            self.serial_nanoseconds
                .fetch_add(elapsed.saturating_sub(parallel).as_nanos() as u64, Relaxed);
        }
        result
    }

    pub(crate) fn count(&self, prepared: &PreparedBatch) {
        let PreparedBatch { batch, unique, .. } = prepared;
        let ids: usize = prepared.feature_ids().iter().sum();
        let distinct_ids: usize = unique.tables.iter().map(|table| table.ids.len()).sum();
        self.batches.fetch_add(1, Relaxed);
        self.samples.fetch_add(batch.rows as u64, Relaxed);
        self.ids.fetch_add(ids as u64, Relaxed);
        self.distinct_ids.fetch_add(distinct_ids as u64, Relaxed);
    }

    /// Since the last call.
    pub(crate) fn lap_serial_seconds(&self) -> f64 {
        logged_seconds(self.serial_nanoseconds.swap(0, Relaxed))
    }

    /// Since the last call.
    pub(crate) fn lap_multiply_adds(&self) -> u64 {
        self.multiply_adds.swap(0, Relaxed)
    }

    /// Since the last call for this stage.
    pub(crate) fn lap_seconds(&self, stage: Stage) -> f64 {
        let now = self.stage_nanoseconds[stage as usize].load(Relaxed);
        let before = self.lapped_nanoseconds[stage as usize].swap(now, Relaxed);
        logged_seconds(now.saturating_sub(before))
    }

    /// Since the process began.
    pub fn seconds(&self, stage: Stage) -> f64 {
        self.stage_nanoseconds[stage as usize].load(Relaxed) as f64 / 1e9
    }
}
