//! Runs a graph on a batch.

use std::borrow::Cow;
use std::sync::Arc;

use xdl_batch::{Batch, Dense, Shared, Unique};
use xdl_kernels::Pool;
use xdl_spec::{Loss, limits};

use crate::frame::{Frame, Instruction, Program};
use crate::graph::{Head, Role};
use crate::ops::{Moments, Op, Pass};
use crate::retrieval::InBatch;
use crate::sharing::{Sharing, Split};
use crate::{Graph, Weights, chunk, reduce};

/// A mean loss that only runaway weights reach.
const DIVERGED_LOSS: f64 = 1e12;

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub batch: &'a Batch,
    pub unique: &'a Unique,
    /// For each table, `[distinct ids, dim]`.
    pub rows: &'a [Vec<f32>],
}

/// Of the mean loss over one batch, laid out as the weights and as [`Inputs::rows`] are.
#[derive(Clone, Debug, Default)]
pub struct Gradients {
    pub dense: Vec<f32>,
    pub tables: Vec<Vec<f32>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "the layers would put out more than the limit of {} numbers for one batch\n  help: lower `data.batch_size`, or give long sequences a `max_length`",
        limits::BATCH_ACTIVATIONS
    )]
    BatchTooLarge,
    #[error(
        "a transformer has met a sequence of more than the limit of {} ids\n  help: give the feature a `max_length`",
        limits::ATTENDED_POSITIONS
    )]
    SequenceTooLong,
    #[error("the loss or its gradient has overflowed")]
    Diverged,
}

/// A graph with the buffers for one batch at a time.
pub struct Tower {
    graph: Arc<Graph>,
    axes: Vec<usize>,
    scoring: Program,
    training: Program,
    frames: Vec<Frame>,
    /// How many of them the last batch has used.
    chunks: usize,
    /// For the pass over the shared features.
    once: Frame,
    moments: Vec<Moments>,
    in_batch: Vec<InBatch>,
}

impl Tower {
    /// For a server tower. Its [`Tower::gradients`] takes each node's values as the batch's dense
    /// features, and the output's gradient as its label, and runs no forward pass.
    pub fn backward_only(graph: Arc<Graph>) -> Tower {
        Tower { training: Program::backward_only(&graph), ..Tower::new(graph) }
    }

    pub fn new(graph: Arc<Graph>) -> Tower {
        let mut axes: Vec<_> = graph.nodes.iter().filter_map(|node| node.axis).collect();
        axes.sort_unstable();
        axes.dedup();
        Tower {
            axes,
            scoring: Program::new(&graph, false),
            training: Program::new(&graph, true),
            frames: Vec::new(),
            chunks: 0,
            once: Frame::default(),
            in_batch: graph.heads.iter().map(|_| InBatch::default()).collect(),
            moments: vec![Moments::default(); graph.nodes.len()],
            graph,
        }
    }

    /// Each task's logits. A row's do not depend on the other rows.
    pub fn logits(
        &mut self,
        pool: &Pool,
        weights: &Weights,
        inputs: Inputs,
        shared: Option<&Shared>,
    ) -> Result<Vec<Dense>, Error> {
        self.run(pool, weights, inputs, shared, None)?;
        Ok(self.last_logits())
    }

    /// Those of the last call, also if that was for gradients.
    pub fn last_logits(&self) -> Vec<Dense> {
        let logits = self.graph.heads.iter().map(|head| {
            let outputs = self.frames[..self.chunks].iter().map(|frame| &frame.values[head.logits]);
            let values =
                outputs.flat_map(|output| (0..output.rows()).flat_map(|row| output.row(row)));
            Dense { width: self.graph.nodes[head.logits].width, values: values.copied().collect() }
        });
        logits.collect()
    }

    /// Fills `gradients`, and returns the model's losses. `batch_number` seeds dropout.
    pub fn gradients(
        &mut self,
        pool: &Pool,
        weights: &Weights,
        inputs: Inputs,
        batch_number: u64,
        gradients: &mut Gradients,
    ) -> Result<Vec<f64>, Error> {
        let training = Some(batch_number);
        let chunks = self.run(pool, weights, inputs, None, training)?;
        let (graph, frames) = (&*self.graph, &self.frames[..chunks]);
        gradients.dense.resize(graph.floats(), 0.0);
        gradients.tables.resize_with(graph.table_dims.len(), Vec::new);
        for (node, moments) in graph.nodes.iter().zip(&self.moments) {
            if let Op::Normalize(op) = &node.op {
                for (parameter, observed) in
                    [op.mean, op.variance].into_iter().zip(&moments.observed)
                {
                    gradients.dense[graph.parameters[parameter].range.clone()]
                        .copy_from_slice(observed);
                }
            }
        }
        let pass = Pass {
            isa: pool.isa(),
            graph,
            weights,
            inputs,
            training,
            moments: &self.moments,
            in_batch: &self.in_batch,
            sharing: None,
        };
        let finite = reduce::reduce(pool, pass, frames, gradients)
            && pool.isa().all_finite(&gradients.dense[graph.trained_floats()..]);
        let losses: Vec<f64> = (0..frames.first().map_or(0, |frame| frame.losses.len()))
            .map(|task| frames.iter().map(|frame| frame.losses[task]).sum())
            .collect();
        // A squared error is as large as its labels make it.
        let limit =
            |head: &Head| if head.loss == Loss::Mse { f64::INFINITY } else { DIVERGED_LOSS };
        if finite && losses.iter().zip(&graph.heads).all(|(&loss, head)| loss < limit(head)) {
            Ok(losses)
        } else {
            Err(Error::Diverged)
        }
    }

    /// Takes every chunk through the program, and returns how many there are.
    fn run(
        &mut self,
        pool: &Pool,
        weights: &Weights,
        inputs: Inputs,
        shared: Option<&Shared>,
        training: Option<u64>,
    ) -> Result<usize, Error> {
        let (graph, batch, isa) = (&*self.graph, inputs.batch, pool.isa());
        let split = shared.map(|shared| Split::new(graph, shared));
        let stored = |axis: usize| (axis, Cow::from(&batch.sparse[axis].segments));
        let by_row = |&axis: &usize| match &split {
            Some(split) if split.shared.sparse[axis] => {
                (axis, split.spread_segments(batch, axis).into())
            }
            _ => stored(axis),
        };
        let axes: Vec<_> = self.axes.iter().map(by_row).collect();
        let chunks = chunk::cut(batch.rows, &axes);
        self.chunks = chunks.len();
        let positions = |axis| {
            let at = self.axes.binary_search(&axis).expect("every axis is listed");
            axes[at].1[batch.rows] as usize
        };
        let own_gradients =
            training.map_or(0, |_| chunks.len() * graph.end_of(Role::SummedByChunk));
        if graph.activation_floats(batch.rows, positions).max(own_gradients)
            > limits::BATCH_ACTIVATIONS
        {
            return Err(Error::BatchTooLarge);
        }

        let attended = graph.nodes.iter().filter(|node| matches!(node.op, Op::SelfAttention(_)));
        let mut lengths = attended
            .flat_map(|node| node.axis)
            .flat_map(|axis| batch.sparse[axis].segments.windows(2));
        if lengths.any(|pair| (pair[1] - pair[0]) as usize > limits::ATTENDED_POSITIONS) {
            return Err(Error::SequenceTooLong);
        }

        let mut program = if training.is_some() { &self.training } else { &self.scoring };
        let programs = split.as_ref().map(|split| split.programs(graph));
        if let (Some(split), Some([once, each])) = (&split, &programs) {
            let sharing = Some(Sharing { split, once: None });
            let pass = Pass {
                isa,
                graph,
                weights,
                inputs,
                training,
                moments: &[],
                in_batch: &[],
                sharing,
            };
            let axes = self.axes.iter().copied().filter(|&axis| split.shared.sparse[axis]);
            self.once
                .chunk
                .set(&axes.map(stored).collect::<Vec<_>>(), 0..split.shared.group_count());
            pool.for_each(std::slice::from_mut(&mut self.once), |_, frame| {
                frame.run(pass, once, &once.stages[0])
            });
            program = each;
        }
        let sharing = split.as_ref().map(|split| Sharing { split, once: Some(&self.once) });

        self.frames.resize_with(chunks.len().max(self.frames.len()), Frame::default);
        let frames = &mut self.frames[..chunks.len()];
        for (index, stage) in program.stages.iter().enumerate() {
            let pass = Pass {
                isa,
                graph,
                weights,
                inputs,
                training,
                moments: &self.moments,
                in_batch: &self.in_batch,
                sharing,
            };
            pool.for_each(frames, |chunk, frame| {
                if index == 0 {
                    frame.chunk.set(&axes, chunks[chunk].clone());
                }
                frame.run(pass, program, stage);
            });
            if let Some(Instruction::Meet) = stage.last() {
                let heads = graph
                    .heads
                    .iter()
                    .enumerate()
                    .filter(|(_, head)| head.loss == Loss::InBatchSoftmax);
                heads.for_each(|head| self.in_batch[head.0].compute(pool, batch, head, frames));
            }
            let (&Instruction::SumValues(node) | &Instruction::SumGradients(node)) =
                stage.last().expect("no stage is empty")
            else {
                continue;
            };
            let this = &graph.nodes[node];
            let rows = this.axis.map_or(batch.rows, |axis| batch.sparse[axis].ids.len());
            let sums = [0, 1].map(|kind| {
                (0..this.width)
                    .map(|column| frames.iter().map(|frame| frame.sums[kind][column]).sum())
                    .collect()
            });
            match (stage.last(), &this.op) {
                (Some(Instruction::SumValues(_)), Op::Normalize(op)) => {
                    let running = [op.mean, op.variance]
                        .map(|parameter| &weights.flat[graph.parameters[parameter].range.clone()]);
                    self.moments[node] = Moments::of_values(&sums, rows, running, op.eps);
                }
                _ => self.moments[node].set_gradient_sums(&sums, rows),
            }
        }
        Ok(chunks.len())
    }
}
