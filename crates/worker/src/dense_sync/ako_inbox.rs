//! Where a worker's peers leave their changes under Ako, from any thread.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::replica::ReplicaBase;

/// One worker's changes to a stretch of the dense weights.
#[derive(Clone, Debug, Default)]
pub struct PartialChanges {
    /// The weights that they build on.
    pub base: ReplicaBase,
    /// The sender's incarnation.
    pub sender: u64,
    /// It rises with each of the sender's messages.
    pub number: u64,
    /// Where `values` begin in the flat vector.
    pub start: usize,
    pub values: Vec<f32>,
}

pub struct Inbox {
    /// The number of dense weights that are trained.
    pub floats: usize,
    received: Mutex<Received>,
}

#[derive(Default)]
struct Received {
    base: ReplicaBase,
    /// Each sender's last number.
    last_numbers: BTreeMap<u64, u64>,
    sum: Vec<f32>,
    /// The stretches of `sum` that are not zero.
    filled: Vec<Range<usize>>,
}

impl Inbox {
    pub fn new(floats: usize) -> Inbox {
        Inbox { floats, received: Mutex::default() }
    }

    /// `None` if a later base is known: a peer may have begun from a merge that this worker has yet to hear of.
    fn received_for(&self, base: ReplicaBase) -> Option<MutexGuard<'_, Received>> {
        let mut received = self.received.lock().expect("a panic in another thread");
        if base > received.base {
            *received = Received { base, sum: vec![0.0; self.floats], ..Received::default() };
        }
        (base == received.base).then_some(received)
    }

    /// Changes that it has had, or that build on earlier weights, are ignored.
    pub fn receive(&self, changes: &PartialChanges) {
        let Some(mut received) = self.received_for(changes.base) else { return };
        if received.last_numbers.get(&changes.sender).is_some_and(|&last| last >= changes.number) {
            return;
        }
        received.last_numbers.insert(changes.sender, changes.number);
        let span = changes.start..changes.start + changes.values.len();
        for (sum, change) in received.sum[span.clone()].iter_mut().zip(&changes.values) {
            *sum += change;
        }
        if !received.filled.contains(&span) {
            received.filled.push(span);
        }
    }

    /// Moves the changes that build on `base` into `weights`, and returns whether there were any.
    pub(super) fn drain_into(&self, base: ReplicaBase, weights: &mut [f32]) -> bool {
        let Some(mut received) = self.received_for(base) else { return false };
        let filled = std::mem::take(&mut received.filled);
        for span in &filled {
            for (weight, change) in
                weights[span.clone()].iter_mut().zip(&mut received.sum[span.clone()])
            {
                *weight += std::mem::take(change);
            }
        }
        !filled.is_empty()
    }
}
