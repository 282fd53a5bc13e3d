//! How many bad rows `data.train.max_bad_share` lets a round skip.
//!
//! The share is of the recent rows, so that a long healthy run does not save up for a broken producer.

use xdl_checkpoint::RecentRows;

/// A run that has seen fewer rows gets the share of this many.
const LEAST_ROWS: u64 = 1000;
const RECENT_ROWS: u64 = 100_000;

/// The bad rows that may still be skipped among so many further `rows`.
pub(super) fn allowance(share: f64, recent: RecentRows, rows: u64) -> u64 {
    let allowed = (share * (recent.rows + rows).max(LEAST_ROWS) as f64) as u64;
    allowed.max((share > 0.0).into()).saturating_sub(recent.skipped)
}

/// The counts after a round of so many rows. Older rows fade in proportion.
pub(super) fn after_round(recent: RecentRows, rows: u64) -> RecentRows {
    let all = recent.rows + rows;
    let kept = all.min(RECENT_ROWS);
    RecentRows {
        rows: kept,
        skipped: (recent.skipped as f64 * kept as f64 / all.max(1) as f64).round() as u64,
    }
}
