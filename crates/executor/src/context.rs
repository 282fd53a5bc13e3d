//! What an op's forward and backward passes are given.
//!
//! A name that begins with `d_` is the gradient of the loss with respect to the rest of the name.

use xdl_batch::Dense;
use xdl_graph::{Graph, Layout, NodeId, ParameterId};
use xdl_kernels::{Isa, Matrix, NonZeros, View};

use crate::chunk::{Chunk, SequenceAxis};
use crate::frame::Frame;
use crate::id_blocks::IdBlocks;
use crate::in_batch_softmax::InBatchSoftmax;
use crate::inputs::Inputs;
use crate::math::matrix;
use crate::moments::Moments;
use crate::next_item::NextItemLosses;
use crate::weights::Weights;

/// An op's two passes over one chunk of the batch.
pub(crate) trait CpuOp {
    /// Fills `args.out`, which has its shape already, and holds leftovers.
    fn forward(&self, args: Forward);

    /// Adds to the gradients of the op's inputs and parameters. It may overwrite `args.d_out`.
    fn backward(&self, args: Backward);
}

/// Buffers of the thread that an op may use within one pass. It must resize those that it uses.
pub(crate) type Scratch = [Matrix; 6];

pub(crate) struct Forward<'a> {
    pub context: Context<'a>,
    pub chunk: &'a Chunk,
    /// The op's own node.
    pub node: NodeId,
    /// The values of the nodes before it.
    pub values: &'a [Matrix],
    pub out: &'a mut Matrix,
    /// A buffer for what its backward pass needs besides the nodes' values.
    pub saved: &'a mut Matrix,
    pub scratch: &'a mut Scratch,
    /// It is the thread's, like `scratch`.
    pub non_zeros: &'a mut NonZeros,
}

pub(crate) struct Backward<'a> {
    pub context: Context<'a>,
    pub chunk: &'a Chunk,
    /// The op's own node.
    pub node: NodeId,
    /// The values of all nodes.
    pub values: &'a [Matrix],
    pub d_out: &'a mut Matrix,
    /// As its forward pass left it.
    pub saved: &'a mut Matrix,
    pub d_inputs: NodeGradients<'a>,
    pub d_parameters: ParameterGradients<'a>,
    /// For the non-zeros of the transpose of `d_out`, which stay in the frame.
    pub d_out_by_column: &'a mut NonZeros,
    pub scratch: &'a mut Scratch,
    pub non_zeros: &'a mut NonZeros,
}

/// What all chunks share while one batch goes through.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub isa: Isa,
    pub graph: &'a Graph,
    pub weights: &'a Weights,
    pub inputs: Inputs<'a>,
    pub mode: Mode<'a>,
    /// The batch's sequences as its rows see them, in the order of their features.
    pub axes: &'a [SequenceAxis<'a>],
    /// For a chunk of the rows, the frames of the requests, and the other way round.
    pub other_frames: &'a [Frame],
    /// In training.
    pub id_blocks: Option<&'a IdBlocks>,
    /// For each node that is a batch norm, the batch's statistics in training.
    pub moments: &'a [Moments],
    /// For each task that is for retrieval, its loss.
    pub in_batch: &'a [InBatchSoftmax],
    /// In training, the loss of a next-item task.
    pub next_item: Option<&'a NextItemLosses>,
}

#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    Scoring,
    /// The batch's number in the run seeds dropout.
    Training {
        batch_number: u64,
    },
    /// The backward pass alone.
    Backward {
        cached_values: &'a [Dense],
        d_outputs: &'a [Dense],
    },
}

impl<'a> Context<'a> {
    pub fn new(
        isa: Isa,
        graph: &'a Graph,
        weights: &'a Weights,
        inputs: Inputs<'a>,
        axes: &'a [SequenceAxis<'a>],
        mode: Mode<'a>,
    ) -> Context<'a> {
        Context {
            isa,
            graph,
            weights,
            inputs,
            mode,
            axes,
            other_frames: &[],
            id_blocks: None,
            moments: &[],
            in_batch: &[],
            next_item: None,
        }
    }

    pub fn axis(&self, feature: usize) -> &'a SequenceAxis<'a> {
        let place = self.axes.binary_search_by_key(&feature, |axis| axis.feature);
        &self.axes[place.expect("every axis is listed")]
    }

    /// Where each row's positions along an axis start in the flat batch, and where the last row's end.
    pub fn segments(&self, feature: usize) -> &'a [u32] {
        &self.axis(feature).segments
    }

    /// A parameter's values.
    pub fn parameter(&self, parameter: ParameterId) -> &'a [f32] {
        &self.weights.flat()[self.graph.layout.range(parameter)]
    }

    /// The rows of a table that the batch reads: `[distinct ids, dim]`.
    pub fn table_rows(&self, table: usize) -> View<'a> {
        matrix(&self.inputs.rows[table], self.graph.tables[table].dim)
    }
}

/// The gradients of a chunk's values. Each node that reads a value adds to its gradient.
pub(crate) struct NodeGradients<'a> {
    pub isa: Isa,
    pub graph: &'a Graph,
    pub values: &'a [Matrix],
    pub gradients: &'a mut [Matrix],
    pub has_gradient: &'a mut [bool],
}

/// Where to write a node's gradient.
pub(crate) struct GradientSlot<'a> {
    pub gradient: &'a mut Matrix,
    /// Whether to add to it. Otherwise it holds leftovers, all of which must be overwritten.
    pub accumulate: bool,
}

impl NodeGradients<'_> {
    /// Adds to a node's gradient, if it needs one.
    pub fn add(&mut self, node: NodeId, addend: View) {
        let isa = self.isa;
        if let Some(slot) = self.slot(node) {
            isa.assign(addend, slot.gradient.view_mut(), slot.accumulate);
        }
    }

    /// A node's gradient so far, for the caller to add to, if it needs one.
    pub fn accumulator(&mut self, node: NodeId) -> Option<&mut Matrix> {
        let GradientSlot { gradient, accumulate } = self.slot(node)?;
        if !accumulate {
            gradient.resize_zeroed(gradient.rows(), gradient.cols());
        }
        Some(gradient)
    }

    /// Like [`NodeGradients::accumulator`], but a kernel that can overwrite saves the zeroing.
    pub fn slot(&mut self, node: NodeId) -> Option<GradientSlot<'_>> {
        if !self.graph.nodes[node].needs_gradient {
            return None;
        }
        let gradient = &mut self.gradients[node];
        let accumulate = self.has_gradient[node];
        if !accumulate {
            gradient.resize(self.values[node].rows(), self.values[node].cols());
            self.has_gradient[node] = true;
        }
        Some(GradientSlot { gradient, accumulate })
    }

    /// The gradient of a trained node that only the caller reads, for it to overwrite.
    pub fn exclusive(&mut self, node: NodeId) -> &mut Matrix {
        let slot = self.slot(node).expect("a product that trains");
        assert!(!slot.accumulate, "nothing else reads it");
        slot.gradient
    }

    /// Moves a sum's gradient to its addend, which has the same. `gradient_holder` finds it there.
    pub fn hand_over(&mut self, addend: NodeId, d_sum: &mut Matrix) {
        std::mem::swap(self.exclusive(addend), d_sum);
    }
}

/// A chunk's own gradients of the small parameters. They start as zeros.
pub(crate) struct ParameterGradients<'a> {
    pub layout: &'a Layout,
    pub flat: &'a mut [f32],
}

impl ParameterGradients<'_> {
    pub fn of(&mut self, parameter: ParameterId) -> &mut [f32] {
        &mut self.flat[self.layout.range(parameter)]
    }
}
