//! Scores for rows that come in memory.

use arrow_array::RecordBatch;
use xdl_batch::{Batch, Dense, Request, Shared};
use xdl_data::{BadRequest, Encoder, RequestRows};
use xdl_executor::Inputs;
use xdl_spec::limits;

use crate::online::Scratch;
use crate::output::column;
use crate::retrieval::Forwarded;
use crate::{Error, IdCounts, Predictor, check_scores};

pub struct Scored {
    /// Each task's scores.
    pub scores: Vec<Dense>,
    /// The counts of each sparse feature.
    pub ids: Vec<IdCounts>,
}

impl Predictor {
    pub fn encoder(&self) -> &Encoder {
        &self.online.encoder
    }

    /// Every error but [`Error::Request`] is the fault of the tables, or of the user's module.
    pub fn score(&self, request: &Request) -> Result<Scored, Error> {
        let Forwarded { logits, ids, .. } =
            self.forward(&request.batch, request.shared.as_ref())?;
        Ok(Scored { scores: self.network.scores(logits), ids })
    }

    pub(crate) fn forward(
        &self,
        batch: &Batch,
        shared: Option<&Shared>,
    ) -> Result<Forwarded, Error> {
        let mut scratch = self.online.take_scratch();
        let forwarded = self.forward_with(&mut scratch, batch, shared);
        self.online.recycle(scratch);
        forwarded.map_err(|error| match error {
            Error::Executor(xdl_executor::Error::SequenceTooLong) => {
                let limit = limits::ATTENDED_POSITIONS;
                BadRequest(format!("a list has more than the transformer's limit of {limit} ids; send its last ones")).into()
            }
            Error::Executor(xdl_executor::Error::BatchTooLarge) => {
                let limit = limits::BATCH_ACTIVATIONS;
                BadRequest(format!("the rows need more than the limit of {limit} numbers in the network; send fewer at a time")).into()
            }
            other => other,
        })
    }

    fn forward_with(
        &self,
        scratch: &mut Scratch,
        batch: &Batch,
        shared: Option<&Shared>,
    ) -> Result<Forwarded, Error> {
        let Scratch { backend, deduplicator, unique, found } = scratch;
        let model = &self.network.model;
        self.encoder().find_distinct_ids(batch, 0, deduplicator, unique).map_err(Error::Data)?;
        let tables = || unique.tables.iter().zip(&model.tables);
        if tables().map(|(distinct, table)| distinct.ids.len() * table.dim).sum::<usize>()
            > limits::BATCH_ACTIVATIONS
        {
            return Err(xdl_executor::Error::BatchTooLarge.into());
        }
        self.read(&unique.tables, found)?;
        let inputs = Inputs { batch, unique, rows: &found.rows, shared };
        self.network.forward(&mut **backend, &self.pool, inputs, &found.unseen)
    }

    /// A column of scores for each task. `shared` has one row, which holds for all `rows`.
    pub fn score_arrow(
        &self,
        rows: &RecordBatch,
        shared: Option<&RecordBatch>,
    ) -> Result<RecordBatch, Error> {
        const BLOCK_ROWS: usize = 4096;
        self.encoder().check_columns(rows, shared)?;
        let tasks = &self.network.model.tasks;
        let widths = self.network.graph.score_widths().into_iter();
        let mut all: Vec<_> = widths.map(|width| Dense { width, values: Vec::new() }).collect();
        for first in (0..rows.num_rows()).step_by(BLOCK_ROWS) {
            let block = rows.slice(first, BLOCK_ROWS.min(rows.num_rows() - first));
            let given = RequestRows { shared: shared.cloned(), ..RequestRows::plain(block) };
            let scored = self.score(&self.encoder().request(given, first, limits::BATCH_IDS)?)?;
            for ((task, all), more) in tasks.iter().zip(&mut all).zip(scored.scores) {
                check_scores(&task.name, &more.values, more.width, first)?;
                all.values.extend(more.values);
            }
        }
        let names = tasks.iter().map(|task| &task.name);
        Ok(RecordBatch::try_from_iter(names.zip(all.into_iter().map(column)))
            .expect("columns of one length"))
    }
}
