//! Encoded rows with their requests.

use std::ops::Range;

use xdl_batch::{Batch, Shared};

/// One of a model's features, by its index.
#[derive(Clone, Copy)]
pub(super) enum Feature {
    Sparse(usize),
    Dense(usize),
}

impl Feature {
    #[inline]
    pub fn is_shared(self, shared: Option<&Shared>) -> bool {
        shared.is_some_and(|shared| match self {
            Feature::Sparse(index) => shared.sparse[index],
            Feature::Dense(index) => shared.dense[index],
        })
    }
}

/// Rows that were encoded together.
pub(crate) struct RequestBlock {
    /// A feature that is `shared` has one sample for each group, and any other one for each row.
    pub batch: Batch,
    pub shared: Option<Shared>,
    /// Each row's request.
    pub requests: Vec<u64>,
}

impl RequestBlock {
    /// The ids that it holds in memory.
    pub fn stored_ids(&self) -> usize {
        self.batch.sparse.iter().map(|sparse| sparse.ids.len()).sum()
    }

    /// The ids of one row, shared or not.
    pub fn row_ids(&self, row: usize) -> usize {
        let ids = |(index, sparse): (usize, &xdl_batch::Sparse)| {
            let sample = match &self.shared {
                Some(shared) if shared.sparse[index] => shared.groups[row] as usize,
                _ => row,
            };
            sparse.span(sample..sample + 1).len()
        };
        self.batch.sparse.iter().enumerate().map(ids).sum()
    }
}

/// Some adjacent rows of a block.
pub(crate) struct BlockRows<'a> {
    pub block: &'a RequestBlock,
    pub rows: Range<usize>,
}
