//! The workers that keep the dense weights on their devices, and average each step's gradients
//! among themselves.
//!
//! ```text
//! all have joined -> training <-> the chief contributes its replica -> barrier
//! ```
//!
//! Every member takes part in every step, with a batch or without, so all replicas stay equal. No
//! member takes over another's batch. The dense gradient of a worker that is lost is nowhere else,
//! so that breaks the group, and the run goes back to its last checkpoint.

use std::collections::BTreeMap;
use std::time::Duration;

use xdl_protocol::{Merge, MergeWeight};

use super::leases::Roster;
use crate::messages::{Member, ReplicaState};

pub(super) struct AllReduceGroup {
    size: usize,
    members: BTreeMap<usize, Membership>,
    state: GroupState,
    /// The step of the dense weights that the servers have.
    stored_step: u64,
    next_merge: u64,
    pub last_merge: Option<Merge>,
    /// Counts the changes that may give a waiting worker something to do.
    pub changes: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum GroupState {
    Gathering,
    Formed,
    Broken { lost_worker: usize },
}

struct Membership {
    incarnation: u64,
    /// The last step that it has been told of since the group formed.
    told_step: Option<u64>,
}

impl AllReduceGroup {
    pub fn new(size: usize, step: u64) -> AllReduceGroup {
        AllReduceGroup {
            size,
            members: BTreeMap::new(),
            state: GroupState::Gathering,
            stored_step: step,
            next_merge: 1,
            last_merge: None,
            changes: 0,
        }
    }

    pub fn join(&mut self, worker: usize, &Member { incarnation, .. }: &Member) {
        if self.members.get(&worker).is_some_and(|known| known.incarnation == incarnation) {
            return;
        }
        self.leave(worker);
        if self.state == GroupState::Gathering {
            self.members.insert(worker, Membership { incarnation, told_step: None });
        }
    }

    pub fn leave(&mut self, worker: usize) {
        self.members.remove(&worker);
        if self.state == GroupState::Formed {
            self.state = GroupState::Broken { lost_worker: worker };
            self.changes += 1;
        }
    }

    /// Forms the group if all workers are there, and returns whether it can train.
    pub fn gather(&mut self, roster: &Roster, now: Duration) -> bool {
        let is_there = |worker| self.members.contains_key(&worker) && roster.is_alive(worker, now);
        if self.state == GroupState::Gathering && (0..self.size).all(is_there) {
            self.state = GroupState::Formed;
            self.changes += 1;
        }
        self.state == GroupState::Formed
    }

    /// The worker whose loss has broken the group.
    pub fn lost_worker(&self) -> Option<usize> {
        if let GroupState::Broken { lost_worker } = self.state { Some(lost_worker) } else { None }
    }

    /// A member that gets one must bring its replica to the reply's step.
    pub fn replica_state(&self, worker: usize) -> Option<ReplicaState> {
        let is_member = self.state != GroupState::Gathering && self.members.contains_key(&worker);
        is_member.then(|| ReplicaState { next_merge: self.next_merge, ..ReplicaState::default() })
    }

    /// Notes that the worker is told of `step`, and returns whether that is news to it.
    pub fn tell(&mut self, worker: usize, step: u64) -> bool {
        let membership = self.members.get_mut(&worker).filter(|_| self.state == GroupState::Formed);
        membership.is_some_and(|own| own.told_step.replace(step) != Some(step))
    }

    pub fn is_on_servers(&self, step: u64) -> bool {
        self.stored_step == step
    }

    /// The worker has handed the servers its replica of `step`.
    pub fn contributed(&mut self, worker: usize, merge: u64, step: u64) {
        if merge != self.next_merge {
            return;
        }
        let weights = vec![MergeWeight { worker, share: 1.0 }];
        self.last_merge = Some(Merge { number: merge, weights });
        self.next_merge += 1;
        self.stored_step = step;
        self.changes += 1;
    }
}
