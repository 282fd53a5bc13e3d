//! What rows are encoded for.

use xdl_spec::Model;

/// Which columns are read besides the features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Score,
    /// Labels and sample weights are read too.
    Train,
    /// Labels, sample weights and the columns to group by are read too.
    Evaluate,
}

impl Purpose {
    /// Whether batches are measured. A run that follows its data measures each one that it trains on.
    pub(crate) fn has_metrics(self, model: &Model) -> bool {
        self == Purpose::Evaluate || model.data.follow
    }
}
