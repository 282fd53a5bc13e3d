//! What each chunk does for one batch: a graph's nodes as a list of instructions.

use xdl_graph::ops::{IdProducts, Linear};
use xdl_graph::passes::needed_nodes;
use xdl_graph::{Graph, Node, NodeId, Op, ParameterKind};

#[derive(Clone, Copy)]
pub(crate) enum Instruction {
    Forward(NodeId),
    Backward(NodeId),
    /// Computes the losses, and starts the backward pass with their gradients.
    Losses,
    /// Starts the backward pass with the outputs' gradients that the caller has given.
    GivenGradients,
    /// Takes a node's value from this `place` among the values that the caller has cached.
    Restore {
        node: NodeId,
        place: usize,
    },
    /// Starts the backward pass of a chunk of requests, with no gradient yet.
    BeginBackward,
    /// Gives each request the sum of its rows' gradients of this node, which is a spread.
    Gather(NodeId),
    /// Sums a batch norm's input over the chunk. It ends a stage.
    SumValues(NodeId),
    /// Sums the gradient of a batch norm's output over the chunk. It ends a stage.
    SumGradients(NodeId),
    /// Ends a stage, so that a retrieval task's loss can see the outputs of all chunks.
    AwaitCandidates,
}

impl Instruction {
    fn ends_stage(&self) -> bool {
        matches!(self, Self::SumValues(_) | Self::SumGradients(_) | Self::AwaitCandidates)
    }
}

pub(crate) struct Program {
    /// All chunks finish a stage before any begins the next.
    pub stages: Vec<Vec<Instruction>>,
    /// The nodes whose value nothing reads once the chunk is done. They use the thread's buffers,
    /// which are in its cache, in place of the chunk's own.
    pub transient_values: Vec<NodeId>,
    /// The nodes whose gradient is transient in the same way.
    pub transient_gradients: Vec<NodeId>,
    /// Groups of paired sparse features in which a chunk first merges equal positions.
    pub merged_sequences: Vec<Vec<usize>>,
}

/// Whether the gradient of a linear op's weight waits until all chunks are done, and is then summed
/// by tile. That of any other parameter is summed by each chunk.
pub(crate) fn is_tiled(graph: &Graph, linear: &Linear) -> bool {
    graph.layout.parameters()[linear.weight].kind == ParameterKind::LargeMatrix
}

/// The node that has this one's gradient once a chunk is done. The terms of a split layer share one.
pub(crate) fn gradient_holder(graph: &Graph, node: NodeId) -> NodeId {
    match &graph.nodes[node].op {
        Op::Linear(Linear { addend: Some(addend), .. })
        | Op::IdProducts(IdProducts { addend: Some(addend), .. }) => {
            gradient_holder(graph, *addend)
        }
        _ => node,
    }
}

/// The nodes whose values are worth caching from a forward pass for a later backward pass: the
/// vectors of a perceptron, whose ops save nothing else. Any other node is computed again.
pub(crate) fn cached_nodes(graph: &Graph) -> Vec<NodeId> {
    let is_cached = |&id: &NodeId| {
        let node = &graph.nodes[id];
        let is_of_perceptron = matches!(
            node.op,
            Op::Linear(_) | Op::Activate(_) | Op::Gelu(_) | Op::Prelu(_) | Op::L2Normalize(_)
        );
        is_of_perceptron && node.axis.is_none()
    };
    needed(graph, false).into_iter().filter(is_cached).collect()
}

/// The nodes to compute for the rows, in order.
fn needed(graph: &Graph, is_training: bool) -> Vec<NodeId> {
    let is_needed = needed_nodes(graph, is_training);
    (0..graph.nodes.len()).filter(|&id| is_needed[id] && !graph.nodes[id].is_per_request).collect()
}

fn needed_for_requests(graph: &Graph, is_training: bool) -> Vec<NodeId> {
    let is_needed = needed_nodes(graph, is_training);
    (0..graph.nodes.len()).filter(|&id| is_needed[id] && graph.nodes[id].is_per_request).collect()
}

fn spread_input(node: &Node) -> Option<NodeId> {
    if let Op::Spread(spread) = &node.op { Some(spread.input) } else { None }
}

fn is_batch_norm(graph: &Graph, node: NodeId) -> bool {
    matches!(graph.nodes[node].op, Op::BatchNorm(_))
}

/// Adds the backward pass through these nodes.
fn push_backward(instructions: &mut Vec<Instruction>, graph: &Graph, nodes: &[NodeId]) {
    for &node in nodes.iter().rev().filter(|&&node| graph.nodes[node].needs_gradient) {
        if is_batch_norm(graph, node) {
            instructions.push(Instruction::SumGradients(node));
        }
        instructions.push(Instruction::Backward(node));
    }
}

impl Program {
    /// The forward pass, after which the values of `results` can be read.
    pub fn forward(graph: &Graph, results: &[NodeId]) -> Program {
        let instructions = needed(graph, false).into_iter().map(Instruction::Forward).collect();
        Program::new(graph, instructions, results)
    }

    /// The forward pass, the losses and the backward pass.
    pub fn training(graph: &Graph) -> Program {
        let nodes = needed(graph, true);
        let mut instructions = Vec::new();
        for &node in &nodes {
            if is_batch_norm(graph, node) {
                instructions.push(Instruction::SumValues(node));
            }
            instructions.push(Instruction::Forward(node));
        }
        let mut functions = graph.task_losses.iter().map(|loss| loss.function);
        if functions.any(|function| function.is_retrieval()) {
            instructions.push(Instruction::AwaitCandidates);
        }
        instructions.push(Instruction::Losses);
        push_backward(&mut instructions, graph, &nodes);
        Program::new(graph, instructions, &graph.outputs).keep_for_reduce(graph)
    }

    /// The backward pass from given gradients, through given values of the `cached` nodes.
    pub fn backward(graph: &Graph, cached: &[NodeId]) -> Program {
        let nodes = needed(graph, false);
        let mut instructions = Vec::new();
        for &node in &nodes {
            instructions.push(match cached.binary_search(&node) {
                Ok(place) => Instruction::Restore { node, place },
                Err(_) => Instruction::Forward(node),
            });
        }
        instructions.push(Instruction::GivenGradients);
        push_backward(&mut instructions, graph, &nodes);
        Program::new(graph, instructions, &[]).keep_for_reduce(graph)
    }

    /// The forward pass of the nodes that are computed for each request.
    pub fn scoring_requests(graph: &Graph) -> Program {
        let nodes = needed_for_requests(graph, false);
        let spread: Vec<_> = graph.nodes.iter().filter_map(spread_input).collect();
        Program::new(graph, nodes.into_iter().map(Instruction::Forward).collect(), &spread)
    }

    /// Those nodes' forward pass, and as a second stage their backward pass.
    pub fn training_requests(graph: &Graph) -> Program {
        let nodes = needed_for_requests(graph, true);
        let forward = nodes.iter().copied().map(Instruction::Forward).collect();
        let mut backward = vec![Instruction::BeginBackward];
        let spreads = (0..graph.nodes.len()).filter(|&id| spread_input(&graph.nodes[id]).is_some());
        backward.extend(spreads.map(Instruction::Gather));
        push_backward(&mut backward, graph, &nodes);
        // All gradients are written and read within the second stage.
        let transient_gradients = (0..graph.nodes.len()).collect();
        Program { transient_gradients, ..Program::keeping_all(vec![forward, backward]) }
            .keep_for_reduce(graph)
    }

    /// Cuts the instructions into stages. The values of `results` stay in the frames. With several
    /// stages everything does, because a chunk may change threads between them.
    fn new(graph: &Graph, instructions: Vec<Instruction>, results: &[NodeId]) -> Program {
        let stages = instructions.split_inclusive(Instruction::ends_stage);
        let mut stages: Vec<_> = stages.map(<[_]>::to_vec).collect();
        // A request may share nothing that the graph reads.
        stages.resize_with(stages.len().max(1), Vec::new);
        if stages.len() > 1 {
            return Program::keeping_all(stages);
        }
        let nodes = 0..graph.nodes.len();
        Program {
            stages,
            transient_values: nodes.clone().filter(|node| !results.contains(node)).collect(),
            transient_gradients: nodes.collect(),
            merged_sequences: Vec::new(),
        }
    }

    fn keeping_all(stages: Vec<Vec<Instruction>>) -> Program {
        Program {
            stages,
            transient_values: Vec::new(),
            transient_gradients: Vec::new(),
            merged_sequences: Vec::new(),
        }
    }

    /// Also keeps in the frames what the gradients of large matrices, tables and requests are summed from.
    fn keep_for_reduce(mut self, graph: &Graph) -> Program {
        let mut keeps_value = vec![false; graph.nodes.len()];
        let mut keeps_gradient = vec![false; graph.nodes.len()];
        for (id, node) in graph.nodes.iter().enumerate() {
            match &node.op {
                Op::Linear(linear) if is_tiled(graph, linear) => {
                    keeps_value[linear.input] = true;
                    keeps_gradient[gradient_holder(graph, id)] = true;
                }
                Op::Concat(concat) if concat.reads_tables() => keeps_gradient[id] = true,
                Op::IdProducts(_) | Op::Spread(_) => {
                    keeps_gradient[gradient_holder(graph, id)] = true
                }
                _ => {}
            }
        }
        self.transient_values.retain(|&node| !keeps_value[node]);
        self.transient_gradients.retain(|&node| !keeps_gradient[node]);
        self
    }
}
