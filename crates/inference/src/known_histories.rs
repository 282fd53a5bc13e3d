//! Takes the items that a next-item model knows nothing of out of its histories. Training has never
//! shown it a vector of zeros, and one in the last position would decide the whole list.

use xdl_batch::{Batch, Dense, Sparse, Unique};
use xdl_executor::Inputs;
use xdl_spec::Transform;

use crate::Network;
use crate::retrieval::is_known;

pub(crate) struct KnownHistories {
    batch: Batch,
    unique: Unique,
}

impl KnownHistories {
    /// `None` if there is nothing to take out. `unseen` says for each table's distinct ids whether they
    /// have no row.
    pub fn new(network: &Network, inputs: Inputs, unseen: &[Vec<bool>]) -> Option<KnownHistories> {
        let model = &*network.model;
        let task = model.recommending().filter(|task| task.predicts_next_item())?;
        let feature = task.predicted_sequence()?;
        let history = &inputs.batch.sparse[feature];
        let stays = |at| history.value(at) == 0.0 || is_known(model, inputs, unseen, feature, at);
        let stays: Vec<bool> = (0..history.ids.len()).map(stays).collect();
        if !stays.contains(&false) {
            return None;
        }

        let mut known =
            KnownHistories { batch: inputs.batch.clone(), unique: inputs.unique.clone() };
        let group = network.graph.paired_sequences.iter().find(|group| group.contains(&feature));
        for &own in group.unwrap_or(&vec![feature]) {
            known.batch.sparse[own] = remaining(&inputs.batch.sparse[own], &stays);
            let mut stays = stays.iter();
            known.unique.slots[own].retain(|_| stays.next() == Some(&true));
        }
        for (spec, gaps) in model.dense.iter().zip(&mut known.batch.dense) {
            if spec.transform == Transform::Gaps {
                close_gaps(gaps, spec.offset as f32, history, &stays);
            }
        }
        Some(known)
    }

    pub fn in_place_of<'a>(&'a self, inputs: Inputs<'a>) -> Inputs<'a> {
        Inputs { batch: &self.batch, unique: &self.unique, ..inputs }
    }
}

fn remaining(sequence: &Sparse, stays: &[bool]) -> Sparse {
    let mut kept = Sparse::default();
    for sample in 0..sequence.segments.len() - 1 {
        for at in sequence.span(sample..sample + 1).filter(|&at| stays[at]) {
            kept.push(sequence.ids[at], sequence.value(at));
        }
        kept.end_sample();
    }
    kept
}

/// The gap before a position that goes is added to the next one's. Every gap includes `offset`.
fn close_gaps(gaps: &mut Dense, offset: f32, history: &Sparse, stays: &[bool]) {
    let samples = 0..history.segments.len() - 1;
    for (sample, own) in samples.zip(gaps.values.chunks_mut(gaps.width)) {
        let positions = history.span(sample..sample + 1);
        let timed = positions.len().min(own.len());
        let stays = &stays[positions.end - timed..positions.end];
        let mut closed = Vec::with_capacity(timed);
        let mut carried = 0.0;
        for (&gap, &stays) in own[own.len() - timed..].iter().zip(stays) {
            if stays {
                closed.push(gap + std::mem::take(&mut carried));
            } else {
                carried += gap - offset;
            }
        }
        let (unused, used) = own.split_at_mut(own.len() - closed.len());
        unused.fill(0.0);
        used.copy_from_slice(&closed);
    }
}
