//! What a loaded checkpoint gives of its items and of some users.

use std::sync::Arc;

use arrow_array::RecordBatch;
use xdl_data::{Catalogue, Encoder, RequestRows};
use xdl_spec::limits;

use crate::retrieval::{Queries, recommending};
use crate::{Error, Predictor};

impl Predictor {
    /// It is read when it is first asked for.
    pub fn catalogue(&self) -> Result<&Arc<Catalogue>, Error> {
        recommending(&self.network.model)?;
        self.network.catalogue.get(&self.network.model).map_err(Error::Data)
    }

    /// The purpose of `encoder` is to recommend. Errors count the rows from `first_row`.
    pub(crate) fn queries(
        &self,
        encoder: &Encoder,
        rows: &RecordBatch,
        first_row: usize,
    ) -> Result<Queries, Error> {
        let task = recommending(&self.network.model)?;
        let given = RequestRows::plain(rows.clone());
        let rows = encoder.query_rows(given, first_row, limits::BATCH_IDS)?;
        Ok(Queries::new(task, self.catalogue()?, &self.forward(&rows.batch, None)?, &rows.seen))
    }
}
