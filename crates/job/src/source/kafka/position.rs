//! A round as it is stored: for the workers, and in a checkpoint that is in the middle of it.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, Checkpoint, Portion, TopicPosition};
use xdl_data::topic::{OffsetSet, TopicRound};
use xdl_protocol::Batches;
use xdl_spec::Offsets;

use crate::error::Error;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Round {
    pub plan: TopicRound,
    /// The plan's batches that are still to be learnt. The coordinator numbers them from 0.
    batches: Vec<Range<u64>>,
    /// The offsets that the run has come to once they are.
    pub ends: Offsets,
    /// The bad rows that a worker may skip.
    pub most_bad: u64,
}

impl Round {
    pub fn new(plan: TopicRound, ends: Offsets) -> Round {
        let batches = Batches::below(plan.batches()).runs().to_vec();
        Round { plan, batches, ends, most_bad: 0 }
    }

    pub fn is_consistent(&self) -> bool {
        self.plan.is_consistent()
            && Batches::from_runs(self.batches.clone()).is_some()
            && self.batches.last().is_some_and(|last| last.end <= self.plan.batches())
    }

    pub fn batches(&self) -> Batches {
        Batches::from_runs(self.batches.clone()).expect("it is checked as it is read")
    }

    /// The offsets that are still to be learnt.
    pub fn offsets(&self) -> OffsetSet {
        self.plan.offsets_of(&self.batches())
    }

    /// What is left of it while the coordinator has these numbers `remaining`.
    pub fn rest(&self, remaining: &Batches) -> Round {
        let mut batches = self.batches();
        for (number, batch) in (0..).zip(self.batches().iter()) {
            if !remaining.contains(number) {
                batches.remove(batch);
            }
        }
        Round { batches: batches.runs().to_vec(), ..self.clone() }
    }
}

/// `None` unless the checkpoint has followed a topic.
pub(super) fn position_in(checkpoint: &Checkpoint) -> Option<&TopicPosition> {
    checkpoint.manifest.followed.as_ref()?.kafka.as_ref()
}

pub(super) fn half_learnt_round(checkpoint: &Checkpoint) -> Result<Option<Round>, Error> {
    let Some(stored) = position_in(checkpoint).and_then(|position| position.round.clone()) else {
        return Ok(None);
    };
    match serde_json::from_value(stored).ok().filter(Round::is_consistent) {
        Some(round) => Ok(Some(round)),
        None => Err(checkpoint.folder.damaged("manifest.json", "its round is not whole").into()),
    }
}

/// The first of `portions` that the checkpoint has come past the start of.
pub(super) fn first_learnt<'a>(
    checkpoint: &Checkpoint,
    portions: &'a [Portion],
) -> Result<Option<&'a Portion>, Error> {
    let Some(position) = position_in(checkpoint) else { return Ok(None) };
    let round = half_learnt_round(checkpoint)?;
    let reached = round.as_ref().map_or(&position.offsets, |round| &round.ends);
    let to_come = round.as_ref().map(Round::offsets).unwrap_or_default();
    Ok(portions.iter().find(|portion| {
        let Portion::Offsets { partition, offsets, .. } = portion else { return false };
        let end = offsets.end.min(reached.get(partition).copied().unwrap_or(0));
        offsets.start < end && !to_come.outside(*partition, offsets.start..end).is_empty()
    }))
}
