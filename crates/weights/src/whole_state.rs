//! The dense weights with their optimiser state and their average, as they go between the servers and
//! a worker that keeps all three on its device.
//!
//! ```text
//! whole    for each partition:  | weights | states | running statistics | average |
//! flat     | all weights and running statistics | each state, for all weights | all averages |
//! ```
//!
//! The whole form can be cut between servers, and the flat one is what a device computes with.

use crate::dense::DenseWeights;

impl DenseWeights {
    pub fn export_whole(&self) -> Vec<f32> {
        let mut whole = Vec::new();
        for block in &self.blocks {
            whole.extend_from_slice(&block.values);
            whole.extend(block.average.iter().flatten());
        }
        whole
    }

    pub fn import_whole(&mut self, mut whole: &[f32]) {
        for block in &mut self.blocks {
            fill(&mut block.values, &mut whole);
            fill(block.average.as_deref_mut().unwrap_or_default(), &mut whole);
        }
    }

    /// It must hold all partitions.
    pub fn export_flat(&self) -> Vec<f32> {
        let mut flat = Vec::new();
        self.export(false, &mut flat);
        for state in 1..=self.states.len() {
            for block in &self.blocks {
                flat.extend_from_slice(&block.values[state * block.trained..][..block.trained]);
            }
        }
        for block in &self.blocks {
            flat.extend(block.average.iter().flatten());
        }
        flat
    }

    pub fn import_flat(&mut self, flat: &[f32]) {
        let (weights, mut rest) = flat.split_at(self.layout.floats());
        self.import(false, weights);
        for state in 1..=self.states.len() {
            for block in &mut self.blocks {
                fill(&mut block.values[state * block.trained..][..block.trained], &mut rest);
            }
        }
        for block in &mut self.blocks {
            fill(block.average.as_deref_mut().unwrap_or_default(), &mut rest);
        }
    }

    /// For each trained weight, which of [`DenseWeights::updates`] it takes. It is empty if all
    /// take the first.
    pub fn ages(&self) -> Vec<i64> {
        let cohorts = || self.blocks.iter().flat_map(|block| &block.cohorts);
        if cohorts().all(|(_, age)| *age == 0) {
            return Vec::new();
        }
        cohorts().flat_map(|(part, age)| std::iter::repeat_n(*age as i64, part.len())).collect()
    }
}

/// Moves the first of `values` into `own`.
fn fill(own: &mut [f32], values: &mut &[f32]) {
    own.copy_from_slice(values.split_off(..own.len()).expect("as many as were exported"));
}
