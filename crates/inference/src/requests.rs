//! Scores for rows that come in memory.

use arrow_array::RecordBatch;
use xdl_batch::{Dense, Request};
use xdl_data::{BadRequest, Encoder, RequestRows};
use xdl_executor::Inputs;
use xdl_spec::limits;

use crate::online::Scratch;
use crate::output::column;
use crate::scorer::count_ids;
use crate::{Error, IdCounts, Predictor};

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
        let mut scratch = self.online.take_scratch();
        let scored = self.score_with(&mut scratch, request);
        self.online.recycle(scratch);
        scored.map_err(|error| match error {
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

    fn score_with(
        &self,
        scratch: &mut Scratch,
        Request { batch, shared }: &Request,
    ) -> Result<Scored, Error> {
        let Scratch { backend, deduplicator, unique, found } = scratch;
        let model = &self.network.model;
        deduplicator.batch(batch, &self.online.features_by_table, unique);
        let tables = || unique.tables.iter().zip(&model.tables);
        if tables().map(|(distinct, table)| distinct.ids.len() * table.dim).sum::<usize>()
            > limits::BATCH_ACTIVATIONS
        {
            return Err(xdl_executor::Error::BatchTooLarge.into());
        }
        self.read(&unique.tables, found)?;
        let inputs = Inputs { batch, unique, rows: &found.rows, shared: shared.as_ref() };
        let logits = backend.logits(&self.pool, inputs)?;

        let ids = count_ids(model, inputs, &found.unseen);
        Ok(Scored { scores: self.network.scores(self.network.calibrated(logits)), ids })
    }

    /// A column of scores for each task. `shared` has one row, which holds for all `rows`.
    pub fn score_arrow(
        &self,
        rows: &RecordBatch,
        shared: Option<&RecordBatch>,
    ) -> Result<RecordBatch, Error> {
        const BLOCK_ROWS: usize = 4096;
        self.encoder().check_columns(rows, shared)?;
        let widths = self.network.graph.score_widths().into_iter();
        let mut all: Vec<_> = widths.map(|width| Dense { width, values: Vec::new() }).collect();
        for first in (0..rows.num_rows()).step_by(BLOCK_ROWS) {
            let block = rows.slice(first, BLOCK_ROWS.min(rows.num_rows() - first));
            let given = RequestRows { shared: shared.cloned(), ..RequestRows::plain(block) };
            let scored = self.score(&self.encoder().request(given, first, limits::BATCH_IDS)?)?;
            for (all, more) in all.iter_mut().zip(scored.scores) {
                all.values.extend(more.values);
            }
        }
        let names = self.network.model.tasks.iter().map(|task| &task.name);
        Ok(RecordBatch::try_from_iter(names.zip(all.into_iter().map(column)))
            .expect("columns of one length"))
    }
}
