//! The steps from which a run that began with another's weights counts. In any other run all are 0.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OptimizerStarts {
    /// The start of the dense optimiser, which also trains the server towers.
    pub dense: OptimizerStart,
    /// The start of each table's optimiser, by the table's name. Starts of 0 are left out.
    pub tables: BTreeMap<String, OptimizerStart>,
    /// The rows and the columns of each parameter that has state younger than `dense.state`. A
    /// weight's state began with the later of its row and its column.
    pub parameters: BTreeMap<String, [Vec<Stretch>; 2]>,
}

impl OptimizerStarts {
    pub fn table(&self, name: &str) -> OptimizerStart {
        self.tables.get(name).copied().unwrap_or_default()
    }
}

/// The steps from which one optimiser counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OptimizerStart {
    /// The step at which its learning rate schedule began.
    pub schedule: u64,
    /// The step at which its state was fresh.
    pub state: u64,
}

impl OptimizerStart {
    /// How many of a run's first `steps` the schedule has seen.
    pub fn scheduled(&self, steps: u64) -> u64 {
        steps.saturating_sub(self.schedule)
    }
}

/// Neighbouring rows or columns whose state was fresh at one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    pub width: usize,
    pub state: u64,
}
