//! A round's plan, as the coordinator stores it for the workers.

use serde::{Deserialize, Serialize};
use xdl_data::{Ledger, ListedFile, Order, Plan};

/// A round that was begun by another run keeps that run's order, so that its batches stay the same.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Round {
    pub plan: Plan,
    pub order: Order,
}

impl Round {
    pub fn batches(&self) -> u64 {
        self.order.batches_per_epoch(&self.plan)
    }

    pub fn is_consistent(&self) -> bool {
        self.plan.is_consistent() && self.order.batch_size > 0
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
