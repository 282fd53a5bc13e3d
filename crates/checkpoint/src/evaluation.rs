//! What a checkpoint keeps of its data and its evaluation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// From this share on, a feature has "nearly" no values, or no known ones.
const NEARLY_ALL: f64 = 0.95;

/// Each task's metrics. An undefined one is `None`.
pub type Metrics = BTreeMap<String, BTreeMap<String, Option<f64>>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curves {
    /// The shares of the negatives and of the positives that score above a falling threshold.
    pub roc: Vec<[f32; 2]>,
    /// The mean score and the mean label, in groups of equal weight by rising score.
    pub calibration: Vec<[f32; 2]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FeatureStats {
    /// The share of a sample of the training rows that has no value.
    pub null_share: f64,
    /// The mean number of values in a row of that sample.
    pub mean_length: f64,
    /// The share of the ids in the evaluated rows that have no row in their table.
    pub unseen_share: Option<f64>,
    /// Of a dense feature, the share of that sample that reads as its default, null or not.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_share: Option<f64>,
}

/// Whether so many unseen ids make a feature all but useless.
pub fn is_nearly_all(share: f64) -> bool {
    share >= NEARLY_ALL
}

impl FeatureStats {
    /// Why the feature seems to be of no use, and what to look at.
    pub fn warning(&self) -> Option<String> {
        match self.unseen_share {
            _ if self.null_share >= NEARLY_ALL => Some(format!(
                "is null in {:.1}% of the training rows; check its column, or remove it",
                100.0 * self.null_share
            )),
            Some(share) if share >= NEARLY_ALL => Some(format!(
                "has no row for {:.1}% of its ids in evaluation; check that both sets spell them alike, or remove it",
                100.0 * share
            )),
            _ => None,
        }
    }
}

/// What an output's logit is multiplied by, and what is then added, before it becomes a score.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub scale: f32,
    pub shift: f32,
}

/// For each task, the calibration of each of its outputs.
pub type Calibrations = BTreeMap<String, Vec<Calibration>>;
