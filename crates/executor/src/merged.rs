//! A chunk's sequence with each sample's equal positions merged into one, which has their count.
//!
//! ```text
//! ids   7 9 7 7 | 9 4        ids      7 9 | 9 4
//!                       ->   counts   3 1 | 1 1
//! ```
//!
//! A merged position's value is that of each of its copies, and its gradient is the sum of theirs.

use std::ops::Range;

use crate::inputs::Inputs;

/// Far more than a sample usually has positions. Two that collide are only left unmerged.
const BUCKET_BITS: u32 = 10;

#[derive(Default)]
pub(crate) struct MergedSequence {
    /// For each of the features that pair up in it.
    pub features: Vec<MergedFeature>,
    /// Where each sample's positions start, and where the last one's end.
    pub bounds: Vec<u32>,
    pub counts: Vec<f32>,
    /// For each position, where its first copy is in the batch.
    firsts: Vec<u32>,
    /// For each of the chunk's positions in the batch.
    hashes: Vec<u32>,
}

#[derive(Default)]
pub(crate) struct MergedFeature {
    pub feature: usize,
    pub slots: Vec<u32>,
    /// Each position's weight, or nothing when all are 1.
    pub weights: Vec<f32>,
}

impl MergedSequence {
    pub fn set(&mut self, inputs: Inputs, features: &[usize], samples: Range<usize>) {
        self.find_firsts(inputs, features, samples);
        self.features.resize_with(features.len(), MergedFeature::default);
        for (merged, &feature) in self.features.iter_mut().zip(features) {
            let firsts = || self.firsts.iter().map(|&position| position as usize);
            let slots = &inputs.unique.slots[feature];
            let weights = &inputs.batch.sparse[feature].values;
            merged.feature = feature;
            merged.slots.clear();
            merged.slots.extend(firsts().map(|position| slots[position]));
            merged.weights.clear();
            if !weights.is_empty() {
                merged.weights.extend(firsts().map(|position| weights[position]));
            }
        }
    }

    fn find_firsts(&mut self, inputs: Inputs, features: &[usize], samples: Range<usize>) {
        let sparse = &inputs.batch.sparse[features[0]];
        let span = sparse.span(samples.clone());
        self.hashes.clear();
        self.hashes.resize(span.len(), 0);
        for &feature in features {
            let slots = &inputs.unique.slots[feature][span.clone()];
            for (hash, slot) in self.hashes.iter_mut().zip(slots) {
                *hash = (hash.rotate_left(16) ^ slot).wrapping_mul(0x9e37_79b1);
            }
        }
        let are_equal = |a: usize, b: usize| {
            features.iter().all(|&feature| {
                let (sparse, slots) =
                    (&inputs.batch.sparse[feature], &inputs.unique.slots[feature]);
                slots[a] == slots[b] && sparse.value(a) == sparse.value(b)
            })
        };

        self.firsts.clear();
        self.counts.clear();
        self.bounds.clear();
        self.bounds.push(0);
        // For each hash, where the last merged position that had it ends.
        let mut ends = [0u32; 1 << BUCKET_BITS];
        for sample in samples {
            let start = self.firsts.len();
            for position in sparse.span(sample..sample + 1) {
                let bucket = self.hashes[position - span.start] >> (u32::BITS - BUCKET_BITS);
                let end = &mut ends[bucket as usize];
                let last = *end as usize;
                if last > start && are_equal(self.firsts[last - 1] as usize, position) {
                    self.counts[last - 1] += 1.0;
                } else {
                    self.firsts.push(position as u32);
                    self.counts.push(1.0);
                    *end = self.firsts.len() as u32;
                }
            }
            self.bounds.push(self.firsts.len() as u32);
        }
    }
}
