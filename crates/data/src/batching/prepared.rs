//! The end of the pipeline: a batch and its distinct ids.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::{Batch, Deduplicator, Shared, Unique};
use xdl_spec::limits;

use crate::encoding::{Encoder, FEWER_IDS, too_many_ids};
use crate::error::Error;

/// A batch with its distinct ids.
#[derive(Default)]
pub struct PreparedBatch {
    /// A feature that is `shared` has one sample for each group of rows. Any other feature, and the
    /// targets, have one for each row.
    pub batch: Batch,
    pub shared: Option<Shared>,
    pub unique: Arc<Unique>,
    /// Whether a command has no more rows after it.
    pub ends_stream: bool,
    /// The rows of bad messages that were skipped.
    pub skipped_rows: u64,
    /// Whether its one row, which is all null, stands in for a batch that has turned out to have none.
    pub is_blank: bool,
    deduplicator: Deduplicator,
}

impl PreparedBatch {
    /// For each sparse feature, its ids in all rows. Shared ones count again for each row.
    pub fn feature_ids(&self) -> Vec<usize> {
        let mut ids: Vec<_> = self.batch.sparse.iter().map(|sparse| sparse.ids.len()).collect();
        let Some(shared) = &self.shared else { return ids };
        let sizes: Vec<_> = shared.groups.chunk_by(PartialEq::eq).map(<[_]>::len).collect();
        for (feature, sparse) in self.batch.sparse.iter().enumerate() {
            if shared.sparse[feature] {
                let spread = |(group, rows)| rows * sparse.span(group..group + 1).len();
                ids[feature] = sizes.iter().enumerate().map(spread).sum();
            }
        }
        ids
    }

    pub(crate) fn append(&mut self, more: &Batch, rows: Range<usize>) -> Result<(), Error> {
        if self.batch.ids(0..self.batch.rows) + more.ids(rows.clone()) > limits::BATCH_IDS {
            return Err(Error::new(too_many_ids(), FEWER_IDS));
        }
        self.batch.append(more, rows);
        Ok(())
    }

    /// Finds the distinct ids that the batch has for each embedding table. `number` is the batch's.
    pub(crate) fn deduplicate(&mut self, encoder: &Encoder, number: u64) -> Result<(), Error> {
        let unique = Arc::make_mut(&mut self.unique);
        encoder.find_distinct_ids(&self.batch, number, &mut self.deduplicator, unique)?;
        let tables = self.unique.tables.iter().zip(&encoder.model.tables);
        let numbers: usize = tables.map(|(distinct, table)| distinct.ids.len() * table.dim).sum();
        if numbers > limits::BATCH_ACTIVATIONS {
            let message = format!(
                "a batch's embedding rows have more than the limit of {} numbers",
                limits::BATCH_ACTIVATIONS
            );
            return Err(Error::new(
                message,
                "lower `data.batch_size` or `dim`, or give long lists a `max_length`",
            ));
        }
        Ok(())
    }
}
