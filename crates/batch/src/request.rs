//! Rows to be scored, some of whose features are given once for many of them.

use std::ops::Range;

use crate::{Batch, Dense, Sparse};

/// Which features hold one sample for each group of rows, such as a user's for all candidates.
#[derive(Clone, Debug, PartialEq)]
pub struct Shared {
    /// For each sparse feature, whether it is shared.
    pub sparse: Vec<bool>,
    /// For each dense feature, whether it is shared.
    pub dense: Vec<bool>,
    /// For each row, its group. Groups count up from 0.
    pub groups: Vec<u32>,
}

impl Shared {
    pub fn group_count(&self) -> usize {
        self.groups.last().map_or(0, |&last| last as usize + 1)
    }
}

/// In `batch`, a shared feature has a sample for each group, and any other one for each row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub batch: Batch,
    pub shared: Option<Shared>,
}

impl Request {
    /// How many ids it has, with those of a shared feature counted again for each row of their group.
    pub fn spread_ids(&self) -> usize {
        let mut ids = 0;
        for (feature, sparse) in self.batch.sparse.iter().enumerate() {
            match &self.shared {
                Some(shared) if shared.sparse[feature] => {
                    for &group in &shared.groups {
                        ids += sparse.span(group as usize..group as usize + 1).len();
                    }
                }
                _ => ids += sparse.ids.len(),
            }
        }
        ids
    }

    /// Some of its rows, of which there must be at least one, with what those share.
    pub fn slice(&self, rows: Range<usize>) -> Request {
        let mut shared = None;
        let mut groups = 0..0;
        if let Some(whole) = &self.shared {
            let first = whole.groups[rows.start];
            let part = Shared {
                sparse: whole.sparse.clone(),
                dense: whole.dense.clone(),
                groups: whole.groups[rows.clone()].iter().map(|group| group - first).collect(),
            };
            groups = first as usize..first as usize + part.group_count();
            shared = Some(part);
        }
        let samples = |is_shared: bool| if is_shared { groups.clone() } else { rows.clone() };

        let mut batch = Batch { rows: rows.len(), ..Batch::default() };
        for (feature, whole) in self.batch.sparse.iter().enumerate() {
            let is_shared = shared.as_ref().is_some_and(|shared| shared.sparse[feature]);
            let mut part = Sparse::default();
            part.append(whole, samples(is_shared));
            batch.sparse.push(part);
        }
        for (feature, whole) in self.batch.dense.iter().enumerate() {
            let is_shared = shared.as_ref().is_some_and(|shared| shared.dense[feature]);
            let values = whole.samples(samples(is_shared)).to_vec();
            batch.dense.push(Dense { width: whole.width, values });
        }
        Request { batch, shared }
    }

    /// Whether both share the same features, so that one can be appended to the other.
    pub fn is_like(&self, other: &Request) -> bool {
        match (&self.shared, &other.shared) {
            (Some(ours), Some(theirs)) => {
                ours.sparse == theirs.sparse && ours.dense == theirs.dense
            }
            (None, None) => true,
            _ => false,
        }
    }

    pub fn append(&mut self, other: &Request) {
        assert!(self.is_like(other), "requests that share different features");
        self.batch.rows += other.batch.rows;
        for (to, from) in self.batch.sparse.iter_mut().zip(&other.batch.sparse) {
            to.append(from, 0..from.segments.len() - 1);
        }
        for (to, from) in self.batch.dense.iter_mut().zip(&other.batch.dense) {
            to.values.extend_from_slice(&from.values);
        }
        if let (Some(to), Some(from)) = (&mut self.shared, &other.shared) {
            let first = to.group_count() as u32;
            to.groups.extend(from.groups.iter().map(|group| first + group));
        }
    }
}
