//! Rows to be scored, some of whose features are given once for many of them.

use std::ops::Range;

use crate::{Batch, Dense, Sparse};

/// Which features hold one sample for each group of rows, such as a user's for all candidates.
#[derive(Clone, Debug, PartialEq)]
pub struct Shared {
    pub sparse: Vec<bool>,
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
    /// Its ids, with those of a shared feature counted again for each row of their group.
    pub fn spread_ids(&self) -> usize {
        let ids = |(feature, sparse): (usize, &Sparse)| match &self.shared {
            Some(shared) if shared.sparse[feature] => {
                let groups = shared.groups.iter().map(|&group| group as usize);
                groups.map(|group| sparse.span(group..group + 1).len()).sum()
            }
            _ => sparse.ids.len(),
        };
        self.batch.sparse.iter().enumerate().map(ids).sum()
    }

    /// Some of its rows, of which there must be at least one, with what those share.
    pub fn slice(&self, rows: Range<usize>) -> Request {
        let mut shared = self.shared.as_ref().map(|shared| Shared {
            sparse: shared.sparse.clone(),
            dense: shared.dense.clone(),
            groups: shared.groups[rows.clone()].to_vec(),
        });
        let mut groups = 0..0;
        if let Some(shared) = &mut shared {
            let first = shared.groups[0];
            shared.groups.iter_mut().for_each(|group| *group -= first);
            groups = first as usize..first as usize + shared.group_count();
        }
        let samples = |is_shared: bool| if is_shared { groups.clone() } else { rows.clone() };

        let mut batch = Batch { rows: rows.len(), ..Batch::default() };
        for (at, whole) in self.batch.sparse.iter().enumerate() {
            let mut part = Sparse::default();
            part.append(whole, samples(shared.as_ref().is_some_and(|shared| shared.sparse[at])));
            batch.sparse.push(part);
        }
        for (at, whole) in self.batch.dense.iter().enumerate() {
            let own = samples(shared.as_ref().is_some_and(|shared| shared.dense[at]));
            batch.dense.push(Dense { width: whole.width, values: whole.samples(own).to_vec() });
        }
        Request { batch, shared }
    }

    /// Whether both share the same features, so that one can be appended to the other.
    pub fn is_like(&self, other: &Request) -> bool {
        let [ours, theirs] = [self, other]
            .map(|request| request.shared.as_ref().map(|shared| (&shared.sparse, &shared.dense)));
        ours == theirs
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
