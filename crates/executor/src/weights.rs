//! The dense weights, and the forms of them that are worth making once for all chunks.

use xdl_graph::ops::{Convolution, Linear};
use xdl_graph::{Graph, Op, ParameterId};
use xdl_kernels::{Packed, Pool, View};

use crate::bf16::gains_from_bf16;
use crate::folded::FoldedWeight;
use crate::math::matrix;
use crate::moments::Moments;

#[derive(Default)]
pub(crate) struct Weights {
    flat: Vec<f32>,
    /// For each node.
    packed: Vec<PackedWeights>,
    /// What `packed` is good for. It is good for nothing once `flat` may have changed.
    packing: Option<Packing>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Packing {
    Scoring,
    Training { is_bf16: bool },
}

/// A node's weights as its op wants them. Each op uses only its own fields.
#[derive(Default)]
pub(crate) struct PackedWeights {
    /// `W'`, for `y = x W'`.
    pub forward: Packed,
    /// `W`, for `dx = dy W`.
    pub backward: Packed,
    pub folded: FoldedWeight,
    /// A batch norm's running statistics, for scoring.
    pub running: Moments,
}

/// One thread's piece of the packing.
enum PackTask<'a> {
    Forward(&'a mut Packed, ParameterId),
    Backward(&'a mut Packed, ParameterId),
    Fold(&'a mut FoldedWeight, ParameterId),
}

impl Clone for Weights {
    /// A copy is only made in order to change it, so it leaves the packed forms behind.
    fn clone(&self) -> Weights {
        Weights { flat: self.flat.clone(), ..Weights::default() }
    }
}

impl Weights {
    pub fn flat(&self) -> &[f32] {
        &self.flat
    }

    pub fn flat_mut(&mut self) -> &mut Vec<f32> {
        self.packing = None;
        &mut self.flat
    }

    pub fn packed(&self, node: usize) -> &PackedWeights {
        &self.packed[node]
    }

    pub fn is_packed_for(&self, packing: Packing) -> bool {
        self.packing == Some(packing)
    }

    /// Whether they are packed for products in `bf16`.
    pub fn is_bf16(&self) -> bool {
        self.is_packed_for(Packing::Training { is_bf16: true })
    }

    pub fn pack(&mut self, pool: &Pool, graph: &Graph, packing: Packing) {
        let layout = &*graph.layout;
        assert_eq!(self.flat.len(), layout.floats(), "weights of another graph");
        self.packing = Some(packing);
        let is_bf16 = self.is_bf16();
        let is_training = packing != Packing::Scoring;

        self.packed.resize_with(graph.nodes.len(), PackedWeights::default);
        let mut tasks = Vec::new();
        for (node, packed) in graph.nodes.iter().zip(&mut self.packed) {
            match &node.op {
                Op::Linear(Linear { input, weight, .. })
                | Op::Convolution(Convolution { input, weight, .. }) => {
                    tasks.push(PackTask::Forward(&mut packed.forward, *weight));
                    if is_training && graph.nodes[*input].needs_gradient {
                        tasks.push(PackTask::Backward(&mut packed.backward, *weight));
                    }
                }
                Op::Gru(op) => {
                    tasks.push(PackTask::Forward(&mut packed.forward, op.weight));
                    if is_training {
                        tasks.push(PackTask::Backward(&mut packed.backward, op.weight));
                    }
                }
                Op::DinLinear(op) => tasks.push(PackTask::Fold(&mut packed.folded, op.weight)),
                Op::BatchNorm(op) if !is_training => {
                    packed.running = Moments::running(op, layout, &self.flat);
                }
                _ => {}
            }
        }

        let weight_matrix = |weight: ParameterId| {
            let inputs = layout.parameters()[weight].shape[1..].iter().product();
            matrix(&self.flat[layout.range(weight)], inputs)
        };
        let pack = |packed: &mut Packed, weight: ParameterId, values: View| {
            packed.pack(pool.isa(), values);
            if is_bf16 && gains_from_bf16(&layout.parameters()[weight]) {
                packed.round_to_bf16(pool.isa());
            }
        };
        pool.for_each(&mut tasks, |_, task| match task {
            PackTask::Forward(packed, weight) => pack(packed, *weight, weight_matrix(*weight).t()),
            PackTask::Backward(packed, weight) => pack(packed, *weight, weight_matrix(*weight)),
            PackTask::Fold(folded, weight) => folded.set(pool.isa(), weight_matrix(*weight)),
        });
    }
}
