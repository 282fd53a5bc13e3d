//! How many items are wanted, and which may be among them.

use arrow_array::ArrayRef;

pub const DEFAULT_TOP: usize = 10;
/// The most items for one row, and the most candidates.
pub const MOST_ITEMS: usize = 100_000;

/// Only the items that have one of the `values` in their `column` pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub column: String,
    pub values: Vec<String>,
}

/// What a user asks of every row's list.
#[derive(Clone, Debug)]
pub struct Wishes {
    pub top: usize,
    /// `None` leaves it to the task.
    pub keep_seen: Option<bool>,
    /// Items, as the data spells them. Those that are not offered change nothing.
    pub exclude: Option<ArrayRef>,
    /// An item must pass all of them.
    pub filters: Vec<Filter>,
}

impl Default for Wishes {
    fn default() -> Wishes {
        Wishes { top: DEFAULT_TOP, keep_seen: None, exclude: None, filters: Vec::new() }
    }
}

/// [`Wishes`] in the terms of one catalogue.
pub struct Selection {
    pub(super) top: usize,
    pub(super) keeps_seen: bool,
    /// Rising places.
    pub(super) excluded: Vec<u32>,
    pub(super) allowed: Option<Vec<bool>>,
}

impl Selection {
    /// It is no more than the catalogue has.
    pub fn top(&self) -> usize {
        self.top
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.excluded) + self.allowed.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn allows_nothing(&self) -> bool {
        self.allowed.as_ref().is_some_and(|allowed| !allowed.contains(&true))
    }
}
