//! Every choice in a next-item model that goes by the data's size and lengths.

use crate::init::options::Arch;

/// Up to so many items, each position is scored against all of them.
const FEW_ITEMS: u64 = 20_000;
/// Users with so many events on average have long histories, which bear less dropout.
const LONG: f64 = 30.0;
const MANY_EVENTS: u64 = 10_000_000;
/// About how many positions a batch predicts.
const BATCH_EVENTS: f64 = 2048.0;
/// Small data gets smaller batches, so that an epoch has about this many steps.
const FEWEST_STEPS: u64 = 32;
/// Training ends after about this many positions, unless it stops early.
const ENOUGH_EVENTS: u64 = 200_000_000;

/// What the training rows hold.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Measurements {
    pub rows: u64,
    /// The positions that an epoch predicts.
    pub events: u64,
    pub users: u64,
    pub items: u64,
    /// A user's events.
    pub mean_length: f64,
    /// A row's history.
    pub longest: usize,
    /// Whether the histories have times, which only HSTU reads.
    pub has_times: bool,
}

pub(super) struct Recipe {
    pub arch: Arch,
    pub depth: usize,
    pub heads: usize,
    pub width: usize,
    pub dropout: f64,
    /// `None` is the full softmax.
    pub negatives: Option<u64>,
    pub skip: f64,
    /// In rows.
    pub batch_size: u64,
    /// As the model file spells them.
    pub dense_optimizer: String,
    pub sparse_optimizer: String,
    pub epochs: u64,
    pub patience: u64,
}

/// `arch` is the user's choice, if there is one.
pub(super) fn choose(data: &Measurements, arch: Option<Arch>) -> Recipe {
    let is_long = data.mean_length >= LONG;
    let is_large = data.events >= MANY_EVENTS;
    let row_events = (data.events as f64 / data.rows as f64).max(1.0);
    let batch_size = ((BATCH_EVENTS / row_events) as u64).min(data.rows / FEWEST_STEPS);
    Recipe {
        arch: arch.unwrap_or(if is_long && data.has_times { Arch::Hstu } else { Arch::Sasrec }),
        depth: 2,
        heads: 2,
        width: if is_large { 128 } else { 64 },
        dropout: if is_long || is_large { 0.2 } else { 0.5 },
        negatives: (data.items > FEW_ITEMS).then_some(1024),
        skip: 0.0,
        batch_size: batch_size.next_power_of_two().clamp(8, 1024),
        dense_optimizer: "{ type = \"adam\", lr = 0.001 }".into(),
        sparse_optimizer: "{ type = \"adam\", lr = 0.001 }".into(),
        epochs: (ENOUGH_EVENTS / data.events.max(1)).clamp(2, 100),
        patience: 5,
    }
}
