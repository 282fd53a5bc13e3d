//! A round's plan, as the coordinator stores it for the workers.

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, RunFolder};
use xdl_data::{Ledger, ListedFile, Order, Plan};

use crate::error::Error;

const ROUNDS: &str = "rounds";

/// A round that was begun by another run keeps that run's order, so that its batches stay the same.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Round {
    pub plan: Plan,
    pub order: Order,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct RoundName {
    pub generation: u64,
    pub epoch: u64,
}

impl RoundName {
    fn path(self) -> String {
        format!("{ROUNDS}/g{}-{}.json", self.generation, self.epoch)
    }
}

impl Round {
    pub fn batches(&self) -> u64 {
        self.order.batches_per_epoch(&self.plan)
    }

    pub fn is_consistent(&self) -> bool {
        self.plan.is_consistent() && self.order.batch_size > 0
    }

    /// `None` if the run has moved on.
    pub fn read(run: &RunFolder, name: RoundName) -> Result<Option<Round>, Error> {
        Ok(run.root.read_json(&name.path())?.filter(Round::is_consistent))
    }

    /// Stores it in place of the earlier rounds.
    pub fn write(&self, run: &RunFolder, name: RoundName) -> Result<(), Error> {
        let path = name.path();
        run.root.write_json(&path, self)?;
        let generation_of = |file: &str| file[1..].split('-').next()?.parse::<u64>().ok();
        let is_kept =
            |file: &str| path.ends_with(file) || generation_of(file) > Some(name.generation);
        Ok(run.root.inner(ROUNDS).sweep(is_kept)?)
    }
}

/// A round that is being learnt, and whose files are not in the ledger yet.
pub(super) struct CurrentRound {
    pub round: Round,
    /// Where each of the plan's files is, unless it has gone.
    pub files: Vec<Option<ListedFile>>,
}

impl CurrentRound {
    pub fn mark_as_learnt(&self, ledger: &mut Ledger) {
        for (listed, file) in self.files.iter().zip(&self.round.plan.files) {
            if let Some(listed) = listed {
                ledger.take(listed, &file.stamp);
            }
        }
    }
}
