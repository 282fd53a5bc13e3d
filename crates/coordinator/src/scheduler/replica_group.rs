//! The workers that each train a replica of the dense weights, and the merges of those replicas.
//!
//! ```text
//! training -> no batch is out -> flush (under Ako) -> contribute -> merge -> training
//! ```
//!
//! A merge is due every so many steps, before a barrier, and when an Ako worker has missed its
//! peers' changes. It waits for no worker that is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use xdl_protocol::{Merge, MergeWeight};

use super::leases::Roster;
use crate::config::ReplicaRule;
use crate::messages::{Directive, Member, Peer, ReplicaState};

/// A merge waits this many leases for a worker that is alive, but does not poll.
const PATIENCE_LEASES: u32 = 3;

pub(super) struct ReplicaGroup {
    rule: ReplicaRule,
    members: BTreeMap<usize, Membership>,
    next_merge: u64,
    /// The step of the last merge.
    merged_step: u64,
    /// The step of the last merge that took in the optimiser state.
    state_step: u64,
    merging: Option<Merging>,
    pub last_merge: Option<Merge>,
    /// Whether every worker that had the shared weights is gone, so that steps are lost with them.
    pub has_lost_all: bool,
    /// Counts the changes that may give a waiting worker something to do.
    pub changes: u64,
}

#[derive(Default)]
struct Membership {
    member: Member,
    /// The samples that it has trained on since the last merge.
    samples: u64,
    /// Whether its optimiser state has moved since the servers last had it.
    has_trained: bool,
    credited: Option<u64>,
    /// Whether it has missed changes that its peers have shared.
    is_behind: bool,
    /// Whether it has yet to do its part in this stage of a merge.
    is_pending: bool,
    /// Whether it has been told so.
    is_told: bool,
    has_contributed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MergeStage {
    Flush,
    Contribute,
}

#[derive(Clone, Copy)]
struct Merging {
    stage: MergeStage,
    with_state: bool,
    since: Duration,
}

impl ReplicaGroup {
    pub fn new(rule: ReplicaRule, step: u64) -> ReplicaGroup {
        ReplicaGroup {
            rule,
            members: BTreeMap::new(),
            next_merge: 1,
            merged_step: step,
            state_step: step,
            merging: None,
            last_merge: None,
            has_lost_all: false,
            changes: 0,
        }
    }

    /// Whether the replicas hold changes that their workers have sent each other.
    fn has_shared(&self, step: u64) -> bool {
        self.rule == ReplicaRule::Share && step > self.merged_step
    }

    pub fn join(&mut self, worker: usize, member: &Member, step: u64) {
        if self.members.get(&worker).is_some_and(|known| known.member == *member) {
            return;
        }
        let is_behind = self.has_shared(step);
        let membership = Membership { member: member.clone(), is_behind, ..Membership::default() };
        self.members.insert(worker, membership);
        self.changes += 1;
    }

    pub fn leave(&mut self, worker: usize) {
        self.members.remove(&worker);
    }

    /// The batch has counted as this worker's.
    pub fn credit(&mut self, worker: usize, batch: u64, samples: u64) {
        if let Some(membership) = self.members.get_mut(&worker) {
            membership.credited = Some(batch);
            membership.has_trained = true;
            membership.samples += samples;
        }
    }

    pub fn replica_state(&self, worker: usize, workers: usize) -> Option<ReplicaState> {
        let credited = self.members.get(&worker)?.credited;
        let mut peers = Vec::new();
        if self.rule == ReplicaRule::Share {
            for (&other, membership) in &self.members {
                if other != worker && !membership.is_behind {
                    peers.push(Peer { worker: other, address: membership.member.address.clone() });
                }
            }
        }
        let updates = self.state_step / workers as u64;
        Some(ReplicaState { next_merge: self.next_merge, updates, credited, peers })
    }

    /// Forgets lost workers that their peers would wait for, but not the last that has the weights.
    pub fn drop_lost_peers(&mut self, roster: &Roster, now: Duration) {
        if self.rule != ReplicaRule::Share {
            return;
        }
        let mut up_to_date = self.members.values().filter(|own| !own.is_behind).count();
        self.members.retain(|&worker, membership| {
            let is_needed = !membership.is_behind && up_to_date == 1;
            if is_needed || roster.is_alive(worker, now) {
                return true;
            }
            if !membership.is_behind {
                up_to_date -= 1;
            }
            false
        });
    }

    /// No batch may be begun that would pass this step.
    pub fn next_merge_step(&self) -> u64 {
        if self.merging.is_some() || self.members.values().any(|own| own.is_behind) {
            return 0;
        }
        match self.rule {
            ReplicaRule::Average { every } => self.merged_step.saturating_add(every),
            ReplicaRule::Share => u64::MAX,
        }
    }

    /// Whether the servers have the weights and the optimiser state of `step`.
    pub fn is_on_servers(&self, step: u64) -> bool {
        self.state_step == step && self.merging.is_none() && !self.has_lost_all
    }

    /// With no batch out: begins a merge if one is due, and takes it as far as it can go.
    pub fn advance(&mut self, step: u64, for_barrier: bool, roster: &Roster, now: Duration) {
        while !self.has_lost_all {
            let Some(merging) = self.merging else {
                let is_due =
                    step >= self.next_merge_step() || (for_barrier && self.state_step < step);
                if !is_due {
                    return;
                }
                let stage =
                    if self.has_shared(step) { MergeStage::Flush } else { MergeStage::Contribute };
                self.begin(Merging { stage, with_state: for_barrier, since: now }, step);
                continue;
            };
            self.drop_late_members(now.saturating_sub(merging.since), roster, now);
            if self.members.values().any(|own| own.is_pending) {
                return;
            }
            match merging.stage {
                MergeStage::Flush => self
                    .begin(Merging { stage: MergeStage::Contribute, since: now, ..merging }, step),
                MergeStage::Contribute => self.finish(step, merging.with_state),
            }
        }
    }

    fn drop_late_members(&mut self, waited: Duration, roster: &Roster, now: Duration) {
        self.members.retain(|&worker, membership| {
            // After a pause of the coordinator's own, every worker looks lost until it is heard again.
            let is_lost = !roster.is_alive(worker, now) && waited > roster.lease / 2;
            let is_stuck = !membership.is_told
                && roster.excused != Some(worker)
                && waited > roster.lease.saturating_mul(PATIENCE_LEASES);
            !(membership.is_pending && (is_lost || is_stuck))
        });
    }

    fn begin(&mut self, merging: Merging, step: u64) {
        let has_shared = self.has_shared(step);
        for membership in self.members.values_mut() {
            let has_news = membership.samples > 0 || (merging.with_state && membership.has_trained);
            let contributes = !membership.is_behind && (has_shared || has_news);
            membership.is_pending = merging.stage == MergeStage::Flush || contributes;
            membership.is_told = false;
        }
        self.merging = Some(merging);
        self.changes += 1;
    }

    /// Local SGD weighs each replica by its samples. Under Ako all have had the same changes.
    fn merge_weights(&self) -> Vec<MergeWeight> {
        let contributors = self.members.iter().filter(|(_, own)| own.has_contributed);
        let count = contributors.clone().count();
        let samples: u64 = contributors.clone().map(|(_, own)| own.samples).sum();
        let by_samples = samples > 0 && self.rule != ReplicaRule::Share;
        let weigh = |(&worker, own): (&usize, &Membership)| {
            let share =
                if by_samples { own.samples as f64 / samples as f64 } else { 1.0 / count as f64 };
            MergeWeight { worker, share: share as f32 }
        };
        contributors.map(weigh).collect()
    }

    fn finish(&mut self, step: u64, with_state: bool) {
        let weights = self.merge_weights();
        self.has_lost_all = weights.is_empty() && self.has_shared(step);
        if !weights.is_empty() {
            self.last_merge = Some(Merge { number: self.next_merge, weights });
        }
        for membership in self.members.values_mut() {
            membership.samples = 0;
            membership.is_behind = false;
            membership.has_contributed = false;
            membership.has_trained &= !with_state;
        }
        self.next_merge += 1;
        self.merged_step = step;
        self.merging = None;
        if with_state {
            self.state_step = step;
        }
        self.changes += 1;
    }

    /// What the merge that is under way needs of `worker`.
    pub fn assign(&mut self, worker: usize) -> Option<Directive> {
        let merging = self.merging?;
        let membership = self.members.get_mut(&worker).filter(|own| own.is_pending)?;
        membership.is_told = true;
        Some(match merging.stage {
            MergeStage::Flush => Directive::Flush,
            MergeStage::Contribute => Directive::Contribute { with_state: merging.with_state },
        })
    }

    /// The worker has done its part in this stage of this merge.
    pub fn complete(&mut self, worker: usize, merge: u64, stage: MergeStage) {
        let is_current =
            merge == self.next_merge && self.merging.is_some_and(|own| own.stage == stage);
        if let Some(membership) = self.members.get_mut(&worker)
            && is_current
            && membership.is_pending
        {
            membership.is_pending = false;
            membership.has_contributed = stage == MergeStage::Contribute;
        }
    }
}
