//! Server towers: trainable networks over content that this server holds.
//!
//! ```text
//! pull   id -> forward cache, or else content -> tower -> output
//! push   summed output gradients -> one backward pass, from the cached values -> this server's gradient
//! round  all servers' gradients are summed, and each applies that sum to its own copy
//! ```
//!
//! A round is named by the step at which the coordinator began it, and the next begins only when
//! every server has applied it. So all copies go through the same weights.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ahash::AHashMap;
use xdl_batch::id::PARTITIONS;
use xdl_batch::{Batch, Dense, Unique};
use xdl_checkpoint::TowerCounts;
use xdl_coordinator::Round;
use xdl_kernels::Pool;
use xdl_optim::states;
use xdl_spec::Model;
use xdl_table::Absent;
use xdl_tower::{Gradients, Graph, Inputs, Tower, Weights};

use crate::{DenseWeights, Error, Held, Moment};

/// The content that goes through a tower at a time.
const BLOCK_FLOATS: usize = 4 << 20;
/// Past this a forward cache starts afresh. Only a long evaluation fills one.
const CACHE_FLOATS: usize = 1 << 27;

/// A tower's weights, ready to run.
pub(crate) struct Network {
    pub dense: DenseWeights,
    graph: Arc<Graph>,
    weights: Weights,
    is_prepared: bool,
    tower: Tower,
}

impl Network {
    pub fn new(graph: Arc<Graph>, dense: DenseWeights) -> Network {
        Network {
            tower: Tower::backward_only(graph.clone()),
            weights: Weights::default(),
            is_prepared: false,
            graph,
            dense,
        }
    }

    /// Each node's values for these vectors. The last are the outputs.
    pub fn forward(&mut self, pool: &Pool, vectors: Dense) -> Result<Vec<Dense>, Error> {
        let batch = Batch {
            rows: vectors.values.len() / vectors.width,
            dense: vec![vectors],
            ..Batch::default()
        };
        let inputs = Inputs { batch: &batch, unique: &Unique::default(), rows: &[] };
        if !std::mem::replace(&mut self.is_prepared, true) {
            self.dense.export(false, &mut self.weights.flat);
            self.weights.prepare_for_training(pool, &self.graph, inputs);
        }
        self.tower
            .logits(pool, &self.weights, inputs, None)
            .map_err(|error| Error::Failed(error.to_string()))
    }
}

struct Running {
    name: String,
    held: Arc<Held>,
    network: Network,
    /// The forward cache: each id's place among `values`, which are by node.
    places: AHashMap<u64, u32>,
    values: Vec<Dense>,
    /// Where its weights' gradient is among all towers'. Empty if it is frozen.
    span: Range<usize>,
    /// As in [`Held::counts`], through all generations.
    counts: TowerCounts,
}

impl Running {
    fn block_ids(&self) -> usize {
        let widths: usize = self.network.graph.task_widths().iter().sum();
        BLOCK_FLOATS.div_ceil(self.held.content.0.dim().max(widths))
    }

    fn vectors(&self, pool: &Pool, ids: &[u64]) -> Dense {
        const IDS_AT_A_TIME: usize = 64;
        let (table, width) = (&self.held.content.0, self.held.content.0.dim());
        let mut values = vec![0.0; ids.len() * width];
        let pieces = ids.chunks(IDS_AT_A_TIME).zip(values.chunks_mut(IDS_AT_A_TIME * width));
        pool.map(pieces, |(ids, out)| table.read(pool.isa(), ids, Absent::Zeros, out));
        Dense { width, values }
    }

    fn forget(&mut self) {
        self.places.clear();
        self.values.iter_mut().for_each(|node| node.values.clear());
    }

    /// Runs the tower for those of `ids` that have content and are not in the cache. Returns, for
    /// each id that has content, its place among `ids` and in the cache.
    fn resolve(&mut self, pool: &Pool, ids: &[u64]) -> Result<Vec<(usize, usize)>, Error> {
        if self.values.iter().map(|node| node.values.len()).sum::<usize>() > CACHE_FLOATS {
            self.forget();
        }
        let (content, known, mut missing) = (&self.held.content.0, self.places.len(), Vec::new());
        let places =
            ids.iter().enumerate().filter(|(_, id)| content.contains(**id)).map(|(at, &id)| {
                let place = self.places.entry(id).or_insert_with(|| {
                    missing.push(id);
                    (known + missing.len() - 1) as u32
                });
                (at, *place as usize)
            });
        let places = places.collect();
        for block in missing.chunks(self.block_ids()) {
            let computed = self
                .network
                .forward(pool, self.vectors(pool, block))
                .inspect_err(|_| self.forget())?;
            self.values
                .iter_mut()
                .zip(computed)
                .for_each(|(node, more)| node.values.extend(more.values));
        }
        self.counts.runs += missing.len() as u64;
        self.held.counts[1].fetch_add(missing.len() as u64, Ordering::Relaxed);
        Ok(places)
    }
}

/// All of a model's towers, on one server.
pub(crate) struct Towers {
    model: Arc<Model>,
    list: Vec<Running>,
    /// What this server has gathered since the last round began.
    gradient: Vec<f32>,
    /// That round; this server's gradient in it; and all servers' sum, in this server's partitions.
    round: u64,
    sealed: Vec<f32>,
    pub summed: Option<Vec<f32>>,
    pub is_applied: bool,
}

/// The part of all towers' gradient that the server of these partitions sums.
pub fn tower_span(model: &Model, graph: &Graph, partitions: Range<usize>) -> Range<usize> {
    let trained =
        model.server_towers.iter().zip(&graph.server_towers).filter(|(tower, _)| !tower.frozen);
    let floats: usize = trained.map(|(_, graph)| graph.floats()).sum();
    floats * partitions.start / PARTITIONS..floats * partitions.end / PARTITIONS
}

impl Towers {
    /// With no `held`, there are none.
    pub fn new(model: Arc<Model>, graph: &Graph, held: &[Arc<Held>]) -> Towers {
        let mut floats = 0;
        let all = model.server_towers.iter().zip(&graph.server_towers).zip(held);
        let list = all.map(|((spec, graph), held)| {
            let dense = DenseWeights::new(
                graph.clone(),
                0..PARTITIONS,
                states(&model.optimizer.dense.rule),
            );
            let first = floats;
            floats += if spec.frozen { 0 } else { graph.floats() };
            Running {
                name: spec.name.clone(),
                held: held.clone(),
                network: Network::new(graph.clone(), dense),
                places: AHashMap::new(),
                values: graph
                    .task_widths()
                    .into_iter()
                    .map(|width| Dense { width, values: Vec::new() })
                    .collect(),
                span: first..floats,
                counts: TowerCounts::default(),
            }
        });
        let list = list.collect();
        Towers {
            model,
            list,
            gradient: vec![0.0; floats],
            round: 0,
            sealed: Vec::new(),
            summed: None,
            is_applied: true,
        }
    }

    /// Each tower's name, weights and counts.
    pub fn parts(&mut self) -> impl Iterator<Item = (&str, &mut DenseWeights, &mut TowerCounts)> {
        self.list.iter_mut().map(|tower| {
            tower.counts.content_rows = tower.held.content.rows() as u64;
            tower.counts.content_checksum = Some(tower.held.checksum);
            (&*tower.name, &mut tower.network.dense, &mut tower.counts)
        })
    }

    /// Fills `out`, which is `[ids, outputs]`. An id with no content reads as zeros.
    pub fn read(
        &mut self,
        pool: &Pool,
        tower: usize,
        ids: &[u64],
        absent: Absent,
        out: &mut [f32],
    ) -> Result<(), Error> {
        let tower = &mut self.list[tower];
        let (places, outputs) =
            (tower.resolve(pool, ids)?, tower.values.last().expect("it has a layer"));
        for row in out.chunks_mut(outputs.width) {
            absent.fill(row);
        }
        for &(at, place) in &places {
            out[at * outputs.width..][..outputs.width]
                .copy_from_slice(outputs.samples(place..place + 1));
        }
        tower.counts.ids_without_content += (ids.len() - places.len()) as u64;
        tower.held.counts[0].fetch_add(ids.len() as u64, Ordering::Relaxed);
        tower.held.counts[2].fetch_add((ids.len() - places.len()) as u64, Ordering::Relaxed);
        Ok(())
    }

    /// Takes the gradients of distinct ids' outputs back through the tower, in the ids' order.
    pub fn backward(
        &mut self,
        pool: &Pool,
        tower: usize,
        ids: &[u64],
        d_outputs: &[f32],
        scale: f32,
    ) -> Result<(), Error> {
        let tower = &mut self.list[tower];
        if tower.span.is_empty() {
            return Ok(());
        }
        let (places, mut gradients) = (tower.resolve(pool, ids)?, Gradients::default());
        let width = d_outputs.len() / ids.len().max(1);
        for block in places.chunks(tower.block_ids()) {
            let pick = |width: usize, all: &[f32], row: fn(&(usize, usize)) -> usize| {
                let rows: Vec<_> =
                    block.iter().map(|pair| &all[row(pair) * width..][..width]).collect();
                Dense { width, values: rows.concat() }
            };
            let own: Vec<u64> = block.iter().map(|&(at, _)| ids[at]).collect();
            let cached =
                tower.values.iter().map(|node| pick(node.width, &node.values, |pair| pair.1));
            let batch = Batch {
                rows: block.len(),
                dense: [tower.vectors(pool, &own)].into_iter().chain(cached).collect(),
                labels: vec![pick(width, d_outputs, |pair| pair.0)],
                ..Batch::default()
            };
            let (Network { tower: executor, weights, .. }, unique) =
                (&mut tower.network, &Unique::default());
            let done = executor.gradients(
                pool,
                weights,
                Inputs { batch: &batch, unique, rows: &[] },
                0,
                &mut gradients,
            );
            done.map_err(|_| Error::Diverged(tower.name.clone()))?;
            self.gradient[tower.span.clone()]
                .iter_mut()
                .zip(&gradients.dense)
                .for_each(|(sum, g)| *sum += scale * g);
        }
        Ok(())
    }

    /// This server's gradient in a round. It is whatever has been gathered when that is first asked.
    pub fn sealed(&mut self, round: &Round) -> Result<&[f32], Error> {
        if round.steps.end < self.round {
            return Err(Error::Late);
        } else if round.steps.end > self.round {
            if !self.is_applied {
                return Err(Error::Lost("it has missed a round of its towers".into()));
            }
            std::mem::swap(&mut self.sealed, &mut self.gradient);
            self.gradient.clear();
            self.gradient.resize(self.sealed.len(), 0.0);
            (self.round, self.summed, self.is_applied) = (round.steps.end, None, false);
        }
        Ok(&self.sealed)
    }

    /// Applies all servers' summed gradient, once. Without `sum`, this server is the only one.
    pub fn apply(
        &mut self,
        pool: &Pool,
        round: &Round,
        total_steps: u64,
        sum: Option<&[f32]>,
    ) -> Result<(), Error> {
        self.sealed(round)?;
        if std::mem::replace(&mut self.is_applied, true) {
            return Ok(());
        }
        let mean = 1.0 / (round.steps.end - round.steps.start) as f32;
        let moment = Moment { step: round.steps.start, total_steps, scale: mean };
        // A round may take several steps, so state has had its share of the rounds.
        let updates_since = |start: u64| {
            let share = moment.step.saturating_sub(start) as f64 / moment.step.max(1) as f64;
            (round.updates as f64 * share).round() as u64
        };
        for tower in self.list.iter_mut().filter(|tower| !tower.span.is_empty()) {
            let dense = &mut tower.network.dense;
            let updates = dense.updates(&self.model.optimizer.dense, moment, updates_since);
            dense.update(pool, &sum.unwrap_or(&self.sealed)[tower.span.clone()], &updates);
            tower.network.is_prepared = false;
            tower.forget();
        }
        Ok(())
    }
}
