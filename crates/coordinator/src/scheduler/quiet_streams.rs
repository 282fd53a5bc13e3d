//! The batches of streams whose rows have not come yet.
//!
//! ```text
//! Train -> StreamQuiet -> Await, Await, ... -> StreamReady -> Train
//! ```
//!
//! A quiet batch has no lease, so it holds no barrier up and gains no competitor. It goes through this
//! once, so a report that is repeated or late cannot take a lease from a worker that is pushing.

use std::collections::BTreeMap;
use std::time::Duration;

/// A run that has made no step for this long, with a quiet stream, is taken to wait for rows.
const STALL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct QuietStreams {
    batches: BTreeMap<u64, Wait>,
    /// The step that the run has stood at while a stream was quiet, and since when.
    standstill: Option<(u64, Duration)>,
    is_stalled: bool,
}

enum Wait {
    Quiet { last_awaited: Duration },
    Over,
}

impl QuietStreams {
    /// Returns whether this is the first news of it.
    pub fn begin(&mut self, batch: u64, now: Duration) -> bool {
        let is_news = !self.batches.contains_key(&batch);
        self.batches.entry(batch).or_insert(Wait::Quiet { last_awaited: now });
        is_news
    }

    pub fn end(&mut self, batch: u64) {
        if let Some(wait) = self.batches.get_mut(&batch) {
            *wait = Wait::Over;
        }
    }

    /// The batch has arrived, or its stream has ended.
    pub fn forget(&mut self, batch: u64) {
        self.batches.remove(&batch);
    }

    pub fn is_quiet(&self, batch: u64) -> bool {
        matches!(self.batches.get(&batch), Some(Wait::Quiet { .. }))
    }

    /// Chooses among the quiet ones of a worker's `batches` in turn.
    pub fn next_to_await(
        &mut self,
        batches: impl Iterator<Item = u64>,
        now: Duration,
    ) -> Option<u64> {
        let quiet = batches.filter_map(|batch| match self.batches.get(&batch)? {
            Wait::Quiet { last_awaited } => Some((*last_awaited, batch)),
            Wait::Over => None,
        });
        let (_, batch) = quiet.min()?;
        self.batches.insert(batch, Wait::Quiet { last_awaited: now });
        Some(batch)
    }

    /// Notes the step that the run is at.
    pub fn observe(&mut self, step: u64, now: Duration) {
        let has_quiet = self.batches.values().any(|wait| matches!(wait, Wait::Quiet { .. }));
        let standstill = self.standstill.filter(|&(at, _)| at == step).unwrap_or((step, now));
        self.standstill = has_quiet.then_some(standstill);
        self.is_stalled = has_quiet && now.saturating_sub(standstill.1) >= STALL;
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }
}
