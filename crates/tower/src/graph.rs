//! A compiled network: plain data, shared by all threads.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::Random;
use xdl_spec::Loss;

use crate::ops::Op;

/// Dense weights are one flat vector, and so is their gradient:
///
/// ```text
/// | small parameters | large matrices | running statistics |
///   summed by chunk    summed by tile   their "gradient" is the batch's own statistic
/// ```
pub struct Graph {
    /// In order of evaluation. Node `n` computes value `n`.
    pub(crate) nodes: Vec<Node>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) heads: Vec<Head>,
    /// The nodes whose values add up to an auxiliary loss, each with its weight.
    pub(crate) auxiliary: Vec<(usize, f32)>,
    pub(crate) layers: Vec<LayerShape>,
    pub(crate) paired: Vec<Vec<usize>>,
    pub(crate) table_dims: Vec<usize>,
    /// The tables that are server towers' outputs.
    pub(crate) tower_tables: Vec<usize>,
    pub(crate) seed: u64,
    /// Whether training may round the operands of the linear layers' products.
    pub(crate) is_bf16: bool,
    /// Each has a head for every node but its input, the last of which is its output.
    pub server_towers: Vec<Arc<Graph>>,
}

pub(crate) struct Node {
    pub op: Op,
    pub width: usize,
    /// For a sequence, the sparse feature whose positions are its rows.
    pub axis: Option<usize>,
    /// Whether anything that trains lies behind it.
    pub needs_gradient: bool,
    /// The layer that made it.
    pub layer: Option<usize>,
}

/// A task's end of the graph.
pub(crate) struct Head {
    /// For retrieval, the query and the candidate side by side.
    pub logits: usize,
    pub temperature: f32,
    pub loss: Loss,
    pub loss_weight: f32,
    /// The unit in which a squared error is measured.
    pub scale: f32,
    /// Of a logistic task whose odds are shifted in training: the share of its negatives that is left.
    pub negatives_kept: Option<f32>,
}

/// A named range of the flat vector.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
    pub(crate) role: Role,
    pub(crate) start: Start,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    SummedByChunk,
    SummedByTile,
    Statistic,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    Uniform { limit: f32 },
    Constant(f32),
}

/// What a layer puts out.
#[derive(Clone, Debug)]
pub struct LayerShape {
    pub name: String,
    pub width: usize,
    pub is_sequence: bool,
    pub parameters: usize,
}

impl Graph {
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub fn layers(&self) -> &[LayerShape] {
        &self.layers
    }

    /// The length of the flat vector.
    pub fn floats(&self) -> usize {
        self.end_of(Role::Statistic)
    }

    /// Where the weights that an optimiser trains end, and the running statistics begin.
    pub fn trained_floats(&self) -> usize {
        self.end_of(Role::SummedByTile)
    }

    pub(crate) fn end_of(&self, role: Role) -> usize {
        self.parameters
            .iter()
            .filter(|parameter| parameter.role <= role)
            .map(|parameter| parameter.range.len())
            .sum()
    }

    /// Groups of sparse features whose sequences must be equally long in each row.
    pub fn paired_sequences(&self) -> &[Vec<usize>] {
        &self.paired
    }

    /// Whether training's forward pass gives other logits than scoring's.
    pub fn differs_in_training(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Dropout(_) | Op::Normalize(_)))
    }

    /// Which nodes the tasks depend on or, in training, any loss does.
    pub(crate) fn needed(&self, training: bool) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        self.heads.iter().for_each(|head| needed[head.logits] = true);
        self.auxiliary.iter().for_each(|&(node, _)| needed[node] = training);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if needed[index] {
                node.op.inputs().into_iter().for_each(|input| needed[input] = true);
            }
        }
        needed
    }

    /// How many labels each task has for a row, and so how many scores.
    pub fn score_widths(&self) -> Vec<usize> {
        let width = |(head, logits): (&Head, usize)| {
            if head.loss == Loss::InBatchSoftmax { 1 } else { logits }
        };
        self.heads.iter().zip(self.task_widths()).map(width).collect()
    }

    /// How many logits each task has.
    pub fn task_widths(&self) -> Vec<usize> {
        self.heads.iter().map(|head| self.nodes[head.logits].width).collect()
    }

    /// The floats that all nodes put out, when each sequence feature has `positions(feature)`.
    pub fn activation_floats(&self, rows: usize, positions: impl Fn(usize) -> usize) -> usize {
        let floats = |node: &Node| node.width.saturating_mul(node.axis.map_or(rows, &positions));
        self.nodes.iter().map(floats).fold(0, usize::saturating_add)
    }

    /// Each parameter starts as a function of the seed and its own name only.
    pub fn initial_weights(&self) -> Vec<f32> {
        let mut flat = vec![0.0; self.floats()];
        for parameter in &self.parameters {
            let mut random = Random::new(self.seed, &parameter.name);
            flat[parameter.range.clone()].fill_with(|| match parameter.start {
                Start::Uniform { limit } => random.uniform(limit),
                Start::Constant(value) => value,
            });
        }
        flat
    }
}
