//! Partial exchange between workers: Watcharapichat et al., "Ako: Decentralised Deep Learning with
//! Partial Gradient Exchange", 2016.
//!
//! ```text
//! step 1   | send |      |      |      |     each step adds to all parts, and one is sent to every
//! step 2   |      | send |      |      |     peer and emptied, so nothing waits for over 4 steps
//! ```
//!
//! What is added up is the change that the worker's optimiser made of each gradient. With SGD that
//! is the gradient times the rate, and with the other rules too all workers end at the same weights.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use xdl_coordinator::Standing;

use crate::{Coordination, Error};

/// Changes to a stretch of the dense weights.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// The generation and round whose weights they build on.
    pub base: (u64, u64),
    /// The sender's life, and a number that rises with each of its messages.
    pub sender: u64,
    pub number: u64,
    pub start: usize,
    pub values: Vec<f32>,
}

/// Where peers leave their changes, from any thread.
pub struct Inbox {
    pub floats: usize,
    inner: Mutex<Received>,
}

#[derive(Default)]
struct Received {
    base: (u64, u64),
    /// Each sender's last number.
    last: BTreeMap<u64, u64>,
    sum: Vec<f32>,
    /// The stretches of `sum` that are not zero.
    filled: Vec<Range<usize>>,
}

impl Inbox {
    pub fn new(floats: usize) -> Inbox {
        Inbox { floats, inner: Mutex::default() }
    }

    /// A peer may have begun a round that this worker has yet to hear of.
    fn at(&self, base: (u64, u64)) -> Option<MutexGuard<'_, Received>> {
        let mut received = self.inner.lock().expect("a panic in another thread");
        if base > received.base {
            *received = Received { base, sum: vec![0.0; self.floats], ..Received::default() };
        }
        (base == received.base).then_some(received)
    }

    /// Changes that it has had, or that build on earlier weights, are ignored.
    pub fn receive(&self, Changes { base, sender, number, start, values }: &Changes) {
        let Some(mut received) = self.at(*base) else { return };
        if received.last.get(sender).is_none_or(|last| last < number) {
            let span = *start..start + values.len();
            received.last.insert(*sender, *number);
            received.sum[span.clone()]
                .iter_mut()
                .zip(values)
                .for_each(|(sum, change)| *sum += change);
            if !received.filled.contains(&span) {
                received.filled.push(span);
            }
        }
    }
}

pub(crate) struct Ako {
    inbox: Arc<Inbox>,
    partitions: usize,
    /// The next to be sent. Workers start at different ones.
    turn: usize,
    /// This worker's changes that no peer has been sent.
    unsent: Vec<f32>,
    /// The last message, and the peers that have not yet taken it.
    message: Arc<Changes>,
    waiting: Vec<usize>,
}

impl Ako {
    pub fn new(worker: usize, life: u64, inbox: Arc<Inbox>, partitions: usize) -> Ako {
        let message = Arc::new(Changes { sender: life, ..Changes::default() });
        Ako {
            unsent: vec![0.0; inbox.floats],
            turn: worker,
            waiting: Vec::new(),
            inbox,
            partitions,
            message,
        }
    }

    pub fn begin(&mut self, base: (u64, u64)) {
        self.unsent.fill(0.0);
        self.waiting.clear();
        Arc::make_mut(&mut self.message).base = base;
    }

    /// Adds one step's change, and makes the part whose turn it is into the next message.
    pub fn add_step(&mut self, before: &[f32], after: &[f32], standing: &Standing) {
        self.unsent
            .iter_mut()
            .zip(before.iter().zip(after))
            .for_each(|(sum, (before, after))| *sum += after - before);
        let (part, floats) = (self.turn % self.partitions, self.unsent.len());
        self.turn += 1;
        self.post(floats * part / self.partitions..floats * (part + 1) / self.partitions, standing);
    }

    /// Sends all that is left.
    pub fn flush(
        &mut self,
        coordination: &dyn Coordination,
        standing: &Standing,
    ) -> Result<(), Error> {
        if self.unsent.iter().any(|&change| change != 0.0) {
            self.post(0..self.unsent.len(), standing);
        }
        self.deliver(coordination, standing)
    }

    fn post(&mut self, span: Range<usize>, standing: &Standing) {
        assert!(self.waiting.is_empty(), "the last message is still on its way");
        let Changes { base, sender, number, .. } = *self.message;
        let values = self.unsent[span.clone()].to_vec();
        self.message =
            Arc::new(Changes { base, sender, number: number + 1, start: span.start, values });
        self.unsent[span].fill(0.0);
        self.waiting = standing.peers.iter().map(|(peer, _)| *peer).collect();
    }

    /// Succeeds once every peer has the last message, or has been given up by the coordinator.
    pub fn deliver(
        &mut self,
        coordination: &dyn Coordination,
        standing: &Standing,
    ) -> Result<(), Error> {
        let peers: Vec<_> =
            standing.peers.iter().filter(|(peer, _)| self.waiting.contains(peer)).collect();
        self.waiting =
            if peers.is_empty() { Vec::new() } else { coordination.give(&peers, &self.message)? };
        self.waiting.is_empty().then_some(()).ok_or(xdl_model_server::Error::Unreachable.into())
    }

    /// Adds the peers' changes to `flat`, and returns whether there were any.
    pub fn take_in(&mut self, flat: &mut [f32]) -> bool {
        let Some(mut received) = self.inbox.at(self.message.base) else { return false };
        let filled = std::mem::take(&mut received.filled);
        for span in &filled {
            let changes = &mut received.sum[span.clone()];
            flat[span.clone()]
                .iter_mut()
                .zip(changes)
                .for_each(|(weight, change)| *weight += std::mem::take(change));
        }
        !filled.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_sends_one_part_with_all_that_it_has_gathered() {
        let mut ako = Ako::new(1, 7, Arc::new(Inbox::new(8)), 4);
        let sent = [(); 5].map(|()| {
            ako.add_step(&[0.0; 8], &[1.0; 8], &Standing::default());
            (ako.message.start, ako.message.values.clone())
        });
        assert_eq!(
            sent,
            [(2, 1.0), (4, 2.0), (6, 3.0), (0, 4.0), (2, 4.0)]
                .map(|(start, sum)| (start, vec![sum; 2]))
        );
    }
}
