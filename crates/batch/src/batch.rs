//! Samples, column by column.

use std::ops::Range;

use crate::column::{Dense, Sparse};
use crate::targets::TaskTargets;

/// Features and tasks are in the model's order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub rows: usize,
    pub sparse: Vec<Sparse>,
    pub dense: Vec<Dense>,
    /// One for each task, or none in a batch that is only scored.
    pub targets: Vec<TaskTargets>,
}

impl Batch {
    /// How many ids these rows have, in all features.
    pub fn ids(&self, rows: Range<usize>) -> usize {
        self.sparse.iter().map(|sparse| sparse.span(rows.clone()).len()).sum()
    }

    /// For each task, how many rows have no label at all.
    pub fn null_labels(&self) -> Vec<u64> {
        self.targets.iter().map(|targets| targets.null_rows() as u64).collect()
    }

    /// Removes all rows, and keeps the memory.
    pub fn clear(&mut self) {
        self.rows = 0;
        for sparse in &mut self.sparse {
            sparse.clear();
        }
        for dense in &mut self.dense {
            dense.clear();
        }
        for targets in &mut self.targets {
            targets.clear();
        }
    }

    /// Adds some rows of a batch that has the same features and tasks.
    pub fn append(&mut self, other: &Batch, rows: Range<usize>) {
        self.rows += rows.len();
        self.sparse.resize_with(other.sparse.len(), Sparse::default);
        for (to, from) in self.sparse.iter_mut().zip(&other.sparse) {
            to.append(from, rows.clone());
        }
        self.dense.resize_with(other.dense.len(), Dense::default);
        for (to, from) in self.dense.iter_mut().zip(&other.dense) {
            to.append(from, rows.clone());
        }
        self.targets.resize_with(other.targets.len(), TaskTargets::default);
        for (to, from) in self.targets.iter_mut().zip(&other.targets) {
            to.append(from, rows.clone());
        }
    }

    /// Moves row `order[r]` to row `r`. `order` is a permutation.
    pub fn reorder(&mut self, order: &[u32]) {
        assert_eq!(order.len(), self.rows);
        for sparse in &mut self.sparse {
            sparse.reorder(order);
        }
        for dense in &mut self.dense {
            dense.reorder(order);
        }
        for targets in &mut self.targets {
            targets.reorder(order);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Candidates, GroundTruth};

    fn batch(samples: &[&[(u64, f32)]]) -> Batch {
        let mut sparse = Sparse::default();
        for sample in samples {
            for &(id, value) in *sample {
                sparse.push(id, value);
            }
            sparse.end_sample();
        }
        let values = samples.iter().flat_map(|sample| [sample.len() as f32, -1.0]).collect();
        Batch {
            rows: samples.len(),
            sparse: vec![sparse],
            dense: vec![Dense { width: 2, values }],
            ..Batch::default()
        }
    }

    #[test]
    fn weighted_and_unweighted_rows_mix_in_any_order() {
        let plain = batch(&[&[(1, 1.0)], &[(2, 1.0), (3, 1.0)]]);
        let weighted = batch(&[&[], &[(4, 0.5)]]);
        let mut all = Batch::default();
        all.append(&plain, 1..2);
        all.append(&weighted, 0..2);
        all.append(&plain, 0..1);
        all.reorder(&[3, 1, 0, 2]);
        assert_eq!(all, batch(&[&[(1, 1.0)], &[], &[(2, 1.0), (3, 1.0)], &[(4, 0.5)]]));
    }

    /// A task with labels and a retrieval task, all of whose targets are the rows' own numbers.
    fn numbered(rows: &[u64]) -> Batch {
        let numbers = Dense { width: 1, values: rows.iter().map(|&row| row as f32).collect() };
        let segments = (0..=rows.len() as u32).collect();
        let ids = Sparse { ids: rows.to_vec(), values: Vec::new(), segments };
        let labelled = TaskTargets {
            truth: GroundTruth::Labels(numbers.clone()),
            weights: Some(numbers.clone()),
            groups: Some(ids.clone()),
        };
        let candidates = Candidates { seen: Some(ids.clone()), ids, log_frequencies: numbers };
        let retrieval =
            TaskTargets { truth: GroundTruth::Candidates(candidates), ..TaskTargets::default() };
        Batch { rows: rows.len(), targets: vec![labelled, retrieval], ..Batch::default() }
    }

    #[test]
    fn targets_of_each_kind_stay_with_their_rows() {
        let mut all = Batch::default();
        all.append(&numbered(&[9]), 0..1);
        all.clear();
        all.append(&numbered(&[1, 2, 3]), 1..3);
        all.append(&numbered(&[4]), 0..1);
        all.reorder(&[2, 0, 1]);
        assert_eq!(all, numbered(&[4, 2, 3]));
    }
}
