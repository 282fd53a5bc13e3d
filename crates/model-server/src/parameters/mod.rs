//! The weights themselves, read and updated on all threads.

mod restore;
mod server_towers;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use xdl_batch::Distinct;
use xdl_checkpoint::{OptimizerStarts, TableSize};
use xdl_graph::{Layout, ServerSide};
use xdl_kernels::Pool;
use xdl_optim::{Update, states};
use xdl_spec::Model;
use xdl_table::{Bookmark, PartitionRange, RowGradients, Table};
use xdl_weights::{Block, DenseWeights, LoadedContent, StepContext, dense_span, update_blocks};

use crate::server_towers::ServerTowers;
use crate::{Error, Pull, PullPurpose, Push};

/// Work for one thread at a time: enough to outweigh the handing over.
const LEAST_IDS_AT_A_TIME: usize = 64;
const MOST_IDS_AT_A_TIME: usize = 1024;
/// With several jobs for each thread, they all end at about the same time.
const JOBS_FOR_EACH_THREAD: usize = 4;

/// How many of these ids make one job. It changes no result.
fn ids_at_a_time(pool: &Pool, tables: &[Distinct]) -> usize {
    let ids: usize = tables.iter().map(|table| table.ids.len()).sum();
    (ids / (JOBS_FOR_EACH_THREAD * pool.threads())).clamp(LEAST_IDS_AT_A_TIME, MOST_IDS_AT_A_TIME)
}

/// Some partitions of a model's weights.
pub struct Parameters {
    pub(crate) model: Arc<Model>,
    layout: Arc<Layout>,
    pub(crate) partitions: Range<usize>,
    /// A server tower's table is empty.
    pub(crate) tables: Vec<Table>,
    /// For each table, where the last pull for training found its ids.
    bookmarks: Mutex<Vec<Vec<Bookmark>>>,
    pub(crate) dense: DenseWeights,
    starts: OptimizerStarts,
    towers: Mutex<ServerTowers>,
}

/// The memory that weights take in training, with their optimiser state.
pub struct TrainingBytes {
    /// What a row of each table takes at most.
    pub row_bytes: Vec<usize>,
    pub dense_bytes: usize,
}

/// A part of a pull that one thread reads.
enum ReadWork<'a> {
    Rows { table: &'a Table, ids: &'a [u64], out: &'a mut [f32], bookmarks: &'a mut [Bookmark] },
    Dense { blocks: &'a [Block], out: &'a mut [f32] },
}

/// Some weights that one thread updates.
enum UpdateWork<'a> {
    Rows { table: usize, update: Update, range: PartitionRange<'a> },
    Dense(&'a mut [Block]),
}

impl Parameters {
    /// The first weights, with their optimiser state. `contents` has each server tower's content.
    pub fn new(
        model: Arc<Model>,
        graph: &ServerSide,
        partitions: Range<usize>,
        contents: &[Arc<LoadedContent>],
    ) -> Parameters {
        let saves_increments = model.checkpoint.full_every > 1;
        let tables = model.tables.iter().map(|spec| Table::new(spec, model.seed, saves_increments));
        let states = states(&model.optimizer.dense.rule);
        let dense = DenseWeights::new(graph.layout.clone(), partitions.clone(), states);
        Parameters {
            tables: tables.collect(),
            bookmarks: Mutex::new(vec![Vec::new(); model.tables.len()]),
            dense: dense.averaged(model.optimizer.average_steps),
            starts: OptimizerStarts::default(),
            towers: Mutex::new(ServerTowers::new(model.clone(), &graph.server_towers, contents)),
            model,
            layout: graph.layout.clone(),
            partitions,
        }
    }

    pub fn table_sizes(&self) -> Vec<TableSize> {
        let size = |table: &Table| {
            TableSize::new(table.rows_in(self.partitions.clone()) as u64, table.bytes() as u64)
        };
        self.tables.iter().map(size).collect()
    }

    pub fn training_bytes(&self) -> TrainingBytes {
        let optimizer = &self.model.optimizer;
        let copies =
            1 + usize::from(optimizer.average_steps > 0) + states(&optimizer.dense.rule).len();
        TrainingBytes {
            row_bytes: self.tables.iter().map(Table::most_row_bytes).collect(),
            dense_bytes: self.layout.floats() * copies * size_of::<f32>(),
        }
    }

    /// Meets a pull, but for the server towers' rows, which [`Parameters::run_towers`] fills in.
    pub fn read(&self, pool: &Pool, pull: Pull) {
        // A pull that runs beside another does without bookmarks.
        let is_training = pull.purpose == PullPurpose::Training;
        let mut held = if is_training { self.bookmarks.try_lock().ok() } else { None };
        let mut all_bookmarks = held.iter_mut().flat_map(|all| all.iter_mut());
        let each = ids_at_a_time(pool, pull.ids);
        let mut work = Vec::new();
        pull.rows.resize_with(self.tables.len(), Vec::new);
        for ((table, distinct), rows) in self.tables.iter().zip(pull.ids).zip(pull.rows) {
            rows.resize(distinct.ids.len() * table.dim(), 0.0);
            let mut bookmarks = [].chunks_mut(each);
            if let Some(own) = all_bookmarks.next() {
                own.resize(distinct.ids.len(), Bookmark::default());
                bookmarks = own.chunks_mut(each);
            }
            for (ids, out) in distinct.ids.chunks(each).zip(rows.chunks_mut(each * table.dim())) {
                let bookmarks = bookmarks.next().unwrap_or_default();
                work.push(ReadWork::Rows { table, ids, out, bookmarks });
            }
        }
        if let Some(dense) = pull.dense {
            dense.resize(dense_span(&self.layout, self.partitions.clone()).len(), 0.0);
            let mut rest = &mut dense[..];
            for blocks in self.dense.block_groups(pool) {
                let floats: usize = blocks.iter().map(|block| block.span.len()).sum();
                let out = rest.split_off_mut(..floats).expect("sized above");
                work.push(ReadWork::Dense { blocks, out });
            }
        }
        pool.for_each(&mut work, |_, work| match work {
            ReadWork::Rows { table, ids, out, bookmarks } => {
                table.read_and_bookmark(pool.isa(), ids, pull.purpose.absent(), out, bookmarks)
            }
            ReadWork::Dense { blocks, out } => {
                let first = blocks[0].span.start;
                for block in *blocks {
                    let out = &mut out[block.span.start - first..block.span.end - first];
                    match pull.purpose {
                        PullPurpose::Training => block.read(out),
                        PullPurpose::Evaluation => block.read_average(out),
                    }
                }
            }
        });
    }

    /// Takes one step: runs the optimisers once for each distinct id and each dense weight.
    pub(crate) fn update(
        &mut self,
        pool: &Pool,
        push: &Push,
        moment: StepContext,
        dense_rate_factor: f32,
    ) -> Result<(), Error> {
        let step = moment.step;
        let updates_since = |start: u64| step.saturating_sub(start);
        let mut dense_updates =
            self.dense.updates(&self.model.optimizer.dense, moment, updates_since);
        for update in &mut dense_updates {
            update.scale_rate(dense_rate_factor);
        }
        let average_rate = self.dense.average_rate(step..step + 1);
        let first_float = self.dense.first_float();
        self.backward_towers(pool, push, moment.scale)?;

        let bookmarks = &*self.bookmarks.get_mut().expect("a panic in another thread");
        let each = ids_at_a_time(pool, &push.unique.tables);
        let mut work = Vec::new();
        for (index, (table, distinct)) in
            self.tables.iter_mut().zip(&push.unique.tables).enumerate()
        {
            let spec = &self.model.tables[index];
            let Some(optimizer) = &spec.optimizer else { continue };
            if spec.tower.is_some() {
                continue;
            }
            let start = self.starts.table(&spec.name);
            let update = moment.update(optimizer, start, updates_since(start.state));
            let pieces = distinct.ids.len().div_ceil(each);
            let ranges = table.partition_ranges(self.partitions.clone(), pieces);
            work.extend(ranges.map(|range| UpdateWork::Rows { table: index, update, range }));
        }
        // Where workers train replicas, only a merge changes the dense weights.
        if !self.model.train.has_replicas() {
            work.extend(self.dense.block_groups_mut(pool).map(UpdateWork::Dense));
        }

        let done = pool.map(work, |work| match work {
            UpdateWork::Rows { table, update, mut range } => {
                let spec = &self.model.tables[table];
                let distinct = &push.unique.tables[table];
                let span = distinct.span(range.partitions());
                let gradients =
                    &push.gradients.tables[table][span.start * spec.dim..span.end * spec.dim];
                let counts =
                    push.counts.get(table).and_then(|all| all.get(span.clone())).unwrap_or(&[]);
                let bookmarks = bookmarks[table].get(span.clone()).unwrap_or(&[]);
                let step = RowGradients { ids: &distinct.ids[span], gradients, counts, bookmarks };
                let updated = range.update(pool.isa(), step, &update);
                updated.map_err(|_| Error::Full(spec.name.clone()))
            }
            UpdateWork::Dense(blocks) => {
                let gradient = &push.gradients.dense;
                update_blocks(pool, blocks, gradient, first_float, &dense_updates, average_rate);
                Ok(())
            }
        });
        for table in &mut self.tables {
            table.step = step + 1;
        }
        done.into_iter().collect()
    }
}
