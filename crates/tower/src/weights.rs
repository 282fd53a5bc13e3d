//! The dense weights, and the forms of them that are worth making once for all chunks.

use xdl_kernels::{Packed, Pool, View};

use crate::graph::Parameter;
use crate::ops::{Conv, Folded, Linear, Moments, Op, matrix};
use crate::rounding::may_round;
use crate::{Graph, Inputs};

#[derive(Default)]
pub struct Weights {
    /// Laid out as [`Graph::parameters`] says. After a change, prepare them again.
    pub flat: Vec<f32>,
    /// By node.
    pub(crate) prepared: Vec<Prepared>,
    /// Whether they are prepared for products in `bf16`.
    pub(crate) is_bf16: bool,
}

/// A thin product would gain nothing from `bf16`.
pub(crate) fn gains_from_bf16(Parameter { shape, range, .. }: &Parameter) -> bool {
    const LEAST_SIDE: usize = 16;
    shape[0].min(range.len() / shape[0]) >= LEAST_SIDE
}

#[derive(Default)]
pub(crate) struct Prepared {
    pub forward: Packed,
    pub backward: Packed,
    pub folded: Folded,
    pub running: Moments,
}

enum Job<'a> {
    Forward(&'a mut Packed, usize),
    Backward(&'a mut Packed, usize),
    Fold(&'a mut Folded, usize),
}

impl Weights {
    pub fn prepare_for_scoring(&mut self, pool: &Pool, graph: &Graph) {
        self.is_bf16 = false;
        self.prepare(pool, graph, false);
    }

    /// The `inputs` decide whether a graph in `bf16` rounds this time.
    pub fn prepare_for_training(&mut self, pool: &Pool, graph: &Graph, inputs: Inputs) {
        self.is_bf16 = may_round(graph, inputs);
        self.prepare(pool, graph, true);
    }

    fn prepare(&mut self, pool: &Pool, graph: &Graph, training: bool) {
        assert_eq!(self.flat.len(), graph.floats(), "weights of another graph");
        self.prepared.resize_with(graph.nodes.len(), Prepared::default);
        let values = |parameter: usize| &self.flat[graph.parameters[parameter].range.clone()];
        let mut jobs = Vec::new();
        for (node, prepared) in graph.nodes.iter().zip(&mut self.prepared) {
            match &node.op {
                Op::Linear(Linear { input, weight, .. }) | Op::Conv(Conv { input, weight, .. }) => {
                    jobs.push(Job::Forward(&mut prepared.forward, *weight));
                    if training && graph.nodes[*input].needs_gradient {
                        jobs.push(Job::Backward(&mut prepared.backward, *weight));
                    }
                }
                Op::Gru(op) => {
                    jobs.push(Job::Forward(&mut prepared.forward, op.weight));
                    jobs.extend(
                        training.then_some(Job::Backward(&mut prepared.backward, op.weight)),
                    );
                }
                Op::Fold(op) => jobs.push(Job::Fold(&mut prepared.folded, op.weight)),
                Op::Normalize(op) if !training => {
                    prepared.running = Moments::of_values(
                        &Default::default(),
                        0,
                        [op.mean, op.variance].map(values),
                        op.eps,
                    );
                }
                _ => {}
            }
        }
        let weight = |parameter: usize| {
            matrix(values(parameter), graph.parameters[parameter].shape[1..].iter().product())
        };
        let pack = |packed: &mut Packed, parameter: usize, weight: View| {
            packed.pack(pool.isa(), weight);
            if self.is_bf16 && gains_from_bf16(&graph.parameters[parameter]) {
                packed.round_to_bf16(pool.isa());
            }
        };
        pool.for_each(&mut jobs, |_, job| match job {
            Job::Forward(packed, parameter) => pack(packed, *parameter, weight(*parameter).t()),
            Job::Backward(packed, parameter) => pack(packed, *parameter, weight(*parameter)),
            Job::Fold(folded, parameter) => folded.prepare(pool.isa(), weight(*parameter)),
        });
    }
}
