//! How the servers make a synchronous step without waiting for the coordinator's commit.

use crate::version::Commit;

/// The coordinator's leave to commit a step, which a worker passes on with its push.
///
/// A server that holds all of the step's pushes, each with a mandate, makes the commit that the
/// coordinator is bound to make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mandate {
    /// The step's batches, in rising order.
    pub batches: Vec<u64>,
    /// A step with fewer rows counts for less, as [`step_weight`] says.
    pub least_samples: u64,
}

impl Mandate {
    /// The step's commit, if its batches have so many rows in all.
    pub fn commit(&self, samples: u64) -> Commit {
        Commit { batches: self.batches.clone(), scale: step_weight(samples, self.least_samples) }
    }
}

/// What a step's mean gradient is multiplied by. The mean of an epoch's last few rows is mostly
/// noise, so a step with fewer than `least_samples` rows counts only for its share of them.
pub fn step_weight(samples: u64, least_samples: u64) -> f32 {
    if samples < least_samples { samples as f32 / least_samples as f32 } else { 1.0 }
}
