//! The limit on the memory that all requests in progress take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::limits;
use crate::refusal::Refusal;

/// Counts the bytes of all requests in progress. Its clones share the count.
#[derive(Clone, Default)]
pub(crate) struct MemoryBudget {
    used_bytes: Arc<AtomicUsize>,
}

/// One request's bytes, which count against the budget until this is dropped.
pub(crate) struct Reservation {
    budget: MemoryBudget,
    bytes: usize,
}

impl MemoryBudget {
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Ordering::Relaxed)
    }

    pub fn empty_reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation, Refusal> {
        let mut reservation = self.empty_reservation();
        reservation.grow(bytes)?;
        Ok(reservation)
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts more bytes, and refuses the request if they pass the budget.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.bytes += bytes;
        let used_before = self.budget.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        if used_before + bytes > limits::ALL_BODIES_BYTES {
            return Err(Refusal::overloaded("too many bytes are waiting"));
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
