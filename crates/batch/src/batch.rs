//! Samples, column by column.

use std::ops::Range;

/// One sparse feature. The samples `[7, 9]`, `[]` and `[7]` are:
///
/// ```text
/// ids       7 9 7
/// segments  0   2 2 3
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Sparse {
    pub ids: Vec<u64>,
    /// Each id's weight, or nothing when all are 1. In a sequence, 0 marks a position with no id.
    pub values: Vec<f32>,
    /// Sample `s` owns the ids from `segments[s]` up to `segments[s + 1]`.
    pub segments: Vec<u32>,
}

impl Default for Sparse {
    fn default() -> Self {
        Sparse { ids: Vec::new(), values: Vec::new(), segments: vec![0] }
    }
}

impl Sparse {
    /// The positions of these samples' ids.
    #[inline]
    pub fn span(&self, samples: Range<usize>) -> Range<usize> {
        self.segments[samples.start] as usize..self.segments[samples.end] as usize
    }

    #[inline]
    pub fn value(&self, position: usize) -> f32 {
        self.values.get(position).copied().unwrap_or(1.0)
    }

    /// Adds an id to the sample that [`Sparse::end_sample`] will close.
    #[inline]
    pub fn push(&mut self, id: u64, value: f32) {
        if value != 1.0 || !self.values.is_empty() {
            self.values.resize(self.ids.len(), 1.0);
            self.values.push(value);
        }
        self.ids.push(id);
    }

    #[inline]
    pub fn end_sample(&mut self) {
        self.segments.push(self.ids.len() as u32);
    }

    /// Whether each sample has exactly one id.
    pub fn is_single(&self) -> bool {
        self.segments
            .iter()
            .zip(0..)
            .fold(true, |single, (&start, sample)| single & (start == sample))
    }

    pub(crate) fn append(&mut self, other: &Sparse, samples: Range<usize>) {
        let span = other.span(samples.clone());
        let shift = (self.ids.len() as u32).wrapping_sub(span.start as u32);
        let ends = &other.segments[samples.start + 1..=samples.end];
        self.segments.extend(ends.iter().map(|end| end.wrapping_add(shift)));
        if !other.values.is_empty() {
            self.values.resize(self.ids.len(), 1.0);
            self.values.extend_from_slice(&other.values[span.clone()]);
        } else if !self.values.is_empty() {
            self.values.resize(self.ids.len() + span.len(), 1.0);
        }
        self.ids.extend_from_slice(&other.ids[span]);
    }

    fn reorder(&mut self, order: &[u32]) {
        if self.values.is_empty() && self.is_single() {
            self.ids = order.iter().map(|&sample| self.ids[sample as usize]).collect();
            return;
        }
        let mut reordered = Sparse { ids: Vec::with_capacity(self.ids.len()), ..Sparse::default() };
        reordered.segments.reserve_exact(order.len());
        for &sample in order {
            reordered.append(self, sample as usize..sample as usize + 1);
        }
        *self = reordered;
    }
}

/// A fixed number of floats for each sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dense {
    pub width: usize,
    pub values: Vec<f32>,
}

impl Dense {
    #[inline]
    pub fn samples(&self, samples: Range<usize>) -> &[f32] {
        &self.values[samples.start * self.width..samples.end * self.width]
    }

    fn append(&mut self, other: &Dense, samples: Range<usize>) {
        self.width = other.width;
        self.values.extend_from_slice(other.samples(samples));
    }

    fn reorder(&mut self, order: &[u32]) {
        let samples = order.iter().map(|&sample| sample as usize);
        self.values = match self.width {
            1 => samples.map(|sample| self.values[sample]).collect(),
            _ => samples.flat_map(|sample| self.samples(sample..sample + 1)).copied().collect(),
        };
    }
}

/// Features are in the model's order, and the rest in its tasks' order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub rows: usize,
    pub sparse: Vec<Sparse>,
    pub dense: Vec<Dense>,
    /// NaN where a row has no label. There are none when only scoring.
    pub labels: Vec<Dense>,
    /// Sample weights, zero wide for a task that has none.
    pub weights: Vec<Dense>,
    /// At most one id for each row, for GAUC or retrieval. There are none where nothing needs them.
    pub groups: Vec<Sparse>,
}

impl Batch {
    /// How many ids these rows have, in all features.
    pub fn ids(&self, rows: Range<usize>) -> usize {
        self.sparse.iter().map(|sparse| sparse.span(rows.clone()).len()).sum()
    }

    /// For each task, the rows that have no label at all.
    pub fn null_labels(&self) -> Vec<u64> {
        let count = |labels: &Dense| {
            labels
                .values
                .chunks(labels.width)
                .filter(|row| row.iter().all(|label| label.is_nan()))
                .count()
        };
        self.labels.iter().map(|labels| count(labels) as u64).collect()
    }

    /// Leaves no rows, and keeps the memory.
    pub fn clear(&mut self) {
        self.rows = 0;
        for sparse in self.sparse.iter_mut().chain(&mut self.groups) {
            sparse.ids.clear();
            sparse.values.clear();
            sparse.segments.truncate(1);
        }
        let numbers = self.dense.iter_mut().chain(&mut self.labels).chain(&mut self.weights);
        numbers.for_each(|dense| dense.values.clear());
    }

    /// Adds some rows of a batch that has the same features.
    pub fn append(&mut self, other: &Batch, rows: Range<usize>) {
        fn pairs<'a, T: Default>(
            to: &'a mut Vec<T>,
            from: &'a [T],
        ) -> impl Iterator<Item = (&'a mut T, &'a T)> {
            to.resize_with(from.len(), T::default);
            to.iter_mut().zip(from)
        }
        self.rows += rows.len();
        pairs(&mut self.sparse, &other.sparse)
            .chain(pairs(&mut self.groups, &other.groups))
            .for_each(|(to, from)| to.append(from, rows.clone()));
        pairs(&mut self.dense, &other.dense)
            .chain(pairs(&mut self.labels, &other.labels))
            .chain(pairs(&mut self.weights, &other.weights))
            .for_each(|(to, from)| to.append(from, rows.clone()));
    }

    /// Makes row `order[r]` row `r`. `order` is a permutation.
    pub fn reorder(&mut self, order: &[u32]) {
        assert_eq!(order.len(), self.rows);
        self.sparse.iter_mut().chain(&mut self.groups).for_each(|sparse| sparse.reorder(order));
        let numbers = self.dense.iter_mut().chain(&mut self.labels).chain(&mut self.weights);
        numbers.for_each(|dense| dense.reorder(order));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(samples: &[&[(u64, f32)]]) -> Batch {
        let mut sparse = Sparse::default();
        for sample in samples {
            sample.iter().for_each(|&(id, value)| sparse.push(id, value));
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
        let (plain, weighted) =
            (batch(&[&[(1, 1.0)], &[(2, 1.0), (3, 1.0)]]), batch(&[&[], &[(4, 0.5)]]));
        let mut all = Batch::default();
        all.append(&plain, 1..2);
        all.append(&weighted, 0..2);
        all.append(&plain, 0..1);
        all.reorder(&[3, 1, 0, 2]);
        assert_eq!(all, batch(&[&[(1, 1.0)], &[], &[(2, 1.0), (3, 1.0)], &[(4, 0.5)]]));
    }
}
