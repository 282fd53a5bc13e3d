//! A limit on the ids that encoding may make.

use std::cell::Cell;

use crate::error::Fault;

/// Splitting strings and crossing features can make many ids of a few bytes, so they ask first.
pub(crate) struct Budget {
    limit: usize,
    left: Cell<usize>,
}

impl Budget {
    pub fn new(ids: usize) -> Budget {
        Budget { limit: ids, left: Cell::new(ids) }
    }

    #[inline]
    pub fn spend(&self, ids: usize) -> Result<(), Fault> {
        let Some(left) = self.left.get().checked_sub(ids) else {
            return Err(self.exceeded());
        };
        self.left.set(left);
        Ok(())
    }

    #[cold]
    fn exceeded(&self) -> Fault {
        let message =
            format!("makes more than the limit of {} values; send fewer at a time", self.limit);
        Fault { is_over_budget: true, ..Fault::new(message, "set `max_length`") }
    }
}
