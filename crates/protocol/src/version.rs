//! Which weights a request is about.

use std::ops::Range;

/// The weights after `step` steps of one generation.
///
/// It carries the commit that led to it, so that every request brings a server up to date, and no
/// commit needs a message of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    pub generation: u64,
    pub step: u64,
    /// There is none in the asynchronous modes, and none at the step that was restored.
    pub commit: Option<Commit>,
    /// This generation's last merge, which a server also applies on first sight.
    pub merge: Option<Merge>,
}

/// A synchronous step: the weights move by the average gradient of these pushed batches.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    /// The batches' numbers, in rising order.
    pub batches: Vec<u64>,
    /// The factor by which clipping, or a short step, multiplies the gradient.
    pub scale: f32,
}

/// The dense weights become the weighted average of the replicas that workers have contributed.
#[derive(Clone, Debug, PartialEq)]
pub struct Merge {
    /// Counts the merges of a generation, from 1.
    pub number: u64,
    pub weights: Vec<MergeWeight>,
}

/// One worker's share of a merge's average.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MergeWeight {
    pub worker: usize,
    pub share: f32,
}

/// One update of the server towers, by the gradients of some steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TowerUpdate {
    pub steps: Range<u64>,
    /// About how many updates the server towers have had before this one.
    pub earlier_updates: u64,
}
