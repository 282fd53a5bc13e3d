//! `[gate]`: how far a checkpoint may differ from the last one that passed.

use std::ops::Bound::{Excluded, Included, Unbounded};

use crate::data::Data;
use crate::error::Result;
use crate::keys::{Defaulted, Optional, keys};
use crate::kinds::{Flag, NOT_NEGATIVE, Number};
use crate::model_file::ModelFile;
use crate::section::Section;
use crate::train::Train;

/// A bound that is `None` is the gate's own, which stops only gross damage.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub enabled: bool,
    pub max_loss_increase: Option<f64>,
    pub max_auc_drop: Option<f64>,
    pub max_label_factor: Option<f64>,
    pub max_calibration_factor: Option<f64>,
    pub max_null_increase: Option<f64>,
    pub max_unseen_increase: Option<f64>,
}

impl Default for Gate {
    fn default() -> Gate {
        Gate {
            enabled: true,
            max_loss_increase: None,
            max_auc_drop: None,
            max_label_factor: None,
            max_calibration_factor: None,
            max_null_increase: None,
            max_unseen_increase: None,
        }
    }
}

const FACTOR: Number = Number::new("a factor above 1, such as 1.5", Excluded(1.0), Unbounded);
const SHARE: Number = Number::new("a number from 0 to 1", Included(0.0), Included(1.0));

keys! {
    /// The keys of `[gate]`.
    struct GateKeys {
        /// false lets every checkpoint pass
        enabled: Defaulted<bool> = Flag, default true;
        /// By how much of itself a task's loss may rise: 0.02 is 2%
        max_loss_increase: Optional<f64> = NOT_NEGATIVE;
        /// How far AUC and GAUC may fall on the evaluation rows
        max_auc_drop: Optional<f64> = SHARE;
        /// The factor by which the odds of a label may rise or fall
        max_label_factor: Optional<f64> = FACTOR;
        /// The factor by which the odds of the mean score and the mean label may differ
        max_calibration_factor: Optional<f64> = FACTOR;
        /// How far the share of rows that lack a feature may rise
        max_null_increase: Optional<f64> = SHARE;
        /// How far the share of a feature's ids that have no row may rise
        max_unseen_increase: Optional<f64> = SHARE;
    }
}

pub(crate) fn read_gate(section: &mut Section<GateKeys>) -> Result<Gate> {
    Ok(Gate {
        enabled: section.get(GateKeys::enabled())?,
        max_loss_increase: section.get(GateKeys::max_loss_increase())?,
        max_auc_drop: section.get(GateKeys::max_auc_drop())?,
        max_label_factor: section.get(GateKeys::max_label_factor())?,
        max_calibration_factor: section.get(GateKeys::max_calibration_factor())?,
        max_null_increase: section.get(GateKeys::max_null_increase())?,
        max_unseen_increase: section.get(GateKeys::max_unseen_increase())?,
    })
}

/// Refuses a bound that a run with a gate could not apply.
pub(crate) fn check_gate(file: &ModelFile, gate: &Gate, data: &Data, train: &Train) -> Result<()> {
    let is_gated = gate.enabled && (data.follow || train.init_from.is_some());
    if is_gated && gate.max_auc_drop.is_some() && !data.evaluates() {
        let error = file.error("gate.max_auc_drop", "the run has no evaluation data");
        return Err(error.help("set `data.eval`, or bound the loss with `max_loss_increase`"));
    }
    Ok(())
}
