//! The loss of a next-item task: at each position, a softmax over the next item and the batch's
//! negatives. With all items as negatives it is the full softmax. With a sample of them, each stands
//! for those that were not drawn (Bengio and Senécal, "Adaptive Importance Sampling", 2008).
//!
//! ```text
//! own[i]      = dot(state[i], item[next[i]]) / temperature
//! logit[i][j] = dot(state[i], item[j]) / temperature + correction[j],    but for j = next[i]
//! loss[i]     = ln(e^own[i] + sum over j of e^logit[i][j]) - own[i]
//! ```
//!
//! The logits are never all in memory. In each round, every thread takes a few blocks of positions
//! through the softmax and back to their states. Then each tile of negatives adds those blocks to its
//! gradient, in order. So neither the threads nor the size of a round can change a bit.

mod targets;

use std::ops::Range;

use xdl_graph::{Graph, LossFunction, NextItemSoftmax, NodeId, TaskLoss};
use xdl_kernels::{Epilogue, Isa, Matrix, Packed, Pool, Rhs, View};

pub use self::targets::{NextItemTarget, next_item_targets};
use crate::frame::Frame;
use crate::inputs::Inputs;
use crate::math::{add_scaled, dot, matrix, rescale};

const BLOCK_TARGETS: usize = 96;
const TILE_NEGATIVES: usize = 256;
/// A round has about this many logits for each thread, which stay in its cache, or else one block.
const THREAD_LOGITS: usize = 1 << 17;
/// The most logits of a round, unless one block has more.
const MOST_LOGITS: usize = 1 << 26;
/// The class of an item that is no negative.
const NO_CLASS: u32 = u32::MAX;

/// One batch's loss and gradients.
#[derive(Default)]
pub(crate) struct NextItemLosses {
    pub loss: f64,
    targets: Vec<NextItemTarget>,
    /// `[positions, dim]`, over the temperature.
    states: Matrix,
    /// `[positions, dim]`.
    d_states: Matrix,
    /// For each target, the gradient of its own logit.
    d_own_logits: Vec<f32>,
    tiles: Vec<Tile>,
    blocks: Vec<Block>,
}

/// Some neighbouring negatives.
#[derive(Default)]
struct Tile {
    classes: Range<usize>,
    /// `[classes, dim]`.
    gathered: Matrix,
    items: Packed,
    transposed_items: Packed,
    /// `[dim, classes]`.
    d_transposed_items: Matrix,
}

/// Some neighbouring targets.
#[derive(Default)]
struct Block {
    targets: Range<usize>,
    loss: f64,
    /// `[targets, dim]`. Each row is then multiplied by its factor.
    states: Matrix,
    transposed_states: Matrix,
    /// `[targets, negatives]`: the logits, and then their exponentials.
    powers: Matrix,
    /// For each target, what makes its exponentials the gradient of its logits.
    factors: Vec<f32>,
    d_own_logits: Vec<f32>,
    d_states: Matrix,
}

/// What all blocks of a batch read.
struct Softmax<'a> {
    isa: Isa,
    inputs: Inputs<'a>,
    loss: &'a NextItemSoftmax,
    loss_weight: f32,
    targets: &'a [NextItemTarget],
    states: &'a Matrix,
    /// For each slot of the items' table.
    classes: Vec<u32>,
}

impl Tile {
    fn fill(&mut self, isa: Isa, table: View, negatives: &[u32]) {
        let dim = table.ncols();
        self.gathered.resize(self.classes.len(), dim);
        for (row, &slot) in negatives[self.classes.clone()].iter().enumerate() {
            let item = table.row(slot as usize).to_slice().expect("contiguous rows");
            self.gathered.row_mut(row).copy_from_slice(item);
        }
        self.items.pack(isa, self.gathered.view());
        self.transposed_items.pack(isa, self.gathered.view().t());
        self.d_transposed_items.resize_zeroed(dim, self.classes.len());
    }

    fn add_gradient(&mut self, isa: Isa, block: &Block) {
        let powers = Rhs::View(block.powers.block(0..block.targets.len(), self.classes.clone()));
        let gradient = self.d_transposed_items.view_mut();
        isa.gemm(block.transposed_states.view(), powers, gradient, Epilogue::accumulate(true));
    }
}

impl Softmax<'_> {
    fn item(&self, slot: u32) -> &[f32] {
        let dim = self.states.cols();
        &self.inputs.rows[self.loss.table][slot as usize * dim..][..dim]
    }

    fn logits(&self, tiles: &[Tile], block: &mut Block) {
        let corrections = &self.inputs.unique.items.corrections;
        let rows = block.targets.len();
        block.states.resize(rows, self.states.cols());
        for (row, target) in self.targets[block.targets.clone()].iter().enumerate() {
            block.states.row_mut(row).copy_from_slice(self.states.row(target.position));
        }
        block.powers.resize(rows, corrections.len());
        for tile in tiles {
            let bias = Some(&corrections[tile.classes.clone()]);
            let logits = block.powers.block_mut(0..rows, tile.classes.clone());
            let items = Rhs::Packed(&tile.transposed_items);
            let epilogue = Epilogue { bias, ..Epilogue::default() };
            self.isa.gemm(block.states.view(), items, logits, epilogue);
        }
    }

    /// Takes the next item, and those that are masked, out of a target's negatives.
    fn mask(&self, target: &NextItemTarget, logits: &mut [f32]) {
        let inputs = self.inputs;
        let history = &inputs.batch.sparse[self.loss.history];
        let slots = &inputs.unique.slots[self.loss.history];
        let seen = target.masked.clone().filter(|&position| history.value(position) != 0.0);
        for slot in seen.map(|position| slots[position]).chain([target.slot]) {
            if let Some(logit) = logits.get_mut(self.classes[slot as usize] as usize) {
                *logit = f32::NEG_INFINITY;
            }
        }
    }

    fn losses(&self, block: &mut Block) {
        block.loss = 0.0;
        block.factors.clear();
        block.d_own_logits.clear();
        for (row, target) in self.targets[block.targets.clone()].iter().enumerate() {
            let logits = block.powers.row_mut(row);
            self.mask(target, logits);
            let own_logit = dot(block.states.row(row), self.item(target.slot));
            let negatives = self.isa.exponentiate(logits, own_logit);
            let total = negatives.sum + (own_logit - negatives.shift).exp();
            block.loss += f64::from(target.weight * (total.ln() + (negatives.shift - own_logit)));
            let factor = self.loss_weight * target.weight / total;
            block.factors.push(factor);
            block.d_own_logits.push(-factor * negatives.sum);
        }
    }

    /// Fills the states' gradient, and readies the block for the tiles.
    fn backward(&self, tiles: &[Tile], block: &mut Block) {
        let isa = self.isa;
        let (rows, dim) = block.states.view().dim();
        block.d_states.resize_zeroed(rows, dim);
        for tile in tiles {
            let powers = block.powers.block(0..rows, tile.classes.clone());
            let items = Rhs::Packed(&tile.items);
            isa.gemm(powers, items, block.d_states.view_mut(), Epilogue::accumulate(true));
        }
        let scale = self.loss.temperature.recip();
        for (row, target) in self.targets[block.targets.clone()].iter().enumerate() {
            let factor = block.factors[row];
            let d_state = block.d_states.row_mut(row);
            rescale(d_state, factor * scale);
            add_scaled(d_state, block.d_own_logits[row] * scale, self.item(target.slot));
            rescale(block.states.row_mut(row), factor);
        }
        block.transposed_states.resize(dim, rows);
        isa.transpose(block.states.view(), block.transposed_states.view_mut());
    }
}

impl NextItemLosses {
    /// Computes the loss and its gradients, once the forward pass has filled all `frames`.
    pub fn compute(
        &mut self,
        pool: &Pool,
        graph: &Graph,
        inputs: Inputs,
        batch_number: u64,
        frames: &[Frame],
    ) {
        let TaskLoss { function: LossFunction::NextItem(loss), weight } = &graph.task_losses[0]
        else {
            unreachable!("a next-item task is its model's only one")
        };
        let isa = pool.isa();
        let negatives = &inputs.unique.items.negatives;
        let table = matrix(&inputs.rows[loss.table], graph.tables[loss.table].dim);
        self.targets = next_item_targets(loss, inputs, batch_number);
        self.gather_states(graph.states_of(0), loss.temperature, frames);
        self.tiles.resize_with(negatives.len().div_ceil(TILE_NEGATIVES), Tile::default);
        pool.for_each(&mut self.tiles, |index, tile| {
            let first = index * TILE_NEGATIVES;
            tile.classes = first..negatives.len().min(first + TILE_NEGATIVES);
            tile.fill(isa, table, negatives);
        });

        let mut classes = vec![NO_CLASS; table.nrows()];
        for (class, &slot) in negatives.iter().enumerate() {
            classes[slot as usize] = class as u32;
        }
        let NextItemLosses { targets, states, d_states, d_own_logits, tiles, blocks, .. } = self;
        let softmax = Softmax { isa, inputs, loss, loss_weight: *weight, targets, states, classes };
        let block_logits = BLOCK_TARGETS * negatives.len().max(1);
        let round_blocks = pool.threads() * (THREAD_LOGITS / block_logits).clamp(1, 8);
        blocks.resize_with(round_blocks.min(MOST_LOGITS / block_logits).max(1), Block::default);

        self.loss = 0.0;
        d_own_logits.clear();
        for first in (0..targets.len()).step_by(blocks.len() * BLOCK_TARGETS) {
            let used = (targets.len() - first).div_ceil(BLOCK_TARGETS).min(blocks.len());
            let blocks = &mut blocks[..used];
            pool.for_each(blocks, |index, block| {
                let start = first + index * BLOCK_TARGETS;
                block.targets = start..targets.len().min(start + BLOCK_TARGETS);
                softmax.logits(tiles, block);
                softmax.losses(block);
                softmax.backward(tiles, block);
            });
            pool.for_each(tiles, |_, tile| {
                for block in &*blocks {
                    tile.add_gradient(isa, block);
                }
            });
            for block in blocks {
                self.loss += block.loss;
                d_own_logits.extend(&block.d_own_logits);
                for (row, target) in targets[block.targets.clone()].iter().enumerate() {
                    d_states.row_mut(target.position).copy_from_slice(block.d_states.row(row));
                }
            }
        }
    }

    fn gather_states(&mut self, node: NodeId, temperature: f32, frames: &[Frame]) {
        let parts = frames.iter().map(|frame| &frame.values[node]);
        let positions = parts.clone().map(Matrix::rows).sum();
        let dim = frames[0].values[node].cols();
        self.states.resize(positions, dim);
        self.d_states.resize_zeroed(positions, dim);
        let scale = temperature.recip();
        let rows = parts.flat_map(|part| (0..part.rows()).map(|row| part.row(row)));
        for (position, state) in rows.enumerate() {
            for (scaled, value) in self.states.row_mut(position).iter_mut().zip(state) {
                *scaled = value * scale;
            }
        }
    }

    /// The gradient of the states at these positions of the batch.
    pub fn d_states(&self, positions: Range<usize>) -> View<'_> {
        self.d_states.block(positions, 0..self.d_states.cols())
    }

    /// Adds what the items have got as negatives and as next items to their table's gradient.
    pub fn add_item_gradients(&mut self, isa: Isa, negatives: &[u32], gradient: &mut [f32]) {
        let dim = self.states.cols();
        let mut add = |slot: u32, factor: f32, addend: &[f32]| {
            add_scaled(&mut gradient[slot as usize * dim..][..dim], factor, addend);
        };
        for tile in &mut self.tiles {
            isa.transpose(tile.d_transposed_items.view(), tile.gathered.view_mut());
            for (row, &slot) in negatives[tile.classes.clone()].iter().enumerate() {
                add(slot, 1.0, tile.gathered.row(row));
            }
        }
        for (target, &d_logit) in self.targets.iter().zip(&self.d_own_logits) {
            add(target.slot, d_logit, self.states.row(target.position));
        }
    }
}
