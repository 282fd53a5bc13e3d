//! The weights themselves, read and updated on all threads.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use xdl_batch::Distinct;
use xdl_checkpoint::{Starts, TableSize};
use xdl_graph::{Layout, ServerSide};
use xdl_kernels::Pool;
use xdl_optim::{Update, states};
use xdl_spec::Model;
use xdl_table::{Absent, Share, Table};

use crate::block::{Block, update_blocks};
use crate::dense::dense_span;
use crate::server_towers::ServerTowers;
use crate::{DenseWeights, Error, Held, Moment, Pull, Push};

/// Work for one thread at a time: enough to outweigh the handing over.
pub(crate) const IDS_AT_A_TIME: usize = 1024;

/// Some partitions of a model's weights.
pub struct Parameters {
    pub(crate) model: Arc<Model>,
    pub(crate) layout: Arc<Layout>,
    pub(crate) partitions: Range<usize>,
    /// That of a server tower is empty.
    pub(crate) tables: Vec<Table>,
    pub(crate) dense: DenseWeights,
    pub(crate) starts: Starts,
    pub(crate) towers: Mutex<ServerTowers>,
}

impl Parameters {
    /// The first weights, with their optimiser state. `held` has each server tower's content.
    pub fn new(
        model: Arc<Model>,
        server_side: &ServerSide,
        partitions: Range<usize>,
        held: &[Arc<Held>],
    ) -> Parameters {
        Parameters {
            tables: model
                .tables
                .iter()
                .map(|table| Table::new(table, model.seed, model.checkpoint.full_every > 1))
                .collect(),
            dense: DenseWeights::new(
                server_side.layout.clone(),
                partitions.clone(),
                states(&model.optimizer.dense.rule),
            )
            .averaged(model.optimizer.average_steps),
            starts: Starts::default(),
            towers: Mutex::new(ServerTowers::new(model.clone(), &server_side.server_towers, held)),
            model,
            layout: server_side.layout.clone(),
            partitions,
        }
    }

    pub(crate) fn towers(&self) -> MutexGuard<'_, ServerTowers> {
        self.towers.lock().expect("a panic in another thread")
    }

    /// After [`Parameters::read`] in training: fills in the server towers' rows.
    pub fn run_towers(
        &self,
        pool: &Pool,
        ids: &[Distinct],
        absent: Absent,
        rows: &mut [Vec<f32>],
    ) -> Result<(), Error> {
        for ((table, distinct), rows) in self.model.tables.iter().zip(ids).zip(rows) {
            table
                .tower
                .map(|tower| self.towers().read(pool, tower, &distinct.ids, absent, rows))
                .transpose()?;
        }
        Ok(())
    }

    pub fn table_sizes(&self) -> Vec<TableSize> {
        let size = |table: &Table| {
            TableSize::new(table.rows_in(self.partitions.clone()) as u64, table.bytes() as u64)
        };
        self.tables.iter().map(size).collect()
    }

    /// What a row of each table takes at most, and all dense weights, with their optimiser state.
    pub fn training_bytes(&self) -> (Vec<usize>, usize) {
        let optimizer = &self.model.optimizer;
        let copies =
            1 + usize::from(optimizer.average_steps > 0) + states(&optimizer.dense.rule).len();
        let floats = self.layout.floats() * copies;
        (self.tables.iter().map(Table::most_row_bytes).collect(), floats * size_of::<f32>())
    }

    /// A pull for training gets the last step's dense weights, and any other their average.
    pub fn read(&self, pool: &Pool, pull: Pull) {
        enum Job<'a> {
            Rows(&'a Table, &'a [u64], &'a mut [f32]),
            Dense(&'a [Block], &'a mut [f32]),
        }
        let mut jobs = Vec::new();
        pull.rows.resize_with(self.tables.len(), Vec::new);
        for ((table, distinct), rows) in self.tables.iter().zip(pull.ids).zip(pull.rows) {
            rows.resize(distinct.ids.len() * table.dim(), 0.0);
            let pieces = distinct
                .ids
                .chunks(IDS_AT_A_TIME)
                .zip(rows.chunks_mut(IDS_AT_A_TIME * table.dim()));
            jobs.extend(pieces.map(|(ids, out)| Job::Rows(table, ids, out)));
        }
        if let Some(dense) = pull.dense {
            dense.resize(dense_span(&self.layout, self.partitions.clone()).len(), 0.0);
            let mut rest = &mut dense[..];
            for blocks in self.dense.blocks.chunks(self.dense.blocks_at_a_time()) {
                let out = rest
                    .split_off_mut(..blocks.iter().map(|block| block.span.len()).sum())
                    .expect("sized above");
                jobs.push(Job::Dense(blocks, out));
            }
        }
        pool.for_each(&mut jobs, |_, job| match job {
            Job::Rows(table, ids, out) => table.read(pool.isa(), ids, pull.absent, out),
            Job::Dense(blocks, out) => {
                let first = blocks[0].span.start;
                for block in *blocks {
                    let out = &mut out[block.span.start - first..block.span.end - first];
                    if pull.absent == Absent::Initial {
                        block.read(out)
                    } else {
                        block.read_average(out)
                    }
                }
            }
        });
    }

    /// Runs the optimisers once for each distinct id and each dense weight, after `step` steps.
    pub(crate) fn update(
        &mut self,
        pool: &Pool,
        push: &Push,
        [step, total_steps]: [u64; 2],
        scale: f32,
        dense_rate_factor: f32,
    ) -> Result<(), Error> {
        enum Job<'a> {
            Rows(usize, Update, Share<'a>),
            Dense(&'a mut [Block]),
        }
        let moment = Moment { step, total_steps, scale };
        let updates_since = |start: u64| step.saturating_sub(start);
        let mut dense = self.dense.updates(&self.model.optimizer.dense, moment, updates_since);
        for update in &mut dense {
            update.scale_rate(dense_rate_factor);
        }
        let average_rate = self.dense.average_rate(step..step + 1);
        let (first, blocks_at_a_time, isa) =
            (self.dense.blocks[0].span.start, self.dense.blocks_at_a_time(), pool.isa());
        for ((table, distinct), gradients) in
            self.model.tables.iter().zip(&push.unique.tables).zip(&push.gradients.tables)
        {
            table
                .tower
                .map(|tower| self.towers().backward(pool, tower, &distinct.ids, gradients, scale))
                .transpose()?;
        }
        let mut jobs = Vec::new();
        for (index, (table, distinct)) in
            self.tables.iter_mut().zip(&push.unique.tables).enumerate()
        {
            let spec = &self.model.tables[index];
            let Some(optimizer) = spec.optimizer.as_ref().filter(|_| spec.tower.is_none()) else {
                continue;
            };
            let start = self.starts.table(&spec.name);
            let sparse = moment.update(optimizer, start, updates_since(start.state));
            let shares =
                table.shares(self.partitions.clone(), distinct.ids.len().div_ceil(IDS_AT_A_TIME));
            jobs.extend(shares.map(|share| Job::Rows(index, sparse, share)));
        }
        if self.model.train.mode.replicas().is_none() {
            jobs.extend(self.dense.blocks.chunks_mut(blocks_at_a_time).map(Job::Dense));
        }

        let done = pool.map(jobs, |job| match job {
            Job::Rows(table, sparse, mut share) => {
                let (distinct, dim) = (&push.unique.tables[table], self.model.tables[table].dim);
                let span = distinct.span(share.partitions());
                let gradients = &push.gradients.tables[table][span.start * dim..span.end * dim];
                let counts =
                    push.counts.get(table).and_then(|all| all.get(span.clone())).unwrap_or(&[]);
                share
                    .update(isa, &distinct.ids[span], (gradients, counts), &sparse)
                    .map_err(|_| Error::Full(self.model.tables[table].name.clone()))
            }
            Job::Dense(blocks) => {
                update_blocks(pool, blocks, (&push.gradients.dense, first), &dense, average_rate);
                Ok(())
            }
        });
        self.tables.iter_mut().for_each(|table| table.step = step + 1);
        done.into_iter().collect()
    }
}
