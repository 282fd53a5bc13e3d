//! The steps from which a run that began with another's weights counts. In any other run all are 0.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Starts {
    /// Of the dense optimiser, which also trains the server towers.
    pub dense: Start,
    /// Those that are not 0, by name.
    pub tables: BTreeMap<String, Start>,
    /// The rows and the columns of each parameter that has state younger than `dense.state`. A
    /// weight's state began with the later of its row and its column.
    pub parameters: BTreeMap<String, [Vec<Stretch>; 2]>,
}

impl Starts {
    pub fn table(&self, name: &str) -> Start {
        self.tables.get(name).copied().unwrap_or_default()
    }
}

/// Of one optimiser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub schedule: u64,
    /// When its state was fresh.
    pub state: u64,
}

impl Start {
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
