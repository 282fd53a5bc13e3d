//! Expiry and eviction.
//!
//! An expired entry reads as absent from its very step on, so it does not matter when a sweep frees
//! it. Eviction depends only on a partition's live entries. Neither can thus show the number of
//! servers, or a resume.

use xdl_batch::id::PARTITIONS;

use crate::Full;
use crate::partition::Partition;
use crate::rows::Rows;

/// How often a partition is swept within one `expire_after_steps`.
const SWEEPS: u64 = 8;
/// Under `max_rows`, how many ids may await admission for each row.
const WAITING_FOR_EACH_ROW: usize = 4;
/// More occurrences than this make a row no more useful, or a former hit would stay for good.
const MOST_USEFUL_COUNT: u32 = 1 << 16;

impl Partition {
    /// Brings partition `number` within its bounds after `step` steps. Unless that `ends_step`, only
    /// its rows are limited: a restore passes through states that have more ids waiting.
    pub fn trim(
        &mut self,
        rows: &Rows,
        number: usize,
        step: u64,
        ends_step: bool,
    ) -> Result<(), Full> {
        let is_due = rows.bounds.expire_after_steps.is_some_and(|steps| {
            let period = (u64::from(steps) / SWEEPS).max(1);
            ends_step && step % period == number as u64 * period / PARTITIONS as u64
        });
        let quota = rows.quota(number);
        let waiting = quota.saturating_add(1).saturating_mul(WAITING_FOR_EACH_ROW);
        let quotas = [quota, if ends_step { waiting } else { usize::MAX }];
        let counts = |own: &Partition| [own.rows, own.index.len() - own.rows];
        if !is_due && counts(self).iter().zip(&quotas).all(|(count, quota)| count <= quota) {
            return Ok(());
        }
        if rows.bounds.expire_after_steps.is_some() {
            let index = &self.index;
            let expired =
                index.places().filter(|&place| rows.has_expired(index.metadata(place), step));
            let expired: Vec<_> = expired.map(|place| index.get(place).id).collect();
            for id in expired {
                self.remove(rows, id);
            }
        }
        for (has_row, (count, quota)) in
            [true, false].into_iter().zip(counts(self).into_iter().zip(quotas))
        {
            if count > quota {
                // Some more than must go, so that the search is seldom made. The share differs by
                // partition, so that they do not all make it in the same step. A restore takes none,
                // or the edges of its blocks would show.
                let slack =
                    usize::from(ends_step) * quota * (PARTITIONS + number) / (64 * PARTITIONS);
                self.evict(rows, has_row, count - quota + slack, step);
            }
        }
        self.index.shrink()
    }

    /// The first to go have been idle for the longest, over the root of their count.
    fn evict(&mut self, rows: &Rows, has_row: bool, count: usize, step: u64) {
        let entries = self.index.places().map(|place| self.index.get(place));
        let ranked = entries.filter(|entry| entry.slot.is_some() == has_row).map(|entry| {
            let idle = f64::from((step as u32).wrapping_sub(entry.metadata.seen)) + 1.0;
            let usefulness =
                f64::from(entry.metadata.count.clamp(1, MOST_USEFUL_COUNT)) / (idle * idle);
            (entry.metadata.is_lasting(), usefulness.to_bits(), entry.id)
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.select_nth_unstable(count - 1);
        for &(.., id) in &ranked[..count] {
            self.remove(rows, id);
        }
    }
}
