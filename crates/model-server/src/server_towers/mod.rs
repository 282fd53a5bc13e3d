//! Server towers: trainable networks over content that this server holds.
//!
//! ```text
//! pull     id -> forward cache, or else content -> server tower -> output
//! push     summed output gradients -> one backward pass, from the cached values -> this server's gradient
//! update   all servers' gradients are summed, and each applies that sum to its own copy
//! ```
//!
//! An update is named by the step at which the coordinator began it, and the next begins only when
//! every server has applied it. So all copies go through the same weights.

mod cache;

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::TowerCounts;

use xdl_graph::Graph;
use xdl_kernels::Pool;
use xdl_optim::states;
use xdl_protocol::TowerUpdate;
use xdl_spec::Model;
use xdl_table::Absent;
use xdl_weights::{DenseWeights, LoadedContent, ServerTowerNetwork, StepContext};

use self::cache::CachedServerTower;
use crate::Error;

/// All of a model's server towers, on one server. Their gradients lie end to end in one vector.
pub(crate) struct ServerTowers {
    model: Arc<Model>,
    towers: Vec<CachedServerTower>,
    /// For each server tower, its part of the gradient. A frozen tower's part is empty.
    spans: Vec<Range<usize>>,
    /// What this server has gathered since the last update began.
    gradient: Vec<f32>,
    /// The step at which the last update began.
    update_step: u64,
    /// This server's gradient in that update.
    sealed: Vec<f32>,
    /// The sum of all servers' gradients in that update, within this server's partitions.
    pub summed: Option<Vec<f32>>,
    /// Whether that update has been applied.
    is_applied: bool,
}

/// What a checkpoint holds of a server tower.
pub(crate) struct ServerTowerState<'a> {
    pub name: &'a str,
    pub dense: &'a mut DenseWeights,
    pub counts: &'a mut TowerCounts,
}

/// The part of all server towers' gradient that the server of these partitions sums.
pub fn server_tower_span(
    model: &Model,
    graphs: &[Arc<Graph>],
    partitions: Range<usize>,
) -> Range<usize> {
    let trained = model.server_towers.iter().zip(graphs).filter(|(spec, _)| !spec.frozen);
    let floats: usize = trained.map(|(_, graph)| graph.layout.floats()).sum();
    floats * partitions.start / PARTITIONS..floats * partitions.end / PARTITIONS
}

impl ServerTowers {
    /// `contents` has each server tower's content. If it is empty, there are none.
    pub fn new(
        model: Arc<Model>,
        graphs: &[Arc<Graph>],
        contents: &[Arc<LoadedContent>],
    ) -> ServerTowers {
        let mut towers = Vec::new();
        let mut spans = Vec::new();
        let mut floats = 0;
        for ((spec, graph), content) in model.server_towers.iter().zip(graphs).zip(contents) {
            let states = states(&model.optimizer.dense.rule);
            let dense = DenseWeights::new(graph.layout.clone(), 0..PARTITIONS, states);
            let network = ServerTowerNetwork::new(graph.clone(), dense);
            towers.push(CachedServerTower::new(spec.name.clone(), content.clone(), network));
            let trained_floats = if spec.frozen { 0 } else { graph.layout.floats() };
            spans.push(floats..floats + trained_floats);
            floats += trained_floats;
        }
        ServerTowers {
            model,
            towers,
            spans,
            gradient: vec![0.0; floats],
            update_step: 0,
            sealed: Vec::new(),
            summed: None,
            is_applied: true,
        }
    }

    /// Each server tower's state, to save it or to restore it before its first run.
    pub fn states(&mut self) -> impl Iterator<Item = ServerTowerState<'_>> {
        self.towers.iter_mut().map(|tower| {
            tower.counts.content_rows = tower.loaded.content.rows() as u64;
            tower.counts.content_checksum = Some(tower.loaded.checksum);
            ServerTowerState {
                name: &tower.name,
                dense: &mut tower.network.dense,
                counts: &mut tower.counts,
            }
        })
    }

    /// Fills `out` with one server tower's outputs: `[ids, outputs]`.
    pub fn read(
        &mut self,
        pool: &Pool,
        tower: usize,
        ids: &[u64],
        absent: Absent,
        out: &mut [f32],
    ) -> Result<(), Error> {
        self.towers[tower].read(pool, ids, absent, out)
    }

    /// Adds to this server's gradient, from those of one server tower's outputs for distinct ids.
    pub fn backward(
        &mut self,
        pool: &Pool,
        tower: usize,
        ids: &[u64],
        d_outputs: &[f32],
        scale: f32,
    ) -> Result<(), Error> {
        let sums = &mut self.gradient[self.spans[tower].clone()];
        if sums.is_empty() {
            return Ok(());
        }
        self.towers[tower].backward(pool, ids, d_outputs, scale, sums)
    }

    /// This server's gradient in an update. It is whatever has been gathered when that is first asked.
    pub fn sealed(&mut self, update: &TowerUpdate) -> Result<&[f32], Error> {
        if update.steps.end < self.update_step {
            return Err(Error::Late);
        }
        if update.steps.end > self.update_step {
            if !self.is_applied {
                return Err(Error::Lost("it has missed an update of its towers".into()));
            }
            std::mem::swap(&mut self.sealed, &mut self.gradient);
            self.gradient.clear();
            self.gradient.resize(self.sealed.len(), 0.0);
            self.update_step = update.steps.end;
            self.summed = None;
            self.is_applied = false;
        }
        Ok(&self.sealed)
    }

    /// Applies all servers' summed gradient, once. Without `sum`, this server is the only one.
    pub fn apply(
        &mut self,
        pool: &Pool,
        update: &TowerUpdate,
        total_steps: u64,
        sum: Option<&[f32]>,
    ) -> Result<(), Error> {
        self.sealed(update)?;
        if self.is_applied {
            return Ok(());
        }
        self.is_applied = true;
        let sum = sum.unwrap_or(&self.sealed);
        let mean = 1.0 / (update.steps.end - update.steps.start) as f32;
        let moment = StepContext { step: update.steps.start, total_steps, scale: mean };
        // An update may take several steps, so optimiser state has had its share of the updates.
        let updates_since = |start: u64| {
            let share = moment.step.saturating_sub(start) as f64 / moment.step.max(1) as f64;
            (update.earlier_updates as f64 * share).round() as u64
        };
        for (tower, span) in self.towers.iter_mut().zip(&self.spans) {
            if span.is_empty() {
                continue;
            }
            let dense = &mut tower.network.dense;
            let updates = dense.updates(&self.model.optimizer.dense, moment, updates_since);
            dense.update(pool, &sum[span.clone()], &updates);
            tower.weights_changed();
        }
        Ok(())
    }
}
