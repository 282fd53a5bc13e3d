//! `train.mode = "ako"`: partial exchange between workers (Watcharapichat et al., "Ako: Decentralised
//! Deep Learning with Partial Gradient Exchange", 2016).
//!
//! ```text
//! step 1   | send |      |      |      |     each step adds to all parts, and one is sent to every
//! step 2   |      | send |      |      |     peer and emptied, so nothing waits for over 4 steps
//! ```
//!
//! What is added up is the change that the worker's optimiser made of each gradient. With SGD that
//! is the gradient times the rate, and with the other rules too all workers end at the same weights.

use std::ops::Range;

use xdl_coordinator::{Directive, Member, Peer, ReplicaState, Reply, Report};
use xdl_job::Error;
use xdl_model_server::Push;

use super::ako_inbox::{Inbox, PartialChanges};
use super::replica::{Replica, ReplicaBase};
use super::traits::{DenseSync, squared_norm};

/// One worker's way to and from the others.
pub trait AkoPeers: Sync {
    /// Where the others reach this worker.
    fn address(&self) -> String;

    /// Where they leave their changes.
    fn inbox(&self) -> &Inbox;

    /// Tries once, and returns the workers that did not answer.
    fn send(&self, peers: &[&Peer], changes: &PartialChanges) -> Result<Vec<usize>, Error>;
}

pub(crate) struct Ako<'a> {
    replica: Replica<'a>,
    peers: &'a dyn AkoPeers,
    outbox: Outbox,
    /// The weights before the last update.
    before: Vec<f32>,
}

/// A worker's changes on their way to its peers.
struct Outbox {
    parts: usize,
    /// Counts the parts that have been posted. Workers start at different ones.
    turn: usize,
    /// The changes that no peer has been sent.
    unsent: Vec<f32>,
    message: PartialChanges,
    /// The peers that have not yet taken the message.
    waiting: Vec<usize>,
}

impl Outbox {
    fn new(worker: usize, sender: u64, floats: usize, parts: usize) -> Outbox {
        let message = PartialChanges { sender, ..PartialChanges::default() };
        Outbox { parts, turn: worker, unsent: vec![0.0; floats], message, waiting: Vec::new() }
    }

    fn begin(&mut self, base: ReplicaBase) {
        self.unsent.fill(0.0);
        self.waiting.clear();
        self.message.base = base;
    }

    /// Adds one step's change, and makes the part whose turn it is into the next message.
    fn add_step(&mut self, before: &[f32], after: &[f32], peers: &[Peer]) {
        for (sum, (before, after)) in self.unsent.iter_mut().zip(before.iter().zip(after)) {
            *sum += after - before;
        }
        let part = self.turn % self.parts;
        let floats = self.unsent.len();
        self.turn += 1;
        self.post(floats * part / self.parts..floats * (part + 1) / self.parts, peers);
    }

    /// Makes all that is left into the next message.
    fn post_rest(&mut self, peers: &[Peer]) {
        if self.unsent.iter().any(|&change| change != 0.0) {
            self.post(0..self.unsent.len(), peers);
        }
    }

    fn post(&mut self, span: Range<usize>, peers: &[Peer]) {
        assert!(self.waiting.is_empty(), "the last message is still on its way");
        self.message.number += 1;
        self.message.start = span.start;
        self.message.values = self.unsent[span.clone()].to_vec();
        self.unsent[span].fill(0.0);
        self.waiting = peers.iter().map(|peer| peer.worker).collect();
    }
}

impl<'a> Ako<'a> {
    /// The weights are cut into this many `parts`.
    pub fn new(replica: Replica<'a>, peers: &'a dyn AkoPeers, parts: usize) -> Ako<'a> {
        let outbox = Outbox::new(replica.worker, replica.incarnation, peers.inbox().floats, parts);
        Ako { replica, peers, outbox, before: Vec::new() }
    }

    /// Succeeds once every peer has the last message, or has been given up by the coordinator.
    fn deliver(&mut self, state: &ReplicaState) -> Result<(), Error> {
        let Outbox { waiting, message, .. } = &mut self.outbox;
        let due: Vec<_> =
            state.peers.iter().filter(|peer| waiting.contains(&peer.worker)).collect();
        *waiting = if due.is_empty() { Vec::new() } else { self.peers.send(&due, message)? };
        if waiting.is_empty() { Ok(()) } else { Err(xdl_model_server::Error::Unreachable.into()) }
    }
}

impl DenseSync for Ako<'_> {
    fn pulls_weights(&self) -> bool {
        false
    }

    fn after_step(&mut self, push: &mut Push) {
        self.replica.take_gradient(push);
    }

    fn catch_up(&mut self, reply: &Reply, weights: &mut Vec<f32>) -> Result<(), Error> {
        let Some(state) = &reply.replica else { return Ok(()) };
        if self.replica.rebase(&reply.version, state)? {
            self.replica.copy_weights_to(weights);
            self.outbox.begin(self.replica.base);
        }
        // What is still on its way goes first, so that a peer is never more than one message behind.
        self.deliver(state)?;
        if self.replica.apply_credited(reply, state) {
            std::mem::swap(&mut self.before, weights);
            self.replica.copy_weights_to(weights);
            self.outbox.add_step(&self.before, weights, &state.peers);
            self.deliver(state)?;
        }
        if self.peers.inbox().drain_into(self.replica.base, weights) {
            self.replica.set_weights(weights);
        }
        Ok(())
    }

    /// A worker that the coordinator has just given up joins again with its next poll.
    fn may_train(&self, reply: &Reply) -> bool {
        reply.replica.is_some()
    }

    fn merge(&mut self, reply: &Reply) -> Result<Option<Report>, Error> {
        let Some(state) = &reply.replica else { return Ok(None) };
        if let Directive::Contribute { with_state } = reply.directive {
            return self.replica.contribute(&reply.version, with_state).map(Some);
        }
        self.outbox.post_rest(&state.peers);
        self.deliver(state)?;
        Ok(Some(Report::Flushed { merge: state.next_merge }))
    }

    fn member(&self) -> Option<Member> {
        Some(self.replica.member(self.peers.address()))
    }

    fn last_squared_norm(&self, _: &Push, trained: usize) -> f64 {
        squared_norm(&self.replica.gradient, trained)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_sends_one_part_with_all_that_it_has_gathered() {
        let mut outbox = Outbox::new(1, 7, 8, 4);
        for (start, sum) in [(2, 1.0), (4, 2.0), (6, 3.0), (0, 4.0), (2, 4.0)] {
            outbox.add_step(&[0.0; 8], &[1.0; 8], &[]);
            assert_eq!(outbox.message.start, start);
            assert_eq!(outbox.message.values, [sum; 2]);
        }
    }
}
