//! Scores for rows that come in memory, from any number of threads at once.

use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use xdl_batch::{Deduplicator, Dense, Request, Unique};
use xdl_data::{BadRequest, Encoder, Purpose};
use xdl_kernels::Pool;
use xdl_shard::{Absent, Parameters, Pull};
use xdl_spec::limits;
use xdl_tower::{Inputs, Tower, Weights};

use crate::output::column;
use crate::{Error, Network, Predictor};

pub(crate) struct Online {
    encoder: Arc<Encoder>,
    features_by_table: Vec<Vec<usize>>,
    weights: Weights,
    idle: Mutex<Vec<Scratch>>,
}

/// One caller's buffers.
struct Scratch {
    tower: Tower,
    deduplicator: Deduplicator,
    unique: Unique,
    rows: Vec<Vec<f32>>,
}

pub struct Scored {
    /// By task.
    pub scores: Vec<Dense>,
    /// For each sparse feature, its ids, and those of them that have no row.
    pub ids: Vec<[u64; 2]>,
}

impl Online {
    pub fn new(network: &Network, pool: &Pool, parameters: &Parameters) -> Online {
        let mut weights = Weights::default();
        let dense = Some(&mut weights.flat);
        parameters
            .read(pool, Pull { ids: &[], absent: Absent::Zeros, rows: &mut Vec::new(), dense });
        weights.prepare_for_scoring(pool, &network.graph);
        Online {
            encoder: network.encoder(Purpose::Score),
            features_by_table: network.model.features_by_table(),
            weights,
            idle: Mutex::default(),
        }
    }
}

impl Predictor {
    pub fn encoder(&self) -> &Encoder {
        &self.online.encoder
    }

    pub fn score(&self, request: &Request) -> Result<Scored, BadRequest> {
        let idle = || self.online.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut scratch = spare.unwrap_or_else(|| Scratch {
            tower: Tower::new(self.network.graph.clone()),
            deduplicator: Deduplicator::default(),
            unique: Unique::default(),
            rows: Vec::new(),
        });
        let scored = self.score_with(&mut scratch, request);
        idle().push(scratch);
        scored.map_err(|error| BadRequest(match error {
 xdl_tower::Error::SequenceTooLong => format!("a list has more than the transformer's limit of {} ids; send its last ones", limits::ATTENDED_POSITIONS),
 _ => format!("the rows need more than the limit of {} numbers in the network; send fewer at a time", limits::BATCH_ACTIVATIONS),
 }))
    }

    fn score_with(
        &self,
        scratch: &mut Scratch,
        Request { batch, shared }: &Request,
    ) -> Result<Scored, xdl_tower::Error> {
        let (Scratch { tower, deduplicator, unique, rows }, model) = (scratch, &self.network.model);
        deduplicator.batch(batch, &self.online.features_by_table, unique);
        let tables = || unique.tables.iter().zip(&model.tables);
        if tables().map(|(distinct, table)| distinct.ids.len() * table.dim).sum::<usize>()
            > limits::BATCH_ACTIVATIONS
        {
            return Err(xdl_tower::Error::BatchTooLarge);
        }
        self.parameters.read(
            &self.pool,
            Pull { ids: &unique.tables, absent: Absent::Zeros, rows, dense: None },
        );
        let inputs = Inputs { batch, unique, rows };
        let logits = tower.logits(&self.pool, &self.online.weights, inputs, shared.as_ref())?;

        // An id with no row has read as zeros, so only those need a second look.
        let ids = model.sparse.iter().zip(&batch.sparse).zip(&unique.slots).map(
            |((feature, sparse), slots)| {
                let (table, dim) = (feature.table, model.tables[feature.table].dim);
                let given = || (0..slots.len()).filter(|&at| sparse.value(at) != 0.0);
                let is_unseen = |&at: &usize| {
                    rows[table][slots[at] as usize * dim] == 0.0
                        && !self.parameters.contains(table, sparse.ids[at])
                };
                [given().count() as u64, given().filter(is_unseen).count() as u64]
            },
        );
        Ok(Scored { scores: self.network.scores(logits), ids: ids.collect() })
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
