//! A compiled dense tower: plain data, which all threads share.

use std::sync::Arc;

use serde::Serialize;
use xdl_batch::Random;

use crate::ids::NodeId;
use crate::layout::Layout;
use crate::ops::Op;

/// As JSON, it is what the PyTorch back end lowers.
#[derive(Clone, Debug, Serialize)]
pub struct Graph {
    /// In order of evaluation: a node reads only earlier nodes.
    pub nodes: Vec<Node>,
    pub layout: Arc<Layout>,
    /// Each task's logits. A retrieval task's are its query and its candidate side by side. A
    /// server tower has one output, which is its last node.
    pub outputs: Vec<NodeId>,
    /// The loss on each output. A server tower has none: it is given its output's gradient.
    pub task_losses: Vec<TaskLoss>,
    pub auxiliary_losses: Vec<AuxiliaryLoss>,
    /// In the model's order.
    #[serde(skip)]
    pub layers: Vec<LayerSummary>,
    /// In the model's order.
    pub tables: Vec<TableInput>,
    /// Groups of sparse features whose sequences must be equally long in each row.
    pub paired_sequences: Vec<Vec<usize>>,
    /// Whether training may round the operands of its matrix products to `bf16`.
    pub allows_bf16: bool,
    /// The graphs that model servers run to make some tables' rows, in the model's order.
    #[serde(skip)]
    pub server_towers: Vec<Arc<Graph>>,
}

/// One op and the shape of its value, which is `[samples, width]` or, for a sequence,
/// `[positions, width]`. Sequences are jagged: the samples' positions follow each other unpadded.
#[derive(Clone, Debug, Serialize)]
pub struct Node {
    pub op: Op,
    pub width: usize,
    /// For a sequence, the sparse feature that says how many positions each sample has.
    pub axis: Option<usize>,
    /// Whether its value depends on an embedding or a trained parameter.
    pub needs_gradient: bool,
    /// Whether its samples are a batch's requests, and not its rows. Only `share_requests` sets it.
    pub is_per_request: bool,
    /// The model's layer that made it. A node that a task made has none.
    pub layer: Option<usize>,
}

/// A mean over all of a batch's rows, whatever their sample weights and missing labels.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TaskLoss {
    pub function: LossFunction,
    /// Its factor in the sum of all losses.
    pub weight: f32,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "type")]
pub enum LossFunction {
    /// Binary cross entropy, as a mean over the outputs too.
    Logistic {
        /// In down-sampled data whose odds are corrected in the loss, the share of the negatives
        /// that is left.
        negatives_kept: Option<f32>,
    },
    /// Cross entropy over the outputs, which are the classes.
    Softmax,
    /// `((output - label) / scale)^2`, as a mean over the outputs too.
    Mse {
        scale: f32,
    },
    /// Cross entropy over the batch's candidates, whose logits are
    /// `dot(query, candidate) / temperature - ln(frequency)`.
    InBatchSoftmax {
        temperature: f32,
    },
    NextItem(NextItemSoftmax),
}

/// At each position of a history, the cross entropy of the next item against the batch's negatives.
/// It is a mean over the positions that have a next item.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct NextItemSoftmax {
    pub temperature: f32,
    /// The items' table.
    pub table: usize,
    /// The sparse feature with the history.
    pub history: usize,
    /// The sparse feature with the item that follows it.
    pub last_item: usize,
    /// Whether the items up to a position are no negatives there, in a row that repeats no item.
    pub masks_seen: bool,
    /// Whether only each history's last position has a target.
    pub is_last_only: bool,
    /// The chance that a target is passed over for the one after it, again and again.
    pub skip: f32,
    /// Those draws come from this stream, forked by the batch's number.
    #[serde(skip)]
    pub random: Random,
}

impl LossFunction {
    /// Whether its output is a query beside a candidate, and its loss needs the whole batch.
    pub fn is_retrieval(&self) -> bool {
        matches!(self, LossFunction::InBatchSoftmax { .. } | LossFunction::NextItem(_))
    }
}

/// A loss that a layer adds in training: the sum of a node's values.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct AuxiliaryLoss {
    pub node: NodeId,
    /// Its factor in the sum of all losses.
    pub weight: f32,
}

/// What a layer puts out, and what it holds.
#[derive(Clone, Debug)]
pub struct LayerSummary {
    pub name: String,
    pub width: usize,
    pub is_sequence: bool,
    /// How many trained weights it has.
    pub parameters: usize,
}

/// An embedding table, as the graph reads it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TableInput {
    pub dim: usize,
    /// Whether its rows are a server tower's outputs.
    pub is_server_tower: bool,
}

/// What a model server needs of a compiled model. It only stores the dense tower's weights, and it
/// runs the server towers. A warm start alone compiles both models again, to match their parameters.
#[derive(Clone, Debug)]
pub struct ServerSide {
    pub layout: Arc<Layout>,
    pub server_towers: Vec<Arc<Graph>>,
}

impl Graph {
    pub fn server_side(&self) -> ServerSide {
        ServerSide { layout: self.layout.clone(), server_towers: self.server_towers.clone() }
    }

    /// Whether training's forward pass gives other logits than scoring's.
    pub fn differs_in_training(&self) -> bool {
        let differs = |op: &Op| matches!(op, Op::Dropout(_) | Op::BatchNorm(_) | Op::Module(_));
        self.nodes.iter().any(|node| differs(&node.op))
    }

    /// How many numbers each output has for a row.
    pub fn output_widths(&self) -> Vec<usize> {
        self.outputs.iter().map(|&node| self.nodes[node].width).collect()
    }

    /// How many scores each task gives a row. A retrieval task's two vectors make one.
    pub fn score_widths(&self) -> Vec<usize> {
        let mut widths = self.output_widths();
        for (width, loss) in widths.iter_mut().zip(&self.task_losses) {
            if loss.function.is_retrieval() {
                *width = 1;
            }
        }
        widths
    }

    /// The sequence whose last position is the query of a next-item task.
    pub fn states_of(&self, task: usize) -> NodeId {
        let query = self.nodes[self.outputs[task]].op.inputs()[0];
        self.nodes[query].op.inputs()[0]
    }

    /// How many floats all nodes put out, when each sequence feature has `positions(feature)`.
    pub fn activation_floats(&self, rows: usize, positions: impl Fn(usize) -> usize) -> usize {
        let floats = |node: &Node| node.width.saturating_mul(node.axis.map_or(rows, &positions));
        self.nodes.iter().map(floats).fold(0, usize::saturating_add)
    }
}
