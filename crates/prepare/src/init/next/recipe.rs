//! Every choice in a next-item model that goes by the data's size and lengths.

use crate::init::options::Arch;

/// Up to so many items, each position is scored against all of them.
const FEW_ITEMS: u64 = 2048;
/// Users with so many events on average have long histories, whose order says much.
const LONG: f64 = 30.0;
/// With fewer events for each item, a model soon learns them by heart.
const SPARSE: u64 = 50;
const MANY_EVENTS: u64 = 10_000_000;
/// About how many positions a batch predicts, and the learning rate for that at a width of 64.
const BATCH_EVENTS: f64 = 2048.0;
const LEARNING_RATE: f64 = 0.004;
/// Small data gets smaller batches, so that an epoch has about this many steps.
const FEWEST_STEPS: u64 = 32;
/// The epochs for a million events. Four times the events get half as many.
const EPOCHS: f64 = 32.0;
/// The item table's penalty, against the sum of all positions' losses.
const RIDGE: f64 = 40.0;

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
    /// Of Adam, for the network and the tables, before its cosine decay.
    pub learning_rate: f64,
    /// Of the item table.
    pub l2: f64,
    pub epochs: u64,
    pub patience: u64,
}

/// `arch` is the user's choice, if there is one.
pub(super) fn choose(data: &Measurements, arch: Option<Arch>) -> Recipe {
    let is_long = data.mean_length >= LONG;
    let is_sparse = data.events < SPARSE * data.items;
    let is_large = data.events >= MANY_EVENTS;
    let events = data.events.max(1) as f64;
    let width = if is_large { 128 } else { 64 };
    let draws = if is_large { 2048 } else { 1024 };

    let row_events = (events / data.rows as f64).max(1.0);
    let batch_events = if is_large { 4.0 * BATCH_EVENTS } else { BATCH_EVENTS };
    let batch_size = ((batch_events / row_events) as u64).min(data.rows / FEWEST_STEPS);
    let batch_size = batch_size.next_power_of_two().clamp(8, 1024);
    let batch_scale = (batch_size as f64 * row_events / BATCH_EVENTS).sqrt().max(0.25);
    let epochs = ((EPOCHS * (1e6 / events).sqrt()) as u64).clamp(2, 50);
    Recipe {
        arch: arch.unwrap_or(if is_long { Arch::Hstu } else { Arch::Sasrec }),
        depth: if is_long || is_large { 2 } else { 1 },
        heads: 2,
        width,
        dropout: if is_sparse { 0.5 } else { 0.2 },
        negatives: (data.items > FEW_ITEMS).then_some(draws),
        skip: if is_sparse && !is_long { 0.25 } else { 0.0 },
        batch_size,
        learning_rate: LEARNING_RATE * batch_scale * 64.0 / width as f64,
        l2: RIDGE / events,
        epochs,
        // Most of the gain comes as the rate decays, so a level stretch must not end the run.
        patience: (epochs / 3).max(3),
    }
}
