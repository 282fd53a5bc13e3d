//! The weights themselves, read and updated on all threads.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use xdl_batch::Distinct;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::Checkpoint;
use xdl_kernels::Pool;
use xdl_optim::{State, Update, states};
use xdl_spec::Model;
use xdl_table::{Share, Table};
use xdl_tower::Graph;

use crate::dense::{Block, dense_span, update_blocks};
use crate::towers::Towers;
use crate::{DenseWeights, Error, Held, Outputs, Pull, Push};

/// Work for one thread at a time: enough to outweigh the handing over.
const IDS_AT_A_TIME: usize = 1024;

/// Some partitions of a model's weights.
pub struct Parameters {
    pub(crate) model: Arc<Model>,
    pub(crate) graph: Arc<Graph>,
    pub(crate) partitions: Range<usize>,
    /// That of a server tower is empty in training, and holds its outputs in scoring.
    pub(crate) tables: Vec<Table>,
    pub(crate) dense: DenseWeights,
    pub(crate) sparse_states: Vec<State>,
    pub(crate) towers: Mutex<Towers>,
}

impl Parameters {
    /// The first weights, with their optimiser state. `held` has each server tower's content.
    pub fn new(
        model: Arc<Model>,
        graph: Arc<Graph>,
        partitions: Range<usize>,
        held: &[Arc<Held>],
    ) -> Parameters {
        let sparse_states = states(&model.optimizer.sparse.rule);
        Parameters {
            tables: model
                .tables
                .iter()
                .map(|table| Table::new(table, model.seed, &sparse_states))
                .collect(),
            dense: DenseWeights::new(
                graph.clone(),
                partitions.clone(),
                states(&model.optimizer.dense.rule),
            ),
            towers: Mutex::new(Towers::new(model.clone(), &graph, held)),
            model,
            graph,
            partitions,
            sparse_states,
        }
    }

    /// All of a checkpoint's weights, as it has rounded them, and none of its optimiser state. The
    /// server towers' tables are empty unless it is an export.
    pub fn for_scoring(
        model: Arc<Model>,
        graph: Arc<Graph>,
        pool: &Pool,
        checkpoint: &Checkpoint,
    ) -> Result<Parameters, Error> {
        let precision = checkpoint.manifest.export.unwrap_or_default();
        let mut parameters = Parameters {
            tables: model.tables.iter().map(|table| Table::for_scoring(table, precision)).collect(),
            dense: DenseWeights::new(graph.clone(), 0..PARTITIONS, Vec::new()),
            towers: Mutex::new(Towers::new(model.clone(), &graph, &[])),
            model,
            graph,
            partitions: 0..PARTITIONS,
            sparse_states: Vec::new(),
        };
        parameters.load(pool, checkpoint).map(|()| parameters)
    }

    /// Gives a server tower's table its outputs, for scoring.
    pub fn set_outputs(&mut self, table: usize, outputs: Outputs) {
        self.tables[table] = outputs.table;
    }

    pub(crate) fn towers(&self) -> MutexGuard<'_, Towers> {
        self.towers.lock().expect("a panic in another thread")
    }

    /// After [`Parameters::read`] in training: fills in the server towers' rows.
    pub fn run_towers(
        &self,
        pool: &Pool,
        ids: &[Distinct],
        rows: &mut [Vec<f32>],
    ) -> Result<(), Error> {
        for ((table, distinct), rows) in self.model.tables.iter().zip(ids).zip(rows) {
            table
                .tower
                .map(|tower| self.towers().read(pool, tower, &distinct.ids, rows))
                .transpose()?;
        }
        Ok(())
    }

    pub fn contains(&self, table: usize, id: u64) -> bool {
        self.tables[table].contains(id)
    }

    /// The bytes of one row of each table, with its optimiser state, and of all dense weights.
    pub fn training_bytes(model: &Model, graph: &Graph) -> (Vec<usize>, usize) {
        let floats =
            |rule, dim| dim + states(rule).iter().map(|state| state.width(dim)).sum::<usize>();
        let rows = model
            .tables
            .iter()
            .map(|table| size_of::<f32>() * floats(&model.optimizer.sparse.rule, table.dim));
        (rows.collect(), size_of::<f32>() * floats(&model.optimizer.dense.rule, graph.floats()))
    }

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
            dense.resize(dense_span(&self.graph, self.partitions.clone()).len(), 0.0);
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
                blocks.iter().for_each(|block| {
                    block.read(&mut out[block.span.start - first..block.span.end - first])
                });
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
    ) -> Result<(), Error> {
        enum Job<'a> {
            Rows(usize, usize, Share<'a>),
            Dense(&'a mut [Block]),
        }
        let optimizers = [&self.model.optimizer.sparse, &self.model.optimizer.dense];
        let [sparse, dense] =
            optimizers.map(|optimizer| Update::new(optimizer, step, total_steps, scale));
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
            if self.model.tables[index].tower.is_some() {
                continue;
            }
            let (dim, shares) = (table.dim(), distinct.ids.len().div_ceil(IDS_AT_A_TIME));
            jobs.extend(
                table
                    .shares(self.partitions.clone(), shares)
                    .map(|share| Job::Rows(index, dim, share)),
            );
        }
        if self.model.train.mode.replicas().is_none() {
            jobs.extend(self.dense.blocks.chunks_mut(blocks_at_a_time).map(Job::Dense));
        }

        let done = pool.map(jobs, |job| match job {
            Job::Rows(table, dim, mut share) => {
                let distinct = &push.unique.tables[table];
                let span = distinct.span(share.partitions());
                let gradients = &push.gradients.tables[table][span.start * dim..span.end * dim];
                share
                    .update(isa, &distinct.ids[span], gradients, &sparse)
                    .map_err(|_| Error::Full(self.model.tables[table].name.clone()))
            }
            Job::Dense(blocks) => {
                update_blocks(pool, blocks, (&push.gradients.dense, first), &dense);
                Ok(())
            }
        });
        done.into_iter().collect()
    }
}
