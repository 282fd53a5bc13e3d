//! The end of the pipeline: a batch and its distinct ids.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::{Batch, Deduplicator, Unique};
use xdl_spec::limits;

use crate::encoding::{Encoder, FEWER_IDS, too_many_ids};
use crate::error::Error;

/// A batch with its distinct ids.
#[derive(Default)]
pub struct PreparedBatch {
    pub batch: Batch,
    pub unique: Arc<Unique>,
    /// Whether a command has no more rows after it.
    pub ends_stream: bool,
    deduplicator: Deduplicator,
}

impl PreparedBatch {
    pub(crate) fn append(&mut self, more: &Batch, rows: Range<usize>) -> Result<(), Error> {
        if self.batch.ids(0..self.batch.rows) + more.ids(rows.clone()) > limits::BATCH_IDS {
            return Err(Error::new(too_many_ids(), FEWER_IDS));
        }
        self.batch.append(more, rows);
        Ok(())
    }

    /// Finds the distinct ids that the batch has for each embedding table.
    pub(crate) fn deduplicate(&mut self, encoder: &Encoder) -> Result<(), Error> {
        let unique = Arc::make_mut(&mut self.unique);
        self.deduplicator.batch(&self.batch, &encoder.features_by_table, unique);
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
