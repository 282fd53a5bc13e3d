//! Which mandates of the current synchronous step are out.
//!
//! Once each of its batches has one, the servers may make the step at any moment. So no barrier can
//! begin before it, unless a worker gives its ticket back.

use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Tickets {
    /// Each ticket's number, by its batch.
    out: BTreeMap<u64, u64>,
    /// No number is used twice, so that a late message cannot give back a newer ticket.
    issued: u64,
}

impl Tickets {
    /// A new ticket's number, unless the batch already has one out.
    pub fn issue(&mut self, batch: u64) -> Option<u64> {
        if self.out.contains_key(&batch) {
            return None;
        }
        self.issued += 1;
        self.out.insert(batch, self.issued);
        Some(self.issued)
    }

    pub fn take_back(&mut self, number: u64) {
        self.out.retain(|_, out| *out != number);
    }

    pub fn clear(&mut self) {
        self.out.clear();
    }

    /// Whether each of a step's so many batches has a ticket out.
    pub fn cover(&self, batches: usize) -> bool {
        batches > 0 && self.out.len() == batches
    }
}
