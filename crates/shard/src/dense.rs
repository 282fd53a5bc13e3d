//! Dense weights with their optimiser state: a shard's share, a worker's own, or a server tower's.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checkpoint, Start, Starts, Tensor};
use xdl_kernels::Pool;
use xdl_optim::{State, Update, adopt, states};
use xdl_spec::{Model, Optimizer};
use xdl_tower::{Graph, Parameter};

use crate::Error;
use crate::ages::{self, Moment};
use crate::files::check;
use crate::load::load_dense;

/// Work for one thread at a time.
const FLOATS_AT_A_TIME: usize = 32 << 10;

/// How far running statistics move towards each step's own, as in PyTorch.
const STATISTICS_MOMENTUM: f32 = 0.1;

/// The part of the flat vector that belongs to these partitions.
pub fn dense_span(graph: &Graph, partitions: Range<usize>) -> Range<usize> {
    let floats = graph.floats();
    let each = floats.div_ceil(PARTITIONS).next_multiple_of(16);
    (partitions.start * each).min(floats)..(partitions.end * each).min(floats)
}

/// The same, in what [`DenseWeights::export`] gives.
pub fn exported_span(
    model: &Model,
    graph: &Graph,
    partitions: Range<usize>,
    with_state: bool,
) -> Range<usize> {
    let kinds = if with_state { states(&model.optimizer.dense.rule).len() } else { 0 };
    let span = dense_span(graph, partitions);
    let [start, end] = [span.start, span.end].map(|at| at + kinds * at.min(graph.trained_floats()));
    start..end
}

/// Some partitions of a graph's flat vector.
pub struct DenseWeights {
    graph: Arc<Graph>,
    states: Vec<State>,
    pub(crate) blocks: Vec<Block>,
    start: Start,
    /// Each step at which some of its state was fresh, in rising order.
    state_starts: Vec<u64>,
}

impl DenseWeights {
    /// The first weights.
    pub fn new(graph: Arc<Graph>, partitions: Range<usize>, states: Vec<State>) -> DenseWeights {
        let flat = graph.initial_weights();
        let blocks =
            partitions.map(|partition| Block::new(&graph, partition, &flat, &states)).collect();
        DenseWeights { graph, states, blocks, start: Start::default(), state_starts: vec![0] }
    }

    /// Tells it from which steps its schedule and its state count.
    pub fn set_starts(&mut self, starts: &Starts) {
        let cohorts = ages::cohorts(&self.graph, starts);
        self.start = starts.dense;
        self.state_starts = cohorts.iter().map(|(_, state)| *state).collect();
        self.state_starts.push(starts.dense.state);
        self.state_starts.sort_unstable();
        self.state_starts.dedup();
        for block in &mut self.blocks {
            let Range { start, end } = block.span;
            let first = cohorts.partition_point(|(range, _)| range.end <= start);
            block.cohorts.clear();
            for (range, state) in cohorts[first..].iter().take_while(|(range, _)| range.start < end)
            {
                let within = range.start.max(start) - start..range.end.min(end) - start;
                block.cohorts.push((within, self.state_starts.partition_point(|own| own < state)));
            }
        }
    }

    /// An update for each age of its state, or one where they agree. `updates_since` gives the
    /// number that there have been since a step.
    pub fn updates(
        &self,
        optimizer: &Optimizer,
        moment: Moment,
        updates_since: impl Fn(u64) -> u64,
    ) -> Vec<Update> {
        let update = |&state: &u64| moment.update(optimizer, self.start, updates_since(state));
        let mut updates: Vec<Update> = self.state_starts.iter().map(update).collect();
        if updates.iter().all(|update| *update == updates[0]) {
            updates.truncate(1);
        }
        updates
    }

    /// Makes first state stand for weights that were learnt elsewhere.
    pub(crate) fn adopt(&mut self, optimizer: &Optimizer) {
        for block in &mut self.blocks {
            let statistics = block.statistics();
            let (weights, state) = block.values[..statistics].split_at_mut(block.trained);
            adopt(optimizer, weights, state);
        }
    }

    pub(crate) fn blocks_at_a_time(&self) -> usize {
        FLOATS_AT_A_TIME.div_ceil(self.blocks[0].span.len().max(1))
    }

    /// Its part of the flat vector or, `with_state`, each partition with its state in turn.
    pub fn export(&self, with_state: bool, out: &mut Vec<f32>) {
        out.clear();
        for block in &self.blocks {
            let end = if with_state { block.statistics() } else { block.trained };
            out.extend_from_slice(&block.values[..end]);
            out.extend_from_slice(&block.values[block.statistics()..]);
        }
    }

    pub fn import(&mut self, with_state: bool, mut values: &[f32]) {
        for block in &mut self.blocks {
            let statistics = block.statistics();
            for own in [
                0..if with_state { statistics } else { block.trained },
                statistics..block.values.len(),
            ] {
                let next = values.split_off(..own.len()).expect("as many as `export` gives");
                block.values[own].copy_from_slice(next);
            }
        }
    }

    /// `gradient` covers its part of the flat vector. `updates` are from [`DenseWeights::updates`].
    pub fn update(&mut self, pool: &Pool, gradient: &[f32], updates: &[Update]) {
        let (first, each) = (self.blocks[0].span.start, self.blocks_at_a_time());
        pool.map(self.blocks.chunks_mut(each), |blocks| {
            update_blocks(pool, blocks, (gradient, first), updates)
        });
    }

    /// The names of a parameter's weights and of each kind of its state.
    fn tensor_names(&self, parameter: &Parameter) -> Vec<String> {
        let states =
            self.states.iter().filter(|_| parameter.range.start < self.graph.trained_floats());
        [parameter.name.clone()]
            .into_iter()
            .chain(states.map(|state| format!("{}:{}", parameter.name, state.name)))
            .collect()
    }

    /// A parameter that lies on several servers is stored as flat pieces, named `NAME[START]`.
    pub(crate) fn tensors(&self) -> Result<Vec<Tensor>, Error> {
        let mut tensors = Vec::new();
        for parameter in self.graph.parameters() {
            for (state, name) in self.tensor_names(parameter).into_iter().enumerate() {
                let values = self
                    .blocks
                    .iter()
                    .map(|block| block.get(&parameter.range, state))
                    .collect::<Vec<_>>()
                    .concat();
                check(
                    &parameter.name,
                    &values,
                    state == 0 && parameter.range.start < self.graph.trained_floats(),
                )?;
                if values.len() == parameter.range.len() {
                    tensors.push(Tensor { name, shape: parameter.shape.clone(), values });
                } else if !values.is_empty() {
                    let name = format!(
                        "{name}[{}]",
                        self.blocks[0].span.start.saturating_sub(parameter.range.start)
                    );
                    tensors.push(Tensor { name, shape: vec![values.len()], values });
                }
            }
        }
        Ok(tensors)
    }

    /// Takes its share of each tensor that `get` has. That is given the parameter, the tensor's name,
    /// and the kind of state unless it is the weights.
    pub(crate) fn set(
        &mut self,
        mut get: impl FnMut(&Parameter, &str, Option<&State>) -> Result<Option<Vec<f32>>, Error>,
    ) -> Result<(), Error> {
        for parameter in self.graph.parameters() {
            for (state, name) in self.tensor_names(parameter).into_iter().enumerate() {
                if let Some(values) =
                    get(parameter, &name, state.checked_sub(1).map(|at| &self.states[at]))?
                {
                    self.blocks
                        .iter_mut()
                        .for_each(|block| block.set(&parameter.range, state, &values));
                }
            }
        }
        Ok(())
    }

    /// A checkpoint's whole flat vector.
    pub fn stored(graph: Arc<Graph>, checkpoint: &Checkpoint) -> Result<Vec<f32>, Error> {
        let (mut dense, mut flat) =
            (DenseWeights::new(graph, 0..PARTITIONS, Vec::new()), Vec::new());
        load_dense(checkpoint, [&mut dense])?;
        dense.export(false, &mut flat);
        Ok(flat)
    }
}

/// The gradient comes with where in the flat vector it starts.
pub(crate) fn update_blocks(
    pool: &Pool,
    blocks: &mut [Block],
    (gradient, first): (&[f32], usize),
    updates: &[Update],
) {
    pool.isa().vectorize(
        #[inline(always)]
        || {
            for block in blocks {
                block.update(&gradient[block.span.start - first..block.span.end - first], updates);
            }
        },
    )
}

/// One partition: `| trained weights | their states, one after another | running statistics |`.
pub(crate) struct Block {
    /// In the flat vector.
    pub span: Range<usize>,
    trained: usize,
    values: Vec<f32>,
    /// Its trained weights by the age of their state, each with the place of that among all ages.
    cohorts: Vec<(Range<usize>, usize)>,
}

impl Block {
    pub fn new(graph: &Graph, partition: usize, flat: &[f32], states: &[State]) -> Block {
        let span = dense_span(graph, partition..partition + 1);
        let trained = graph.trained_floats().clamp(span.start, span.end) - span.start;
        let (weights, statistics) = flat[span.clone()].split_at(trained);
        let state = states.iter().flat_map(|state| std::iter::repeat_n(state.initial, trained));
        Block {
            span,
            trained,
            cohorts: Vec::new(),
            values: weights
                .iter()
                .copied()
                .chain(state)
                .chain(statistics.iter().copied())
                .collect(),
        }
    }

    /// Where the running statistics start in `values`.
    fn statistics(&self) -> usize {
        self.values.len() - (self.span.len() - self.trained)
    }

    /// Where the part of `range` of the flat vector that is in this block lies in `values`. `range`
    /// is one parameter's, and `state` counts from 1, with 0 for the weights.
    fn locate(&self, range: &Range<usize>, state: usize) -> (Range<usize>, Range<usize>) {
        let [start, end] = [range.start, range.end]
            .map(|at| at.clamp(self.span.start, self.span.end) - self.span.start);
        let shift = if start < self.trained {
            state * self.trained
        } else {
            self.statistics() - self.trained
        };
        let within = (self.span.start + start).saturating_sub(range.start).min(range.len());
        (shift + start..shift + end, within..within + end - start)
    }

    pub fn get(&self, range: &Range<usize>, state: usize) -> &[f32] {
        &self.values[self.locate(range, state).0]
    }

    /// Takes its share of `values`, which are those of all of `range`.
    pub fn set(&mut self, range: &Range<usize>, state: usize, values: &[f32]) {
        let (here, there) = self.locate(range, state);
        self.values[here].copy_from_slice(&values[there]);
    }

    /// `out` and `gradient` below cover the block's span.
    pub fn read(&self, out: &mut [f32]) {
        out[..self.trained].copy_from_slice(&self.values[..self.trained]);
        out[self.trained..].copy_from_slice(&self.values[self.statistics()..]);
    }

    #[inline(always)]
    pub fn update(&mut self, gradient: &[f32], updates: &[Update]) {
        let statistics = self.statistics();
        let (trained, running) = self.values.split_at_mut(statistics);
        let whole = [(0..self.trained, 0)];
        let cohorts = if updates.len() == 1 { &whole[..] } else { &self.cohorts };
        for (part, age) in cohorts {
            updates[*age].apply_to(part.clone(), trained, &gradient[..self.trained]);
        }
        for (running, observed) in running.iter_mut().zip(&gradient[self.trained..]) {
            *running += STATISTICS_MOMENTUM * (observed - *running);
        }
    }
}
