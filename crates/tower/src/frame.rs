//! One chunk's buffers, and the running of instructions on them.

use std::cell::RefCell;

use xdl_kernels::Matrix;
use xdl_spec::Loss;

use crate::chunk::Chunk;
use crate::graph::{Graph, Role};
use crate::ops::{
    Backward, Forward, Moments, NodeGradients, Op, ParameterGradients, Pass, Temporaries, matrix,
};
use crate::{loss, sharing};

#[derive(Clone, Copy)]
pub(crate) enum Instruction {
    Forward(usize),
    /// Copies a node's value from the pass over the shared features.
    Spread(usize),
    /// Takes node `n`'s value from the batch's dense feature `n`.
    Recall(usize),
    /// Ends a stage, so that an in-batch softmax can see all chunks.
    Meet,
    Loss,
    /// In place of a loss: the last node's gradient is the batch's first label.
    Given,
    Backward(usize),
    /// Sums what a normalising node needs from the whole batch. It ends a stage.
    SumValues(usize),
    SumGradients(usize),
}

/// What each chunk does for one batch.
pub(crate) struct Program {
    /// All chunks finish a stage before any begins the next.
    pub stages: Vec<Vec<Instruction>>,
    /// The nodes whose value or gradient nothing reads once the chunk is done. They use the
    /// thread's buffers, which are in its cache, in place of the chunk's own.
    transient_values: Vec<usize>,
    transient_gradients: Vec<usize>,
}

impl Program {
    pub fn new(graph: &Graph, training: bool) -> Program {
        let needed = graph.needed(training);
        let nodes = || (0..graph.nodes.len()).filter(|&node| needed[node]);
        let meets = |node: usize| training && matches!(graph.nodes[node].op, Op::Normalize(_));
        let mut all = Vec::new();
        for node in nodes() {
            all.extend(meets(node).then_some(Instruction::SumValues(node)));
            all.push(Instruction::Forward(node));
        }
        if training {
            all.extend(
                graph
                    .heads
                    .iter()
                    .any(|head| head.loss == Loss::InBatchSoftmax)
                    .then_some(Instruction::Meet),
            );
            all.push(Instruction::Loss);
            for node in nodes().rev().filter(|&node| graph.nodes[node].needs_gradient) {
                all.extend(meets(node).then_some(Instruction::SumGradients(node)));
                all.push(Instruction::Backward(node));
            }
        }
        Program::of(graph, all, training)
    }

    /// The way back alone, through values that an earlier pass has computed.
    pub fn backward_only(graph: &Graph) -> Program {
        let steps = Program::new(graph, true).stages.concat().into_iter().map(|step| match step {
            Instruction::Forward(node) => Instruction::Recall(node),
            Instruction::Loss => Instruction::Given,
            other => other,
        });
        Program::of(graph, steps.collect(), true)
    }

    /// One stage, whose every value stays in the frame.
    pub fn keeping_all(instructions: Vec<Instruction>) -> Program {
        let (transient_values, transient_gradients) = Default::default();
        Program { stages: vec![instructions], transient_values, transient_gradients }
    }

    pub fn of(graph: &Graph, all: Vec<Instruction>, training: bool) -> Program {
        let nodes = || 0..graph.nodes.len();
        let ends_stage = |step: &Instruction| {
            matches!(
                step,
                Instruction::Meet | Instruction::SumValues(_) | Instruction::SumGradients(_)
            )
        };
        let stages: Vec<_> = all.split_inclusive(ends_stage).map(<[_]>::to_vec).collect();

        let mut values_kept = vec![stages.len() > 1; graph.nodes.len()];
        let mut gradients_kept = values_kept.clone();
        graph.heads.iter().for_each(|head| values_kept[head.logits] = true);
        for node in nodes().filter(|_| training) {
            match &graph.nodes[node].op {
                Op::Linear(op) if op.is_tiled(graph) => {
                    (values_kept[op.input], gradients_kept[node]) = (true, true)
                }
                Op::Assemble(op) if op.reads_tables() => gradients_kept[node] = true,
                _ => {}
            }
        }
        let transient = |kept: Vec<bool>| nodes().filter(|&node| !kept[node]).collect();
        Program {
            stages,
            transient_values: transient(values_kept),
            transient_gradients: transient(gradients_kept),
        }
    }
}

#[derive(Default)]
pub(crate) struct Frame {
    pub chunk: Chunk,
    /// By node.
    pub values: Vec<Matrix>,
    pub gradients: Vec<Matrix>,
    memories: Vec<Matrix>,
    begun: Vec<bool>,
    /// The gradient of the parameters that are summed by chunk.
    pub d_parameters: Vec<f32>,
    /// From the instruction that ended the last stage.
    pub sums: [Vec<f64>; 2],
    /// By task, and then the auxiliary ones.
    pub losses: Vec<f64>,
}

#[derive(Default)]
struct ThreadBuffers {
    values: Vec<Matrix>,
    gradients: Vec<Matrix>,
    memories: Vec<Matrix>,
    temporaries: Temporaries,
}

thread_local! {
    static BUFFERS: RefCell<ThreadBuffers> = RefCell::default();
}

impl Frame {
    pub fn run(&mut self, pass: Pass, program: &Program, stage: &[Instruction]) {
        BUFFERS.with_borrow_mut(|buffers| {
            for matrices in [
                &mut self.memories,
                &mut buffers.memories,
                &mut self.values,
                &mut self.gradients,
                &mut buffers.values,
                &mut buffers.gradients,
            ] {
                matrices.resize_with(pass.graph.nodes.len(), Matrix::default);
            }
            self.swap_transient(program, buffers);
            stage
                .iter()
                .for_each(|&instruction| self.execute(pass, instruction, &mut buffers.temporaries));
            self.swap_transient(program, buffers);
        });
    }

    fn swap_transient(&mut self, program: &Program, buffers: &mut ThreadBuffers) {
        if program.stages.len() == 1 {
            std::mem::swap(&mut self.memories, &mut buffers.memories);
        }
        for &node in &program.transient_values {
            std::mem::swap(&mut self.values[node], &mut buffers.values[node]);
        }
        for &node in &program.transient_gradients {
            std::mem::swap(&mut self.gradients[node], &mut buffers.gradients[node]);
        }
    }

    fn execute(&mut self, pass: Pass, instruction: Instruction, temporaries: &mut Temporaries) {
        let Frame { chunk, values, gradients, memories, begun, .. } = self;
        let Pass { isa, graph, .. } = pass;
        match instruction {
            Instruction::Forward(node) => {
                let (values, out) = values.split_at_mut(node);
                let (this, out) = (&graph.nodes[node], &mut out[0]);
                out.resize(chunk.rows(this.axis), this.width);
                this.op.forward(Forward {
                    pass,
                    chunk,
                    node,
                    values,
                    out,
                    memory: &mut memories[node],
                    temporaries,
                });
            }
            Instruction::Spread(node) => {
                let (this, out) = (&graph.nodes[node], &mut values[node]);
                out.resize(chunk.rows(this.axis), this.width);
                sharing::spread(pass, chunk, node, 0..this.width, out.view_mut());
            }
            Instruction::Recall(node) => {
                let known = &pass.inputs.batch.dense[node];
                values[node].resize(chunk.samples.len(), known.width);
                isa.assign(
                    matrix(known.samples(chunk.samples.clone()), known.width),
                    values[node].view_mut(),
                    false,
                );
            }
            Instruction::Loss | Instruction::Given => {
                *begun = vec![false; graph.nodes.len()];
                self.d_parameters.clear();
                self.d_parameters.resize(graph.end_of(Role::SummedByChunk), 0.0);
                let (mut d_values, batch) =
                    (NodeGradients { isa, graph, values, gradients, begun }, pass.inputs.batch);
                self.losses.clear();
                if let Instruction::Given = instruction {
                    let given = matrix(
                        batch.labels[0].samples(chunk.samples.clone()),
                        batch.labels[0].width,
                    );
                    return d_values.add(graph.nodes.len() - 1, given);
                }
                self.losses.extend(graph.heads.iter().enumerate().map(|(task, head)| {
                    if head.loss == Loss::InBatchSoftmax {
                        let (loss, gradient) = pass.in_batch[task].of_chunk(chunk.samples.start);
                        d_values.add(head.logits, gradient.view());
                        return loss;
                    }
                    let (logits, d_logits) = (&values[head.logits], d_values.sum(head.logits));
                    loss::mean_loss(head, batch, chunk, task, logits, d_logits)
                }));
                for &(node, weight) in &graph.auxiliary {
                    d_values
                        .sum(node)
                        .into_iter()
                        .for_each(|gradient| gradient.column_mut().fill(weight));
                    self.losses.push(values[node].column().iter().copied().map(f64::from).sum());
                }
            }
            Instruction::Meet => {}
            Instruction::Backward(node) => {
                let (gradients, d_out) = gradients.split_at_mut(node);
                let d_inputs = NodeGradients { isa, graph, values, gradients, begun };
                let d_parameters = ParameterGradients { graph, flat: &mut self.d_parameters };
                let d_out = &mut d_out[0];
                graph.nodes[node].op.backward(Backward {
                    pass,
                    chunk,
                    node,
                    values,
                    d_out,
                    memory: &mut memories[node],
                    d_inputs,
                    d_parameters,
                    temporaries,
                });
            }
            Instruction::SumValues(node) => {
                let x = &values[graph.nodes[node].op.inputs()[0]];
                Moments::partial_sums(x, x, &mut self.sums);
            }
            Instruction::SumGradients(node) => {
                Moments::partial_sums(&gradients[node], &values[node], &mut self.sums)
            }
        }
    }
}
