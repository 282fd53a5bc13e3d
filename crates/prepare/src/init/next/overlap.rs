//! Whether rows are single events, whose histories hold the items of other rows.

use ahash::AHashSet;
use xdl_batch::id::of_pair;

/// Two lists of one user that end in so many of the same items end in the same event.
const COMPARED_ITEMS: usize = 4;
/// So many rows are remembered. All rows are compared with them.
const MOST_ROWS: usize = 1 << 22;

#[derive(Default)]
pub(super) struct Overlap {
    /// Where the remembered rows end, without and with their own item.
    ends: AHashSet<u64>,
    remembered: usize,
    /// The rows that share such an end with an earlier one.
    overlapping: usize,
}

fn end_of<'a>(user: u64, items: impl DoubleEndedIterator<Item = &'a Option<u64>>) -> u64 {
    items.flatten().rev().take(COMPARED_ITEMS).fold(user, |end, &item| of_pair(end, item))
}

impl Overlap {
    /// The next event's history ends where this row does, and that of an event of the same time where
    /// this history does.
    pub fn add(&mut self, user: Option<u64>, history: &[Option<u64>], item: Option<u64>) {
        if history.is_empty() {
            return;
        }
        let user = user.unwrap_or(0);
        let ends = [end_of(user, history.iter()), end_of(user, history.iter().chain([&item]))];
        self.overlapping += usize::from(ends.iter().any(|end| self.ends.contains(end)));
        if self.remembered < MOST_ROWS {
            self.ends.extend(ends);
            self.remembered += 1;
        }
    }

    pub fn is_usual(&self) -> bool {
        self.overlapping > self.remembered / 4
    }
}
