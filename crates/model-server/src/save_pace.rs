//! How long an update waits for a save, so that the rows which it copies on write stay within their
//! budget.
//!
//! Copies are freed as the save reads their partitions. Under training at an even speed, they thus
//! grow as `p (1 - p)` with the save's progress `p`. Updates that ran freely until the budget was
//! spent would then stand still for a whole file at a time. So they are held to the highest such
//! curve that fits, and the wait rises smoothly from there to the budget.
//!
//! ```text
//! budget |---------------------------   updates stand still
//!        |        . - - - - - - - - -   updates wait a little
//!        |    . '
//!        | . '                          updates do not wait
//!        +-------------+-------------
//!        0            1/2            1  progress
//! ```

use std::time::Duration;

/// The curve's share of the budget when the save begins, and from its middle on.
const FIRST_SHARE: f64 = 0.125;
const PEAK_SHARE: f64 = 0.875;
/// The wait for each share of the budget by which the copies are just above the curve. It holds them
/// close to it, which leaves room for a pause of the disk.
const WAIT_SECONDS: f64 = 0.8;

/// `copied` is a share of the budget, and `progress` the share of the snapshot that has been read.
pub(crate) fn longest_wait(copied: f64, progress: f64) -> Duration {
    if copied >= 1.0 {
        return Duration::MAX;
    }
    let rising = progress.min(0.5);
    let curve = FIRST_SHARE + (PEAK_SHARE - FIRST_SHARE) * 4.0 * rising * (1.0 - rising);
    let lead = (copied - curve).max(0.0);
    Duration::from_secs_f64(WAIT_SECONDS * lead * (1.0 - curve) / (1.0 - copied))
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const SAVE_MS: usize = 25_600;
    /// Three writers that end their files together are the worst case.
    const FILES_MS: usize = 300;
    const STEP_MS: usize = 15;

    /// Simulates a save, during which each step would copy `each` of the budget if nothing had been
    /// read yet. Returns each step's wait in milliseconds, and the most that was copied.
    fn simulate(each: f64, rule: impl Fn(f64, f64) -> Duration) -> (Vec<usize>, f64) {
        simulate_with_pause(each, rule, 0..0)
    }

    /// The save stands still during `pause`.
    fn simulate_with_pause(
        each: f64,
        rule: impl Fn(f64, f64) -> Duration,
        pause: Range<usize>,
    ) -> (Vec<usize>, f64) {
        let mut waits = Vec::new();
        let mut most: f64 = 0.0;
        let mut ready_at = 0;
        for now in 0..SAVE_MS + pause.len() {
            let saving = now - (now.clamp(pause.start, pause.end) - pause.start);
            let progress = (saving / FILES_MS * FILES_MS) as f64 / SAVE_MS as f64;
            let copied = waits.len() as f64 * each * (1.0 - progress);
            most = most.max(copied);
            let Some(waited) = now.checked_sub(ready_at) else { continue };
            if Duration::from_millis(waited as u64) >= rule(copied, progress) {
                waits.push(waited);
                ready_at = now + STEP_MS;
            }
        }
        (waits, most)
    }

    #[test]
    fn heavy_training_waits_a_little_at_each_step_and_never_long() {
        let each = 1.0 / 130.0;
        let at_budget = |copied, _| if copied >= 1.0 { Duration::MAX } else { Duration::ZERO };
        let (plain, _) = simulate(each, at_budget);
        let (paced, most) = simulate(each, longest_wait);
        let longest = |waits: &[usize]| waits.iter().copied().max().unwrap();
        assert!(3 * longest(&paced) < longest(&plain), "{paced:?}");
        assert!(most < 1.0 && paced.len() * 10 > plain.len() * 9);
    }

    #[test]
    fn a_pause_of_the_disk_is_spread_over_many_steps() {
        for start in (0..SAVE_MS).step_by(2_000) {
            let (waits, _) = simulate_with_pause(1.0 / 130.0, longest_wait, start..start + 1_500);
            assert!(waits.iter().all(|&wait| wait < 300), "{start}: {waits:?}");
        }
    }

    #[test]
    fn training_that_fits_never_waits_and_the_budget_holds_for_any_other() {
        let (waits, most) = simulate(1.0 / 550.0, longest_wait);
        assert!(most > 0.7 && waits.iter().all(|&wait| wait == 0));
        let (_, most) = simulate(0.1, longest_wait);
        assert!(most < 1.1);
    }
}
