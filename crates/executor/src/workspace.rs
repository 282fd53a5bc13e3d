//! Runs a program on all chunks of a batch in parallel, and does what needs the whole batch between
//! the program's stages.

use std::ops::Range;

use xdl_batch::{Dense, Shared};
use xdl_graph::passes::SharedNodes;
use xdl_graph::{Graph, LossFunction, NodeId, Op};
use xdl_kernels::Pool;
use xdl_spec::limits;

use crate::chunk::{self, SequenceAxis};
use crate::context::{Context, Mode};
use crate::error::Error;
use crate::frame::Frame;
use crate::in_batch_softmax::{InBatchSoftmax, RetrievalTask};
use crate::interpreter::run_stage;
use crate::moments::{ColumnSums, Moments};
use crate::program::{Instruction, Program};
use crate::sharing::{GroupValues, Sharing, axis_by_row};

/// All buffers for one batch at a time.
pub(crate) struct Workspace {
    /// The sparse features that some nodes are sequences along, in rising order.
    sequence_features: Vec<usize>,
    /// For the nodes that a request's rows share.
    group_frame: Frame,
    chunks: ChunkBuffers,
}

struct ChunkBuffers {
    frames: Vec<Frame>,
    /// How many of the frames the last batch has used.
    used: usize,
    /// For each node that is a batch norm.
    moments: Vec<Moments>,
    /// For each task that is for retrieval.
    in_batch: Vec<InBatchSoftmax>,
}

impl Workspace {
    pub fn new(graph: &Graph) -> Workspace {
        let mut sequence_features: Vec<_> =
            graph.nodes.iter().filter_map(|node| node.axis).collect();
        sequence_features.sort_unstable();
        sequence_features.dedup();
        let chunks = ChunkBuffers {
            frames: Vec::new(),
            used: 0,
            moments: vec![Moments::default(); graph.nodes.len()],
            in_batch: graph.task_losses.iter().map(|_| InBatchSoftmax::default()).collect(),
        };
        Workspace { sequence_features, group_frame: Frame::default(), chunks }
    }

    pub fn run(&mut self, pool: &Pool, context: Context, program: &Program) -> Result<(), Error> {
        let batch = context.inputs.batch;
        let features = self.sequence_features.iter();
        let axes: Vec<_> = features.map(|&feature| SequenceAxis::of(batch, feature)).collect();
        let chunks = chunk::cut(batch.rows, &axes);
        check_limits(context, &axes, chunks.len())?;
        self.chunks.run(pool, context, program, &axes, &chunks);
        Ok(())
    }

    /// Scores a request whose rows share some features.
    pub fn run_shared(
        &mut self,
        pool: &Pool,
        context: Context,
        shared: &Shared,
    ) -> Result<(), Error> {
        let batch = context.inputs.batch;
        let features = self.sequence_features.iter().copied();
        let axes: Vec<_> = features.clone().map(|id| axis_by_row(batch, shared, id)).collect();
        let chunks = chunk::cut(batch.rows, &axes);
        check_limits(context, &axes, chunks.len())?;

        let nodes = &SharedNodes::new(context.graph, shared);
        let programs = Program::sharing(context.graph, nodes);
        let shared_features = features.filter(|&feature| shared.sparse[feature]);
        let group_axes: Vec<_> = shared_features.map(|id| SequenceAxis::of(batch, id)).collect();
        self.group_frame.chunk.set(&group_axes, 0..shared.group_count());
        let per_group = Context { sharing: Sharing::PerGroup(nodes), ..context };
        // It is one piece of work, but the pool must run it, because that flushes denormals.
        pool.for_each(std::slice::from_mut(&mut self.group_frame), |_, frame| {
            run_stage(per_group, &programs.per_group, 0, frame);
        });

        let groups = GroupValues { nodes, frame: &self.group_frame };
        let per_row = Context { sharing: Sharing::PerRow(groups), ..context };
        self.chunks.run(pool, per_row, &programs.per_row, &axes, &chunks);
        Ok(())
    }

    /// The last batch's chunks, in order.
    pub fn frames(&self) -> &[Frame] {
        &self.chunks.frames[..self.chunks.used]
    }

    /// A batch norm's statistics in the last batch that was trained on.
    pub fn moments(&self, node: NodeId) -> &Moments {
        &self.chunks.moments[node]
    }

    /// The values of some nodes for the whole of the last batch. Its program must have kept them.
    pub fn values(&self, graph: &Graph, nodes: &[NodeId]) -> Vec<Dense> {
        let gather = |&node: &NodeId| {
            let parts = self.frames().iter().map(|frame| &frame.values[node]);
            let width = graph.nodes[node].width;
            let rows: usize = parts.clone().map(|part| part.rows()).sum();
            let mut values = Vec::with_capacity(rows * width);
            for part in parts {
                for row in 0..part.rows() {
                    values.extend_from_slice(part.row(row));
                }
            }
            Dense { width, values }
        };
        nodes.iter().map(gather).collect()
    }

    /// Each task's loss on the last batch, and then each auxiliary loss.
    pub fn losses(&self) -> Vec<f64> {
        let frames = self.frames();
        let count = frames.first().map_or(0, |frame| frame.losses.len());
        (0..count).map(|loss| frames.iter().map(|frame| frame.losses[loss]).sum()).collect()
    }
}

impl ChunkBuffers {
    fn run(
        &mut self,
        pool: &Pool,
        context: Context,
        program: &Program,
        axes: &[SequenceAxis],
        chunks: &[Range<usize>],
    ) {
        self.used = chunks.len();
        self.frames.resize_with(self.used.max(self.frames.len()), Frame::default);
        for (stage, instructions) in program.stages.iter().enumerate() {
            let with_sums = Context { moments: &self.moments, in_batch: &self.in_batch, ..context };
            pool.for_each(&mut self.frames[..self.used], |index, frame| {
                if stage == 0 {
                    frame.chunk.set(axes, chunks[index].clone());
                }
                run_stage(with_sums, program, stage, frame);
            });
            match instructions.last() {
                Some(&Instruction::SumValues(node)) => self.set_moments(context, node),
                Some(&Instruction::SumGradients(node)) => {
                    let sums = self.total_sums(context, node);
                    self.moments[node].set_gradient_sums(&sums, rows_of(context, node));
                }
                Some(Instruction::AwaitCandidates) => self.compute_in_batch_losses(pool, context),
                _ => {}
            }
        }
    }

    fn total_sums(&self, context: Context, node: NodeId) -> ColumnSums {
        let chunks = self.frames[..self.used].iter().map(|frame| &frame.sums);
        ColumnSums::total(chunks, context.graph.nodes[node].width)
    }

    fn set_moments(&mut self, context: Context, node: NodeId) {
        let graph = context.graph;
        let Op::BatchNorm(op) = &graph.nodes[node].op else {
            unreachable!("only a batch norm sums its input")
        };
        let sums = self.total_sums(context, node);
        let rows = rows_of(context, node);
        self.moments[node] =
            Moments::of_batch(op, &graph.layout, context.weights.flat(), &sums, rows);
    }

    fn compute_in_batch_losses(&mut self, pool: &Pool, context: Context) {
        let batch = context.inputs.batch;
        for (index, loss) in context.graph.task_losses.iter().enumerate() {
            let LossFunction::InBatchSoftmax { temperature } = loss.function else { continue };
            let task = RetrievalTask {
                output: context.graph.outputs[index],
                temperature,
                loss_weight: loss.weight,
                targets: &batch.targets[index],
            };
            self.in_batch[index].compute(pool, &task, &self.frames[..self.used], batch.rows);
        }
    }
}

/// How many rows a node has in the whole batch.
fn rows_of(context: Context, node: NodeId) -> usize {
    let batch = context.inputs.batch;
    match context.graph.nodes[node].axis {
        Some(feature) => batch.sparse[feature].ids.len(),
        None => batch.rows,
    }
}

/// Refuses a batch that would take too much memory or time, before any of it is computed.
fn check_limits(context: Context, axes: &[SequenceAxis], chunks: usize) -> Result<(), Error> {
    let graph = context.graph;
    let batch = context.inputs.batch;
    let positions = |feature: usize| {
        let place = axes.binary_search_by_key(&feature, |axis| axis.feature);
        axes[place.expect("every axis is listed")].segments[batch.rows] as usize
    };
    let gradient_copies = if let Mode::Scoring = context.mode { 0 } else { chunks };
    let gradient_floats = gradient_copies * graph.layout.small_floats();
    let value_floats = graph.activation_floats(batch.rows, positions);
    if value_floats.max(gradient_floats) > limits::BATCH_ACTIVATIONS {
        return Err(Error::BatchTooLarge);
    }
    for node in &graph.nodes {
        if let (Op::SelfAttention(_), Some(feature)) = (&node.op, node.axis) {
            let mut bounds = batch.sparse[feature].segments.windows(2);
            if bounds.any(|pair| (pair[1] - pair[0]) as usize > limits::ATTENDED_POSITIONS) {
                return Err(Error::SequenceTooLong);
            }
        }
    }
    Ok(())
}
