//! Makes a batch of rows from several blocks, with what its requests share kept once.

use std::ops::Range;

use xdl_batch::{Batch, Dense, Shared, Sparse, TaskTargets};
use xdl_spec::limits;

use super::block::{BlockRows, Feature, RequestBlock};
use super::choice::{Variation, choose, first_rows, most_changes};
use super::runs::run_starts;
use crate::encoding::{Encoder, FEWER_IDS, too_many_ids};
use crate::error::Error;

/// Adjacent rows of the batch that lie in one block, and in one group if that has any.
struct Part<'a> {
    block: &'a RequestBlock,
    /// They are counted in the block.
    rows: Range<usize>,
    group: usize,
    /// Its first row's place in the batch.
    offset: usize,
}

impl Part<'_> {
    #[inline]
    fn shares(&self, feature: Feature) -> bool {
        feature.is_shared(self.block.shared.as_ref())
    }

    /// The block's samples of a feature: one for all of its rows, or one for each.
    #[inline]
    fn samples(&self, feature: Feature) -> Range<usize> {
        if self.shares(feature) { self.group..self.group + 1 } else { self.rows.clone() }
    }

    /// The ids of a feature in all of its rows.
    #[inline]
    fn ids(&self, feature: Feature) -> usize {
        let Feature::Sparse(index) = feature else { return 0 };
        let stored = self.block.batch.sparse[index].span(self.samples(feature)).len();
        if self.shares(feature) { stored * self.rows.len() } else { stored }
    }
}

fn parts_of<'a>(sources: &[BlockRows<'a>]) -> Vec<Part<'a>> {
    let mut parts = Vec::with_capacity(sources.len());
    let mut offset = 0;
    for &BlockRows { block, ref rows } in sources {
        let mut first = rows.start;
        while first < rows.end {
            let mut part = Part { block, rows: first..rows.end, group: 0, offset };
            if let Some(Shared { groups, .. }) = &block.shared {
                let group = groups[first];
                let length = groups[first..rows.end].partition_point(|&own| own == group);
                part.rows.end = first + length;
                part.group = group as usize;
            }
            first = part.rows.end;
            offset += part.rows.len();
            parts.push(part);
        }
    }
    parts
}

/// One sample of a block, in any feature.
#[derive(Clone, Copy)]
struct Sample<'a> {
    batch: &'a Batch,
    at: usize,
}

/// Whether a feature is the same in two samples, bit for bit.
#[inline]
fn are_equal(feature: Feature, a: Sample, b: Sample) -> bool {
    match feature {
        Feature::Sparse(index) => {
            let ours = &a.batch.sparse[index];
            let theirs = &b.batch.sparse[index];
            let our_span = ours.span(a.at..a.at + 1);
            let their_span = theirs.span(b.at..b.at + 1);
            let is_equal = |(a, b): (usize, usize)| {
                ours.ids[a] == theirs.ids[b] && ours.value(a).to_bits() == theirs.value(b).to_bits()
            };
            our_span.len() == their_span.len() && our_span.zip(their_span).all(is_equal)
        }
        Feature::Dense(index) => {
            let ours = a.batch.dense[index].samples(a.at..a.at + 1);
            let theirs = b.batch.dense[index].samples(b.at..b.at + 1);
            ours.iter().zip(theirs).all(|(a, b)| a.to_bits() == b.to_bits())
        }
    }
}

/// The rows in which a feature changes within a request, as [`Variation`] has them.
fn changes(parts: &[Part], feature: Feature, starts: &[bool]) -> Vec<u32> {
    let mut changes = Vec::new();
    let mut before = None;
    for part in parts {
        for (row, at) in (part.offset..).zip(part.samples(feature)) {
            let own = Sample { batch: &part.block.batch, at };
            if !starts[row] && before.is_some_and(|before| !are_equal(feature, before, own)) {
                changes.push(row as u32);
            }
            before = Some(own);
        }
        if changes.len() > most_changes(starts.len()) {
            break;
        }
    }
    changes
}

#[inline]
fn append(batch: &mut Batch, feature: Feature, from: &Part, samples: Range<usize>) {
    let from = &from.block.batch;
    match feature {
        Feature::Sparse(index) => batch.sparse[index].append(&from.sparse[index], samples),
        Feature::Dense(index) => batch.dense[index].append(&from.dense[index], samples),
    }
}

/// Copies a feature's sample for each row.
fn copy_rows(batch: &mut Batch, feature: Feature, parts: &[Part]) {
    for part in parts {
        let copies = if part.shares(feature) { part.rows.len() } else { 1 };
        for _ in 0..copies {
            append(batch, feature, part, part.samples(feature));
        }
    }
}

/// Copies a feature's sample for each of the batch's rising rows `firsts`.
fn copy_firsts(batch: &mut Batch, feature: Feature, parts: &[Part], firsts: &[u32]) {
    let mut firsts = firsts.iter().map(|&row| row as usize).peekable();
    for part in parts {
        while let Some(row) = firsts.next_if(|&row| row < part.offset + part.rows.len()) {
            let own = part.rows.start + row - part.offset;
            let at = if part.shares(feature) { part.group } else { own };
            append(batch, feature, part, at..at + 1);
        }
    }
}

/// Fills `batch` with these rows in order, and returns what it shares.
pub(crate) fn gather(
    encoder: &Encoder,
    sources: &[BlockRows],
    batch: &mut Batch,
) -> Result<Option<Shared>, Error> {
    let model = &encoder.model;
    let parts = parts_of(sources);
    let sparse = (0..model.sparse.len()).map(Feature::Sparse);
    let ids_of = |feature| parts.iter().map(|part| part.ids(feature)).sum::<usize>();
    let ids: Vec<usize> = sparse.clone().map(ids_of).collect();
    if ids.iter().sum::<usize>() > limits::BATCH_IDS {
        return Err(Error::new(too_many_ids(), FEWER_IDS));
    }

    let mut requests = Vec::new();
    for BlockRows { block, rows } in sources {
        requests.extend_from_slice(&block.requests[rows.clone()]);
    }
    let starts = run_starts(&requests);
    let shared = choose(encoder, &starts, |feature| {
        let ids = if let Feature::Sparse(index) = feature { ids[index] } else { 0 };
        Variation { ids, changes: changes(&parts, feature, &starts) }
    });
    let firsts = shared.as_ref().map(first_rows).unwrap_or_default();

    batch.clear();
    batch.rows = requests.len();
    batch.sparse.resize_with(model.sparse.len(), Sparse::default);
    batch.dense.resize_with(model.dense.len(), Dense::default);
    for feature in sparse.chain((0..model.dense.len()).map(Feature::Dense)) {
        if feature.is_shared(shared.as_ref()) {
            copy_firsts(batch, feature, &parts, &firsts);
        } else {
            copy_rows(batch, feature, &parts);
        }
    }
    // A block has weights if any of its rows has, and the batch must not show which block it was.
    for sparse in &mut batch.sparse {
        if sparse.values.iter().all(|&value| value == 1.0) {
            sparse.values.clear();
        }
    }
    for BlockRows { block, rows } in sources {
        batch.targets.resize_with(block.batch.targets.len(), TaskTargets::default);
        for (to, from) in batch.targets.iter_mut().zip(&block.batch.targets) {
            to.append(from, rows.clone());
        }
    }
    Ok(shared)
}
