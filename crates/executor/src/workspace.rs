//! Runs a plan on all chunks of a batch in parallel, and does what needs the whole batch between
//! the stages.
//!
//! ```text
//! distinct ids' products -> requests, forward -> rows, forward and backward -> requests, backward
//! ```

use std::ops::Range;

use xdl_batch::Dense;
use xdl_graph::{Graph, LossFunction, NodeId, Op};
use xdl_kernels::Pool;
use xdl_spec::limits;

use crate::chunk::{self, SequenceAxis};
use crate::context::{Context, Mode};
use crate::error::Error;
use crate::frame::{Frame, Frames};
use crate::in_batch_softmax::{InBatchSoftmax, RetrievalTask};
use crate::inputs::Inputs;
use crate::interpreter::run_stage;
use crate::moments::{ColumnSums, Moments};
use crate::next_item::NextItemLosses;
use crate::plan::Plan;
use crate::program::{Instruction, Program};
use crate::size::check_sequences;

/// All buffers for one batch at a time.
#[derive(Default)]
pub(crate) struct Workspace {
    rows: ChunkFrames,
    requests: ChunkFrames,
    /// For each node that is a batch norm.
    moments: Vec<Moments>,
    /// For each task that is for retrieval.
    in_batch: Vec<InBatchSoftmax>,
    pub next_item: NextItemLosses,
}

#[derive(Default)]
struct ChunkFrames {
    frames: Vec<Frame>,
    /// How many of the frames the last batch has used.
    used: usize,
}

impl ChunkFrames {
    fn used(&self) -> &[Frame] {
        &self.frames[..self.used]
    }

    /// Gives each chunk of rows or requests a frame.
    fn set(&mut self, chunks: Vec<Range<usize>>, axes: &[&SequenceAxis]) {
        self.used = chunks.len();
        self.frames.resize_with(self.used.max(self.frames.len()), Frame::default);
        for (frame, samples) in self.frames.iter_mut().zip(chunks) {
            frame.chunk.set(axes, samples);
        }
    }

    fn run(&mut self, pool: &Pool, context: Context, program: &Program, stage: usize) {
        pool.for_each(&mut self.frames[..self.used], |_, frame| {
            run_stage(context, program, stage, frame);
        });
    }
}

/// The sparse features that the nodes of the requests, or those of the rows, are sequences along.
fn sequence_features(graph: &Graph, is_per_request: bool) -> Vec<usize> {
    let nodes = graph.nodes.iter().filter(|node| node.is_per_request == is_per_request);
    let mut features: Vec<_> = nodes.filter_map(|node| node.axis).collect();
    features.sort_unstable();
    features.dedup();
    features
}

/// Each axis of the model's graph and of the plan's, as the rows see it.
pub(crate) fn row_axes<'a>(
    graph: &Graph,
    plan: &Plan,
    inputs: Inputs<'a>,
) -> Vec<SequenceAxis<'a>> {
    let mut features = sequence_features(graph, false);
    features.extend(sequence_features(&plan.graph, false));
    features.sort_unstable();
    features.dedup();
    features.into_iter().map(|feature| SequenceAxis::by_row(inputs, feature)).collect()
}

impl Workspace {
    /// Cuts the batch into chunks, or refuses it if the model's `graph` would take too much memory
    /// or time on its rows.
    pub fn cut(&mut self, graph: &Graph, context: Context) -> Result<(), Error> {
        let batch = context.inputs.batch;
        check_sequences(graph, batch, |feature| context.segments(feature)[batch.rows] as usize)?;
        let features = sequence_features(context.graph, false).into_iter();
        let axes: Vec<_> = features.map(|feature| context.axis(feature)).collect();
        self.rows.set(chunk::cut(graph, batch.rows, &axes, &[]), &axes);

        let features = sequence_features(context.graph, true).into_iter();
        let axes: Vec<_> = features.map(|feature| SequenceAxis::of(batch, feature)).collect();
        let requests = context.inputs.shared.map_or(0, |shared| shared.group_count());
        let axes: Vec<_> = axes.iter().collect();
        let shared = (0..batch.sparse.len()).filter(|&feature| context.inputs.is_shared(feature));
        let shared: Vec<_> = shared.map(|feature| &batch.sparse[feature]).collect();
        self.requests.set(chunk::cut(graph, requests, &axes, &shared), &axes);

        let chunks = self.rows.used + self.requests.used;
        let copies = if let Mode::Scoring = context.mode { 0 } else { chunks };
        if copies * graph.layout.small_floats() > limits::BATCH_ACTIVATIONS {
            return Err(Error::BatchTooLarge);
        }
        Ok(())
    }

    /// Runs the plan on the chunks that [`Workspace::cut`] has made.
    pub fn run(&mut self, pool: &Pool, context: Context, plan: &Plan) {
        if let Some(program) = &plan.requests {
            self.requests.run(pool, context, program, 0);
        }
        self.run_rows(pool, context, &plan.rows);
        if let Some(program) = &plan.requests
            && program.stages.len() > 1
        {
            let with_rows = Context { other_frames: self.rows.used(), ..context };
            self.requests.run(pool, with_rows, program, 1);
        }
    }

    fn run_rows(&mut self, pool: &Pool, context: Context, program: &Program) {
        self.moments.resize_with(context.graph.nodes.len(), Moments::default);
        self.in_batch.resize_with(context.graph.task_losses.len(), InBatchSoftmax::default);
        for (stage, instructions) in program.stages.iter().enumerate() {
            let with_sums = Context {
                other_frames: self.requests.used(),
                moments: &self.moments,
                in_batch: &self.in_batch,
                next_item: Some(&self.next_item),
                ..context
            };
            self.rows.run(pool, with_sums, program, stage);
            match instructions.last() {
                Some(&Instruction::SumValues(node)) => self.set_moments(context, node),
                Some(&Instruction::SumGradients(node)) => {
                    let sums = self.total_sums(context, node);
                    self.moments[node].set_gradient_sums(&sums, rows_of(context, node));
                }
                Some(Instruction::AwaitCandidates) => self.compute_retrieval_losses(pool, context),
                _ => {}
            }
        }
    }

    /// The last batch's chunks, in order.
    pub fn frames(&self) -> Frames<'_> {
        Frames { rows: self.rows.used(), requests: self.requests.used() }
    }

    /// A batch norm's statistics in the last batch that was trained on.
    pub fn moments(&self, node: NodeId) -> &Moments {
        &self.moments[node]
    }

    /// The values of some nodes for all rows of the last batch. Its program must have kept them.
    pub fn values(&self, graph: &Graph, nodes: &[NodeId]) -> Vec<Dense> {
        let gather = |&node: &NodeId| {
            let parts = self.rows.used().iter().map(|frame| &frame.values[node]);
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
        let frames = self.rows.used();
        let count = frames.first().map_or(0, |frame| frame.losses.len());
        (0..count).map(|loss| frames.iter().map(|frame| frame.losses[loss]).sum()).collect()
    }

    fn total_sums(&self, context: Context, node: NodeId) -> ColumnSums {
        let chunks = self.rows.used().iter().map(|frame| &frame.sums);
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

    fn compute_retrieval_losses(&mut self, pool: &Pool, context: Context) {
        let batch = context.inputs.batch;
        for (index, loss) in context.graph.task_losses.iter().enumerate() {
            if let LossFunction::NextItem(_) = loss.function
                && let Mode::Training { batch_number } = context.mode
            {
                let Context { graph, inputs, .. } = context;
                self.next_item.compute(pool, graph, inputs, batch_number, self.rows.used());
            }
            let LossFunction::InBatchSoftmax { temperature } = loss.function else { continue };
            let task = RetrievalTask {
                output: context.graph.outputs[index],
                temperature,
                loss_weight: loss.weight,
                targets: &batch.targets[index],
            };
            self.in_batch[index].compute(pool, &task, self.rows.used(), batch.rows);
        }
    }
}

/// How many rows a node has in the whole batch.
fn rows_of(context: Context, node: NodeId) -> usize {
    let rows = context.inputs.batch.rows;
    match context.graph.nodes[node].axis {
        Some(feature) => context.segments(feature)[rows] as usize,
        None => rows,
    }
}
