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
/// An evaluation comes after about this many times its own arithmetic in training.
const TRAINING_TO_EVALUATION: f64 = 4.0;
/// The item table's penalty, against the sum of all positions' losses.
const RIDGE: f64 = 40.0;

/// What the training rows hold.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Measurements {
    pub rows: u64,
    /// Whether each event has a row, so that only the rows' own items are predicted.
    pub are_events: bool,
    /// The positions that an epoch predicts, and all that it computes.
    pub events: u64,
    pub positions: u64,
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
    /// The epochs from one evaluation to the next.
    pub eval_every: u64,
    /// In evaluations.
    pub patience: u64,
}

/// `arch` is the user's choice, if there is one. `has_times` if the histories have times, which only
/// HSTU reads.
pub(super) fn choose(data: &Measurements, arch: Option<Arch>, has_times: bool) -> Recipe {
    let is_long = data.mean_length >= LONG;
    let is_sparse = data.events < SPARSE * data.items;
    let is_large = data.events >= MANY_EVENTS;
    let events = data.events.max(1) as f64;
    let width = if is_large { 128 } else { 64 };
    let draws: usize = if is_large { 2048 } else { 1024 };

    let row_events = (events / data.rows as f64).max(1.0);
    let batch_events = if is_large { 4.0 * BATCH_EVENTS } else { BATCH_EVENTS };
    let batch_size = ((batch_events / row_events) as u64).min(data.rows / FEWEST_STEPS);
    let batch_size = batch_size.next_power_of_two().clamp(8, 1024);
    let batch_scale = (batch_size as f64 * row_events / BATCH_EVENTS).sqrt().max(0.25);
    let epochs = ((EPOCHS * (1e6 / data.positions.max(1) as f64).sqrt()) as u64).clamp(2, 50);

    // Both in dot products. An evaluation scores every item for about as many rows as there are users.
    let epoch_cost = 3.0 * events * (draws + 24 * width) as f64;
    let evaluation_cost = data.users as f64 * data.items as f64;
    let eval_every = (TRAINING_TO_EVALUATION * evaluation_cost / epoch_cost).ceil() as u64;
    let eval_every = eval_every.clamp(1, epochs);
    Recipe {
        arch: arch.unwrap_or(if is_long || has_times { Arch::Hstu } else { Arch::Sasrec }),
        depth: if is_long || is_large { 2 } else { 1 },
        heads: 2,
        width,
        dropout: if is_sparse { 0.5 } else { 0.2 },
        negatives: (data.items > FEW_ITEMS).then_some(draws as u64),
        skip: if is_sparse && !is_long && !data.are_events { 0.25 } else { 0.0 },
        batch_size,
        learning_rate: LEARNING_RATE * batch_scale * 64.0 / width as f64,
        l2: RIDGE / events,
        epochs,
        eval_every,
        // Most of the gain comes as the rate decays, so a level stretch must not end the run.
        patience: (epochs / eval_every / 3).max(3),
    }
}
