//! The dense weights, and the forms of them that are worth making once for all chunks.

use std::cell::RefCell;
use std::ops::Range;

use ndarray::s;
use xdl_graph::ops::{Convolution, Linear};
use xdl_graph::{Graph, NodeId, Op, ParameterId};
use xdl_kernels::{Isa, Matrix, Packed, Pool, View};

use crate::bf16::gains_from_bf16;
use crate::folded::FoldedWeight;
use crate::math::matrix;
use crate::moments::Moments;

thread_local! {
    /// Some columns of a weight, side by side.
    static GATHERED: RefCell<Matrix> = RefCell::default();
}

#[derive(Default)]
pub(crate) struct Weights {
    flat: Vec<f32>,
    /// For each parameter. Those for scoring therefore serve any rewrite of the graph.
    packed: Vec<PackedWeights>,
    /// For each node that multiplies only some columns of a weight, each set of them.
    columns: Vec<Vec<PackedWeights>>,
    /// What the packed forms are good for. They are good for nothing once `flat` may have changed.
    packing: Option<Packing>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Packing {
    Scoring,
    /// Both passes of a graph that is given its outputs' gradients.
    GivenGradients,
    /// One step of training, whose graph may differ from the next one's.
    Step {
        is_bf16: bool,
    },
}

/// A parameter as its op wants it. Each op uses only its own fields.
#[derive(Default)]
pub(crate) struct PackedWeights {
    /// `W'`, for `y = x W'`.
    pub forward: Packed,
    /// `W`, for `dx = dy W`.
    pub backward: Packed,
    pub folded: FoldedWeight,
    /// A batch norm's running statistics, for scoring. They are kept with its mean.
    pub running: Moments,
}

/// One thread's piece of the packing.
enum PackTask<'a> {
    Forward(&'a mut Packed, Source<'a>),
    Backward(&'a mut Packed, Source<'a>),
    Fold(&'a mut FoldedWeight, ParameterId),
}

#[derive(Clone, Copy)]
struct Source<'a> {
    weight: ParameterId,
    /// Without them, all columns.
    columns: Option<&'a [Range<usize>]>,
    may_round: bool,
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

    pub fn packed(&self, parameter: ParameterId) -> &PackedWeights {
        &self.packed[parameter]
    }

    /// The columns of the field at this place in a node.
    pub fn columns(&self, node: NodeId, place: usize) -> &PackedWeights {
        &self.columns[node][place]
    }

    pub fn of_linear(&self, node: NodeId, linear: &Linear) -> &PackedWeights {
        if linear.columns.is_some() { self.columns(node, 0) } else { self.packed(linear.weight) }
    }

    pub fn is_packed_for(&self, packing: Packing) -> bool {
        self.packing == Some(packing)
    }

    /// Whether they are packed for products in `bf16`.
    pub fn is_bf16(&self) -> bool {
        self.is_packed_for(Packing::Step { is_bf16: true })
    }

    pub fn pack(&mut self, pool: &Pool, graph: &Graph, packing: Packing) {
        let layout = &*graph.layout;
        assert_eq!(self.flat.len(), layout.floats(), "weights of another graph");
        self.packing = Some(packing);
        let is_bf16 = self.is_bf16();
        self.packed.resize_with(layout.parameters().len(), PackedWeights::default);
        self.columns.resize_with(graph.nodes.len(), Vec::new);
        if packing == Packing::Scoring {
            for node in &graph.nodes {
                if let Op::BatchNorm(op) = &node.op {
                    self.packed[op.running_mean].running = Moments::running(op, layout, &self.flat);
                }
            }
        }

        let isa = pool.isa();
        let weight_matrix = |weight: ParameterId| {
            let inputs = layout.parameters()[weight].shape[1..].iter().product();
            matrix(&self.flat[layout.range(weight)], inputs)
        };
        let pack = |packed: &mut Packed, source: Source, is_transposed: bool| {
            with_columns(isa, weight_matrix(source.weight), source.columns, |values| {
                packed.pack(isa, if is_transposed { values.t() } else { values.view() });
            });
            if is_bf16 && source.may_round && gains_from_bf16(&layout.parameters()[source.weight]) {
                packed.round_to_bf16(isa);
            }
        };
        let is_training = packing != Packing::Scoring;
        let mut tasks = tasks(graph, is_training, &mut self.packed, &mut self.columns);
        pool.for_each(&mut tasks, |_, task| match task {
            PackTask::Forward(packed, source) => pack(packed, *source, true),
            PackTask::Backward(packed, source) => pack(packed, *source, false),
            PackTask::Fold(folded, weight) => folded.set(isa, weight_matrix(*weight)),
        });
    }
}

fn tasks<'a>(
    graph: &'a Graph,
    is_training: bool,
    packed: &'a mut [PackedWeights],
    columns: &'a mut [Vec<PackedWeights>],
) -> Vec<PackTask<'a>> {
    let mut packed: Vec<_> = packed.iter_mut().map(Some).collect();
    let mut take = |weight: ParameterId| packed[weight].take().expect("one op has each weight");
    let mut tasks = Vec::new();
    let mut folds = Vec::new();
    let mut add = |packed: &'a mut PackedWeights, source: Source<'a>, has_backward: bool| {
        tasks.push(PackTask::Forward(&mut packed.forward, source));
        if is_training && has_backward {
            tasks.push(PackTask::Backward(&mut packed.backward, source));
        }
    };
    let whole = |weight: ParameterId| Source { weight, columns: None, may_round: true };
    for (node, own) in graph.nodes.iter().zip(columns) {
        match &node.op {
            Op::Linear(Linear { input, weight, columns: Some(columns), .. }) => {
                own.resize_with(1, PackedWeights::default);
                let source = Source { columns: Some(columns), ..whole(*weight) };
                add(&mut own[0], source, graph.nodes[*input].needs_gradient);
            }
            Op::Linear(Linear { input, weight, .. })
            | Op::Convolution(Convolution { input, weight, .. }) => {
                add(take(*weight), whole(*weight), graph.nodes[*input].needs_gradient);
            }
            Op::IdProducts(op) => {
                own.resize_with(op.fields.len(), PackedWeights::default);
                for (field, packed) in op.fields.iter().zip(own) {
                    let columns = Some(std::slice::from_ref(&field.columns));
                    add(packed, Source { weight: op.weight, columns, may_round: false }, true);
                }
            }
            Op::Gru(op) => add(take(op.weight), whole(op.weight), true),
            Op::DinLinear(op) => folds.push(PackTask::Fold(&mut take(op.weight).folded, op.weight)),
            _ => {}
        }
    }
    tasks.append(&mut folds);
    tasks
}

/// Calls `work` with these columns of a weight as one matrix.
fn with_columns(isa: Isa, weight: View, columns: Option<&[Range<usize>]>, work: impl FnOnce(View)) {
    match columns {
        None => work(weight),
        Some([columns]) => work(weight.slice(s![.., columns.clone()])),
        Some(ranges) => GATHERED.with_borrow_mut(|gathered| {
            gathered.resize(weight.nrows(), ranges.iter().map(Range::len).sum());
            let mut start = 0;
            for range in ranges {
                let own = gathered.block_mut(0..weight.nrows(), start..start + range.len());
                isa.assign(weight.slice(s![.., range.clone()]), own, false);
                start += range.len();
            }
            work(gathered.view());
        }),
    }
}
