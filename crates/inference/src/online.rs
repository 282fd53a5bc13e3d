//! Scores for rows that come in memory, from any number of threads at once.

use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use xdl_batch::{Deduplicator, Dense, Request, Unique};
use xdl_data::{BadRequest, Encoder, Purpose};
use xdl_executor::{Executor, Inputs};
use xdl_kernels::Pool;
use xdl_model_server::Found;
use xdl_spec::limits;

use crate::output::column;
use crate::scorer::count_ids;
use crate::{Error, Network, Predictor};

pub(crate) struct Online {
    encoder: Arc<Encoder>,
    features_by_table: Vec<Vec<usize>>,
    /// It holds the packed dense weights, which each caller's own executor shares.
    pub executor: Executor,
    idle: Mutex<Vec<Scratch>>,
}

/// One caller's buffers.
struct Scratch {
    executor: Executor,
    deduplicator: Deduplicator,
    unique: Unique,
    found: Found,
}

pub struct Scored {
    /// By task.
    pub scores: Vec<Dense>,
    /// For each sparse feature, its ids, and those of them that have no row.
    pub ids: Vec<[u64; 2]>,
}

impl Online {
    pub fn new(network: &Network, pool: &Pool, flat: Vec<f32>) -> Online {
        let mut executor = network.executor();
        executor.load_for_scoring(pool, flat);
        Online {
            encoder: network.encoder(Purpose::Score),
            features_by_table: network.model.features_by_table(),
            executor,
            idle: Mutex::default(),
        }
    }
}

impl Predictor {
    pub fn encoder(&self) -> &Encoder {
        &self.online.encoder
    }

    /// Every error but [`Error::Request`] is the tables' fault.
    pub fn score(&self, request: &Request) -> Result<Scored, Error> {
        let idle = || self.online.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut scratch = spare.unwrap_or_else(|| Scratch {
            executor: self.online.executor.share(),
            deduplicator: Deduplicator::default(),
            unique: Unique::default(),
            found: Found::default(),
        });
        let scored = self.score_with(&mut scratch, request);
        idle().push(scratch);
        scored.map_err(|error| match error {
            Error::Executor(xdl_executor::Error::SequenceTooLong) => {
                let limit = limits::ATTENDED_POSITIONS;
                BadRequest(format!("a list has more than the transformer's limit of {limit} ids; send its last ones")).into()
            }
            Error::Executor(_) => {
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
        let Scratch { executor, deduplicator, unique, found } = scratch;
        let model = &self.network.model;
        deduplicator.batch(batch, &self.online.features_by_table, unique);
        let tables = || unique.tables.iter().zip(&model.tables);
        if tables().map(|(distinct, table)| distinct.ids.len() * table.dim).sum::<usize>()
            > limits::BATCH_ACTIVATIONS
        {
            return Err(xdl_executor::Error::BatchTooLarge.into());
        }
        self.read(&unique.tables, found)?;
        let inputs = Inputs { batch, unique, rows: &found.rows };
        let logits = executor.logits(&self.pool, inputs, shared.as_ref())?;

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
            let scored =
                self.score(&self.encoder().request(&block, shared, first, usize::MAX)?)?;
            all.iter_mut()
                .zip(scored.scores)
                .for_each(|(all, more)| all.values.extend(more.values));
        }
        let names = self.network.model.tasks.iter().map(|task| &task.name);
        Ok(RecordBatch::try_from_iter(names.zip(all.into_iter().map(column)))
            .expect("columns of one length"))
    }
}
