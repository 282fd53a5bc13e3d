//! A round's plan, as the coordinator leaves it for the workers.

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, RunFolder};
use xdl_data::{Order, Plan};

use crate::Error;

/// One that was begun by another run keeps that one's order, so that its batches stay the same.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Round {
    pub plan: Plan,
    pub order: Order,
}

fn name(generation: u64, number: u64) -> String {
    format!("rounds/g{generation}-{number}.json")
}

impl Round {
    pub fn batches(&self) -> u64 {
        self.order.batches_per_epoch(&self.plan)
    }

    pub fn is_consistent(&self) -> bool {
        self.plan.is_consistent() && self.order.batch_size > 0
    }

    /// `None` if the run has moved on.
    pub fn read(run: &RunFolder, generation: u64, number: u64) -> Result<Option<Round>, Error> {
        Ok(run.root.read_json(&name(generation, number))?.filter(Round::is_consistent))
    }

    /// In place of the earlier ones.
    pub fn write(&self, run: &RunFolder, generation: u64, number: u64) -> Result<(), Error> {
        let name = name(generation, number);
        run.root.write_json(&name, self)?;
        let is_later = |other: &str| {
            other[1..].split('-').next().and_then(|own| own.parse().ok()) > Some(generation)
        };
        Ok(run.root.inner("rounds").sweep(|other| name.ends_with(other) || is_later(other))?)
    }
}
