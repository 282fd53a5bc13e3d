//! The workers that each train their own dense weights, and the merges of those.
//!
//! ```text
//! training -> no batch is out -> flush (if they share) -> contribute -> merge -> training
//! ```
//!
//! A merge is due every so many steps, before the run is held, and when a worker that shares has
//! missed its peers' changes. It waits for no worker that is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::leases::Roster;
use crate::{Directive, Merge, ReplicaRule, Seat, Standing};

/// A merge waits this many leases for a worker that is alive, but does not come to ask.
const PATIENCE: u32 = 3;

pub(crate) struct Party {
    rule: ReplicaRule,
    members: BTreeMap<usize, Member>,
    round: u64,
    /// The steps of the last merge, and of the last that took in the optimiser state.
    merged_at: u64,
    state_at: u64,
    merging: Option<Merging>,
    pub merge: Option<Merge>,
    /// Whether every worker that had the shared weights is gone, so that steps are lost with them.
    pub has_lost_all: bool,
    pub changes: u64,
}

#[derive(Default)]
struct Member {
    seat: Seat,
    /// Since the last merge.
    samples: u64,
    /// Whether its optimiser state has moved since the servers last had it.
    has_trained: bool,
    credited: Option<u64>,
    /// Whether it has missed changes that its peers have shared.
    is_behind: bool,
    /// In a merge: whether it has yet to do its part of this stage, and has been told so.
    owes: bool,
    is_told: bool,
    has_contributed: bool,
}

struct Merging {
    is_flushing: bool,
    with_state: bool,
    since: Duration,
}

impl Party {
    pub fn new(rule: ReplicaRule, step: u64) -> Party {
        let (members, merging, merge) = Default::default();
        Party {
            rule,
            members,
            round: 1,
            merged_at: step,
            state_at: step,
            merging,
            merge,
            has_lost_all: false,
            changes: 0,
        }
    }

    /// Whether its members' weights hold changes that they have sent each other.
    fn has_shared(&self, step: u64) -> bool {
        self.rule == ReplicaRule::Share && step > self.merged_at
    }

    pub fn seat(&mut self, worker: usize, seat: &Seat, step: u64) {
        if self.members.get(&worker).is_none_or(|member| member.seat != *seat) {
            let member = Member {
                seat: seat.clone(),
                is_behind: self.has_shared(step),
                ..Member::default()
            };
            self.members.insert(worker, member);
            self.changes += 1;
        }
    }

    pub fn leave(&mut self, worker: usize) {
        self.members.remove(&worker);
    }

    pub fn credit(&mut self, worker: usize, batch: u64, samples: u64) {
        if let Some(member) = self.members.get_mut(&worker) {
            (member.credited, member.has_trained) = (Some(batch), true);
            member.samples += samples;
        }
    }

    pub fn standing(&self, worker: usize, workers: usize) -> Option<Standing> {
        let peers = self.members.iter().filter(|(other, member)| {
            self.rule == ReplicaRule::Share && **other != worker && !member.is_behind
        });
        Some(Standing {
            round: self.round,
            updates: self.state_at / workers as u64,
            credited: self.members.get(&worker)?.credited,
            peers: peers.map(|(&peer, member)| (peer, member.seat.address.clone())).collect(),
        })
    }

    /// Forgets lost workers that their peers would wait for, but not the last that has the weights.
    pub fn survey(&mut self, roster: &Roster, now: Duration) {
        if self.rule == ReplicaRule::Share {
            let mut whole = self.members.values().filter(|member| !member.is_behind).count();
            self.members.retain(|&worker, member| {
                let is_lost = !roster.is_alive(worker, now) && (member.is_behind || whole > 1);
                whole -= usize::from(is_lost && !member.is_behind);
                !is_lost
            });
        }
    }

    /// No batch may be begun that would pass this step.
    pub fn next_merge(&self) -> u64 {
        match self.rule {
            _ if self.merging.is_some() || self.members.values().any(|member| member.is_behind) => {
                0
            }
            ReplicaRule::Average { every } => self.merged_at.saturating_add(every),
            ReplicaRule::Share => u64::MAX,
        }
    }

    /// Whether the servers have the weights and the optimiser state of `step`.
    pub fn is_saved(&self, step: u64) -> bool {
        self.state_at == step && self.merging.is_none() && !self.has_lost_all
    }

    /// With no batch out: begins a merge if one is due, and takes it as far as it can go.
    pub fn advance(&mut self, step: u64, for_hold: bool, roster: &Roster, now: Duration) {
        while !self.has_lost_all {
            let Some(Merging { is_flushing, with_state, since }) = self.merging else {
                if !(step >= self.next_merge() || (for_hold && self.state_at < step)) {
                    return;
                }
                self.begin(
                    Merging {
                        is_flushing: self.has_shared(step),
                        with_state: for_hold,
                        since: now,
                    },
                    step,
                );
                continue;
            };
            // After a pause of the coordinator's own, every worker looks lost until it is heard again.
            let waited = now.saturating_sub(since);
            self.members.retain(|&worker, member| {
                let is_lost = !roster.is_alive(worker, now) && waited > roster.lease / 2;
                !(member.owes
                    && (is_lost
                        || (!member.is_told && waited > roster.lease.saturating_mul(PATIENCE))))
            });
            if self.members.values().any(|member| member.owes) {
                return;
            } else if is_flushing {
                self.begin(Merging { is_flushing: false, with_state, since: now }, step);
            } else {
                self.finish(step, with_state);
            }
        }
    }

    fn begin(&mut self, merging: Merging, step: u64) {
        let has_shared = self.has_shared(step);
        for member in self.members.values_mut() {
            let has_news = member.samples > 0 || (merging.with_state && member.has_trained);
            member.owes = merging.is_flushing || (!member.is_behind && (has_shared || has_news));
            member.is_told = false;
        }
        self.merging = Some(merging);
        self.changes += 1;
    }

    fn finish(&mut self, step: u64, with_state: bool) {
        let contributors = self.members.iter().filter(|(_, member)| member.has_contributed);
        let samples: u64 = contributors.clone().map(|(_, member)| member.samples).sum();
        let (count, by_samples) =
            (contributors.clone().count(), samples > 0 && self.rule != ReplicaRule::Share);
        let share = |member: &Member| {
            if by_samples { member.samples as f64 / samples as f64 } else { 1.0 / count as f64 }
        };
        if count > 0 {
            let shares =
                contributors.map(|(&worker, member)| (worker, share(member) as f32)).collect();
            self.merge = Some(Merge { round: self.round, shares });
        }
        self.has_lost_all = count == 0 && self.has_shared(step);
        for member in self.members.values_mut() {
            (member.samples, member.is_behind, member.has_contributed) = (0, false, false);
            member.has_trained &= !with_state;
        }
        (self.round, self.merged_at, self.merging) = (self.round + 1, step, None);
        self.state_at = if with_state { step } else { self.state_at };
        self.changes += 1;
    }

    /// What the merge that is under way needs of `worker`.
    pub fn duty(&mut self, worker: usize) -> Option<Directive> {
        let (merging, member) =
            (self.merging.as_ref()?, self.members.get_mut(&worker).filter(|member| member.owes)?);
        member.is_told = true;
        Some(if merging.is_flushing {
            Directive::Flush
        } else {
            Directive::Contribute { with_state: merging.with_state }
        })
    }

    /// The worker has flushed, or else contributed, in `round`.
    pub fn done(&mut self, worker: usize, round: u64, has_flushed: bool) {
        let is_current = round == self.round
            && self.merging.as_ref().is_some_and(|merging| merging.is_flushing == has_flushed);
        if let Some(member) =
            self.members.get_mut(&worker).filter(|member| is_current && member.owes)
        {
            (member.owes, member.has_contributed) = (false, !has_flushed);
        }
    }
}
