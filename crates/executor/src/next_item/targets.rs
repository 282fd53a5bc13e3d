//! Which item each position of a batch is to predict, and which items are no negatives there.

use std::ops::Range;

use xdl_graph::NextItemSoftmax;

use crate::inputs::Inputs;

/// A position that has a next item.
#[derive(Clone, Debug)]
pub struct NextItemTarget {
    /// Its place among all positions of the history feature.
    pub position: usize,
    /// The next item's slot in the items' table.
    pub slot: u32,
    /// Its share of the loss: its row's weight over the number of targets.
    pub weight: f32,
    /// The history's positions whose items are no negatives for it, unless they are gaps.
    pub masked: Range<usize>,
}

/// All targets of a batch, in the order of their positions.
///
/// An item that a user has seen will not be recommended, so the model need not learn to rank it low.
/// Where a row repeats an item, its user does come back to things, and nothing is masked.
pub fn next_item_targets(
    loss: &NextItemSoftmax,
    inputs: Inputs,
    batch_number: u64,
) -> Vec<NextItemTarget> {
    let Inputs { batch, unique, .. } = inputs;
    let slot_at = |feature: usize, position: usize| {
        let has_id = batch.sparse[feature].value(position) != 0.0;
        has_id.then(|| unique.slots[feature][position])
    };
    let mut random = loss.random.fork(batch_number);
    let mut targets = Vec::new();
    let mut items = Vec::new();
    // For each slot, the last row that has had it.
    let mut last_rows = vec![usize::MAX; unique.tables[loss.table].ids.len()];
    for row in 0..batch.rows {
        let history = batch.sparse[loss.history].span(row..row + 1);
        let own = batch.sparse[loss.last_item].span(row..row + 1).next();
        let last_item = own.and_then(|position| slot_at(loss.last_item, position));
        items.clear();
        items.extend(history.clone().map(|position| slot_at(loss.history, position)));
        items.push(last_item);

        let mut repeats = false;
        for &slot in items.iter().flatten() {
            repeats |= std::mem::replace(&mut last_rows[slot as usize], row) == row;
        }
        let weight = batch.targets[0].weight(row);
        let unlearnt = if loss.is_last_only { history.len().saturating_sub(1) } else { 0 };
        for (position, mut next) in history.clone().zip(1..).skip(unlearnt) {
            while next + 1 < items.len() && random.unit() < loss.skip {
                next += 1;
            }
            let Some(slot) = items[next] else { continue };
            let end = if loss.masks_seen && !repeats { position + 1 } else { history.start };
            targets.push(NextItemTarget { position, slot, weight, masked: history.start..end });
        }
    }
    let share = (targets.len() as f32).recip();
    for target in &mut targets {
        target.weight *= share;
    }
    targets
}
