//! What a next-item model reads of its catalogue for one batch.

/// Every slot here is a position among a table's distinct ids, as in [`crate::Unique`].
#[derive(Clone, Debug, Default)]
pub struct ItemInputs {
    /// The items' table.
    pub table: usize,
    /// In training, the slots of the softmax's negatives. No slot comes twice.
    pub negatives: Vec<u32>,
    /// What is added to each negative's logit: the log of how many items it stands for.
    pub corrections: Vec<f32>,
    /// One for each side feature.
    pub features: Vec<ItemBags>,
}

/// One side feature of the batch's distinct items. The vector of the item in slot `s` gains
/// `weights[i]` times the row in `slots[i]`, for each `i` from `bounds[s]` up to `bounds[s + 1]`.
#[derive(Clone, Debug, Default)]
pub struct ItemBags {
    pub table: usize,
    pub bounds: Vec<u32>,
    pub slots: Vec<u32>,
    pub weights: Vec<f32>,
}

impl ItemInputs {
    /// Whether the item in this slot has any side feature.
    pub fn has_features(&self, slot: usize) -> bool {
        self.features.iter().any(|bags| bags.bounds[slot] < bags.bounds[slot + 1])
    }
}
