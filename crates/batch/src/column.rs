//! The two kinds of column in a batch: lists of ids, and fixed numbers of floats.

use std::ops::Range;

/// A list of ids for each sample. The samples `[7, 9]`, `[]` and `[7]` are:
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

    /// A sample's first id, if it has any.
    #[inline]
    pub fn first_id(&self, sample: usize) -> Option<u64> {
        self.ids[self.span(sample..sample + 1)].first().copied()
    }

    /// The weight of the id at this position.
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
        // With no early exit, the comparison compiles to vectors.
        self.segments
            .iter()
            .zip(0..)
            .fold(true, |single, (&start, sample)| single & (start == sample))
    }

    /// How many samples have no id.
    pub fn empty_samples(&self) -> usize {
        let spans = self.segments.iter().zip(&self.segments[1..]);
        if self.values.is_empty() {
            return spans.filter(|(start, end)| start == end).count();
        }
        let values = spans.map(|(&start, &end)| &self.values[start as usize..end as usize]);
        values.filter(|values| values.iter().all(|&value| value == 0.0)).count()
    }

    pub(crate) fn clear(&mut self) {
        self.ids.clear();
        self.values.clear();
        self.segments.truncate(1);
    }

    /// Adds some samples of another.
    #[inline]
    pub fn append(&mut self, other: &Sparse, samples: Range<usize>) {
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

    pub(crate) fn reorder(&mut self, order: &[u32]) {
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
    /// `[samples, width]`.
    pub values: Vec<f32>,
}

impl Dense {
    /// How many samples have no other number than `value`.
    pub fn samples_of_only(&self, value: f32) -> usize {
        let samples = self.values.chunks(self.width.max(1));
        samples.filter(|sample| sample.iter().all(|&own| own == value)).count()
    }

    #[inline]
    pub fn samples(&self, samples: Range<usize>) -> &[f32] {
        &self.values[samples.start * self.width..samples.end * self.width]
    }

    pub(crate) fn clear(&mut self) {
        self.values.clear();
    }

    /// Adds some samples of another.
    #[inline]
    pub fn append(&mut self, other: &Dense, samples: Range<usize>) {
        self.width = other.width;
        self.values.extend_from_slice(other.samples(samples));
    }

    pub(crate) fn reorder(&mut self, order: &[u32]) {
        let samples = order.iter().map(|&sample| sample as usize);
        self.values = if self.width == 1 {
            samples.map(|sample| self.values[sample]).collect()
        } else {
            samples.flat_map(|sample| self.samples(sample..sample + 1)).copied().collect()
        };
    }
}
