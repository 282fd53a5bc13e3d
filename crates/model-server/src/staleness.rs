//! The dense learning rate when many workers compute at once.
//!
//! Gradients from the same weights all push the same way, so that the weights overshoot. The rate
//! goes by the number of gradients under way and not by each one's own age, since they come in
//! bursts. Scaling gradients would not do, for Adam undoes that. Batches share few rows, so tables
//! keep their rate.

use xdl_spec::Mode;

/// Up to this many steps, the whole rate holds.
const HARMLESS_STALENESS: u64 = 8;

/// What the servers multiply the dense learning rate by, with so many gradients under way.
pub(crate) fn dense_rate_factor(mode: Mode, under_way: usize) -> f32 {
    let Mode::Async { max_staleness, .. } = mode else { return 1.0 };
    let others = under_way.saturating_sub(1) as u64;
    let staleness = others.min(max_staleness.unwrap_or(others));
    HARMLESS_STALENESS as f32 / staleness.max(HARMLESS_STALENESS) as f32
}
