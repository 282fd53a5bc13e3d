//! What rows are encoded for.

use xdl_spec::{Model, Recommending};

/// Which columns are read besides the features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Score,
    /// What the user has seen is read too.
    Recommend,
    /// Labels and sample weights are read too.
    Train,
    /// Labels, sample weights and the columns to group by are read too.
    Evaluate,
}

impl Purpose {
    pub(crate) fn has_targets(self) -> bool {
        matches!(self, Purpose::Train | Purpose::Evaluate)
    }

    /// The task for which each row's seen items are read.
    pub(crate) fn reads_seen(self, model: &Model) -> Option<Recommending<'_>> {
        model.recommending().filter(|task| {
            self == Purpose::Recommend || (self == Purpose::Evaluate && task.ranks_catalogue())
        })
    }

    /// Whether batches are measured. A run that follows its data measures each one that it trains on.
    pub(crate) fn has_metrics(self, model: &Model) -> bool {
        self == Purpose::Evaluate || model.data.follow
    }
}
