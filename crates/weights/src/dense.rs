//! Dense weights with their optimiser state: a shard's share, a worker's own, or a server tower's.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::Precision;
use xdl_checkpoint::{OptimizerStart, OptimizerStarts, Tensor};
use xdl_graph::{Layout, Parameter};
use xdl_kernels::Pool;
use xdl_optim::{State, Update, adopt};
use xdl_spec::Optimizer;

use crate::Error;
use crate::ages::{self, StepContext};
use crate::average::{self, LAST};
use crate::block::{Block, update_blocks};
use crate::record_format::LARGEST_WEIGHT;

/// Work for one thread at a time. Long runs are faster, but a small tower must still have a few jobs
/// for each of many threads.
const LEAST_FLOATS_AT_A_TIME: usize = 2 << 10;
const MOST_FLOATS_AT_A_TIME: usize = 32 << 10;
const JOBS_FOR_EACH_THREAD: usize = 2;

/// What one of a parameter's tensors holds.
#[derive(Clone, Copy, PartialEq)]
pub enum TensorKind {
    /// The weights that score.
    Weights,
    /// The weights that train. A checkpoint has them only where the others are their average.
    LastWeights,
    State(State),
}

/// Some partitions of a layout's flat vector.
pub struct DenseWeights {
    pub(crate) layout: Arc<Layout>,
    pub(crate) states: Vec<State>,
    pub(crate) blocks: Vec<Block>,
    start: OptimizerStart,
    /// Each step at which some of its state was fresh, in rising order.
    state_starts: Vec<u64>,
    /// The most steps that the average of the dense tower's weights spans in training, or 0 if they
    /// have none. Weights that only score have `None`, and take a checkpoint's average for their own.
    average_steps: Option<u64>,
}

impl DenseWeights {
    /// The weights that a new run starts with.
    pub fn new(layout: Arc<Layout>, partitions: Range<usize>, states: Vec<State>) -> DenseWeights {
        let flat = layout.initial_weights();
        let blocks =
            partitions.map(|partition| Block::new(&layout, partition, &flat, &states)).collect();
        DenseWeights {
            layout,
            states,
            blocks,
            start: OptimizerStart::default(),
            state_starts: vec![0],
            average_steps: None,
        }
    }

    /// Gives the weights an average over up to this many steps, unless that is 0.
    pub fn averaged(mut self, average_steps: u64) -> DenseWeights {
        self.average_steps = Some(average_steps);
        if average_steps == 0 {
            return self;
        }
        for block in &mut self.blocks {
            block.average = Some(vec![0.0; block.span.len()]);
            block.move_average(1.0);
        }
        self
    }

    /// How far the average moves over the run's `steps`. The youngest weights set its window.
    pub fn average_rate(&self, steps: Range<u64>) -> f32 {
        let youngest = self.state_starts.last().copied().unwrap_or(0);
        let age = steps.end.saturating_sub(youngest);
        average::rate(self.average_steps.unwrap_or(0), age, steps.end.saturating_sub(steps.start))
    }

    /// Moves the average towards imported weights, which have taken these steps elsewhere.
    pub fn move_average(&mut self, steps: Range<u64>) {
        let rate = self.average_rate(steps);
        for block in &mut self.blocks {
            block.move_average(rate);
        }
    }

    /// Tells it from which steps its schedule and its state count.
    pub fn set_starts(&mut self, starts: &OptimizerStarts) {
        let cohorts = ages::cohorts(&self.layout, starts);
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
        moment: StepContext,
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
    pub fn adopt(&mut self, optimizer: &Optimizer) {
        for block in &mut self.blocks {
            let statistics = block.statistics();
            let (weights, state) = block.values[..statistics].split_at_mut(block.trained);
            adopt(optimizer, weights, state);
        }
    }

    /// Where its partitions start in the flat vector.
    pub fn first_float(&self) -> usize {
        self.blocks[0].span.start
    }

    /// Its blocks, in groups that are each worth handing to a thread.
    pub fn block_groups(&self, pool: &Pool) -> impl Iterator<Item = &[Block]> + use<'_> {
        self.blocks.chunks(self.blocks_at_a_time(pool))
    }

    pub fn block_groups_mut(
        &mut self,
        pool: &Pool,
    ) -> impl Iterator<Item = &mut [Block]> + use<'_> {
        let each = self.blocks_at_a_time(pool);
        self.blocks.chunks_mut(each)
    }

    fn blocks_at_a_time(&self, pool: &Pool) -> usize {
        let block_floats = self.blocks[0].span.len().max(1);
        let share = self.blocks.len() * block_floats / (JOBS_FOR_EACH_THREAD * pool.threads());
        share.clamp(LEAST_FLOATS_AT_A_TIME, MOST_FLOATS_AT_A_TIME).div_ceil(block_floats)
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

    /// Takes values in the order of [`DenseWeights::export`].
    pub fn import(&mut self, with_state: bool, mut values: &[f32]) {
        for block in &mut self.blocks {
            let statistics = block.statistics();
            let end = if with_state { statistics } else { block.trained };
            for own in [0..end, statistics..block.values.len()] {
                let next = values.split_off(..own.len()).expect("as many as `export` gives");
                block.values[own].copy_from_slice(next);
            }
        }
    }

    /// `gradient` covers its part of the flat vector. `updates` are from [`DenseWeights::updates`].
    pub fn update(&mut self, pool: &Pool, gradient: &[f32], updates: &[Update]) {
        let first = self.first_float();
        pool.map(self.block_groups_mut(pool), |blocks| {
            update_blocks(pool, blocks, gradient, first, updates, 1.0)
        });
    }

    /// The kinds of optimiser state that a parameter has, each with its place in a block.
    fn states_of(&self, parameter: &Parameter) -> impl Iterator<Item = (usize, State)> + use<> {
        let is_trained = parameter.range.start < self.layout.trained_floats();
        (1..).zip(if is_trained { self.states.clone() } else { Vec::new() })
    }

    /// A parameter that lies on several servers is stored as flat pieces, named `NAME[START]`.
    pub fn tensors(&self) -> Result<Vec<Tensor>, Error> {
        let mut tensors = Vec::new();
        for parameter in self.layout.parameters() {
            let Parameter { name, range, shape, .. } = parameter;
            let is_trained = range.start < self.layout.trained_floats();
            let mut add = |tensor: String, pieces: Vec<&[f32]>, are_weights: bool| {
                let values = pieces.concat();
                let largest = if are_weights && is_trained { LARGEST_WEIGHT } else { f32::MAX };
                if !Precision::F32.are_within(&values, largest) {
                    return Err(Error::Diverged(name.clone()));
                }
                if values.len() == range.len() {
                    tensors.push(Tensor { name: tensor, shape: shape.clone(), values });
                } else if !values.is_empty() {
                    let start = self.first_float().saturating_sub(range.start);
                    let name = format!("{tensor}[{start}]");
                    tensors.push(Tensor { name, shape: vec![values.len()], values });
                }
                Ok::<_, Error>(())
            };
            let pieces = |place| self.blocks.iter().map(|block| block.get(range, place)).collect();
            let averages = self.blocks.iter().map(|block| block.get_average(range));
            add(name.clone(), averages.collect(), true)?;
            if self.average_steps.is_some_and(|steps| steps > 0) {
                add(format!("{name}:{LAST}"), pieces(0), true)?;
            }
            for (place, state) in self.states_of(parameter) {
                add(format!("{name}:{}", state.name), pieces(place), false)?;
            }
        }
        Ok(tensors)
    }

    /// Takes its share of each tensor that `get` has. That is given the parameter, the tensor's name,
    /// and what the tensor holds.
    pub fn set(
        &mut self,
        mut get: impl FnMut(&Parameter, &str, TensorKind) -> Result<Option<Vec<f32>>, Error>,
    ) -> Result<(), Error> {
        for parameter in self.layout.parameters() {
            let Parameter { name, range, .. } = parameter;
            let Some(weights) = get(parameter, name, TensorKind::Weights)? else { continue };
            let mut last = None;
            if self.average_steps.is_some() {
                last = get(parameter, &format!("{name}:{LAST}"), TensorKind::LastWeights)?;
            }
            for block in &mut self.blocks {
                block.set_average(range, &weights);
                block.set(range, 0, last.as_ref().unwrap_or(&weights));
            }
            for (place, state) in self.states_of(parameter) {
                let tensor = format!("{name}:{}", state.name);
                if let Some(values) = get(parameter, &tensor, TensorKind::State(state))? {
                    for block in &mut self.blocks {
                        block.set(range, place, &values);
                    }
                }
            }
        }
        Ok(())
    }
}
