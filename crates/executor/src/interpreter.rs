//! Takes one chunk through one stage of a program, on the calling thread.

use std::cell::RefCell;

use xdl_graph::{LossFunction, NodeId};
use xdl_kernels::{Matrix, NonZeros};

use crate::context::{
    Backward, Context, Forward, Mode, NodeGradients, ParameterGradients, Scratch,
};
use crate::frame::Frame;
use crate::loss::mean_loss;
use crate::math::matrix;
use crate::ops::{gather, implementation};
use crate::program::{Instruction, Program};

/// A thread lends these to each chunk in turn, for what is not needed once the chunk is done.
#[derive(Default)]
struct ThreadBuffers {
    values: Vec<Matrix>,
    gradients: Vec<Matrix>,
    saved: Vec<Matrix>,
    scratch: Scratch,
    non_zeros: NonZeros,
}

thread_local! {
    static BUFFERS: RefCell<ThreadBuffers> = RefCell::default();
}

pub(crate) fn run_stage(context: Context, program: &Program, stage: usize, frame: &mut Frame) {
    let nodes = context.graph.nodes.len();
    if stage == 0 {
        frame.chunk.merge_repeats(context.inputs, &program.merged_sequences);
    }
    BUFFERS.with_borrow_mut(|buffers| {
        for matrices in [
            &mut frame.values,
            &mut frame.gradients,
            &mut frame.saved,
            &mut buffers.values,
            &mut buffers.gradients,
            &mut buffers.saved,
        ] {
            matrices.resize_with(nodes.max(matrices.len()), Matrix::default);
        }
        frame.gradients_by_column.resize_with(nodes, NonZeros::default);
        swap_transient(program, frame, buffers);
        for &instruction in &program.stages[stage] {
            execute(context, instruction, frame, buffers);
        }
        swap_transient(program, frame, buffers);
    });
}

fn swap_transient(program: &Program, frame: &mut Frame, buffers: &mut ThreadBuffers) {
    if program.stages.len() == 1 {
        std::mem::swap(&mut frame.saved, &mut buffers.saved);
    }
    for &node in &program.transient_values {
        std::mem::swap(&mut frame.values[node], &mut buffers.values[node]);
    }
    for &node in &program.transient_gradients {
        std::mem::swap(&mut frame.gradients[node], &mut buffers.gradients[node]);
    }
}

fn execute(
    context: Context,
    instruction: Instruction,
    frame: &mut Frame,
    buffers: &mut ThreadBuffers,
) {
    match instruction {
        Instruction::Forward(node) => forward(context, node, frame, buffers),
        Instruction::Backward(node) => backward(context, node, frame, buffers),
        Instruction::Losses => losses(context, frame),
        Instruction::GivenGradients => given_gradients(context, frame),
        Instruction::Restore { node, place } => restore(context, node, place, frame),
        Instruction::BeginBackward => begin_backward(context, frame),
        Instruction::Gather(spread) => gather_gradient(context, spread, frame),
        Instruction::SumValues(node) => {
            let x = &frame.values[context.graph.nodes[node].op.inputs()[0]];
            frame.sums.set(x, x);
        }
        Instruction::SumGradients(node) => {
            frame.sums.set(&frame.gradients[node], &frame.values[node]);
        }
        Instruction::AwaitCandidates => {}
    }
}

/// Gives a node's value its shape for this chunk.
fn resize_value(context: Context, node: NodeId, frame: &mut Frame) {
    let shape = &context.graph.nodes[node];
    frame.values[node].resize(frame.chunk.rows(shape.axis), shape.width);
}

fn forward(context: Context, node: NodeId, frame: &mut Frame, buffers: &mut ThreadBuffers) {
    resize_value(context, node, frame);
    let (earlier, rest) = frame.values.split_at_mut(node);
    implementation(&context.graph.nodes[node].op).forward(Forward {
        context,
        chunk: &frame.chunk,
        node,
        values: earlier,
        out: &mut rest[0],
        saved: &mut frame.saved[node],
        scratch: &mut buffers.scratch,
        non_zeros: &mut buffers.non_zeros,
    });
}

fn backward(context: Context, node: NodeId, frame: &mut Frame, buffers: &mut ThreadBuffers) {
    let Context { isa, graph, .. } = context;
    let Frame {
        chunk,
        values,
        gradients,
        has_gradient,
        saved,
        d_parameters,
        gradients_by_column,
        ..
    } = frame;
    let (earlier, rest) = gradients.split_at_mut(node);
    implementation(&graph.nodes[node].op).backward(Backward {
        context,
        chunk,
        node,
        values,
        d_out: &mut rest[0],
        saved: &mut saved[node],
        d_inputs: NodeGradients { isa, graph, values, gradients: earlier, has_gradient },
        d_parameters: ParameterGradients { layout: &graph.layout, flat: d_parameters },
        d_out_by_column: &mut gradients_by_column[node],
        scratch: &mut buffers.scratch,
        non_zeros: &mut buffers.non_zeros,
    });
}

/// Forgets the last batch's gradients and losses.
fn begin_backward(context: Context, frame: &mut Frame) {
    frame.has_gradient.clear();
    frame.has_gradient.resize(context.graph.nodes.len(), false);
    frame.d_parameters.clear();
    frame.d_parameters.resize(context.graph.layout.small_floats(), 0.0);
    frame.losses.clear();
}

fn losses(context: Context, frame: &mut Frame) {
    begin_backward(context, frame);
    let Context { isa, graph, .. } = context;
    let batch = context.inputs.batch;
    let Frame { chunk, values, gradients, has_gradient, losses, .. } = frame;
    let mut d_values = NodeGradients { isa, graph, values, gradients, has_gradient };
    for (task, (&output, &loss)) in graph.outputs.iter().zip(&graph.task_losses).enumerate() {
        if let LossFunction::InBatchSoftmax { .. } = loss.function {
            let own = context.in_batch[task].of_chunk(chunk.samples.start);
            d_values.add(output, own.d_output.view());
            losses.push(own.loss);
        } else if let LossFunction::NextItem(softmax) = loss.function {
            let whole = context.next_item.expect("it has been computed");
            let positions = batch.sparse[softmax.history].span(chunk.samples.clone());
            d_values.add(graph.states_of(task), whole.d_states(positions));
            // The output is for scoring, and gets a gradient of zeros.
            d_values.accumulator(output);
            losses.push(if chunk.samples.start == 0 { whole.loss } else { 0.0 });
        } else {
            let targets = &batch.targets[task];
            let d_logits = d_values.accumulator(output);
            losses.push(mean_loss(loss, targets, batch.rows, chunk, &values[output], d_logits));
        }
    }
    for loss in &graph.auxiliary_losses {
        if let Some(gradient) = d_values.accumulator(loss.node) {
            gradient.column_mut().fill(loss.weight);
        }
        losses.push(values[loss.node].column().iter().copied().map(f64::from).sum());
    }
}

fn given_gradients(context: Context, frame: &mut Frame) {
    let Context { isa, graph, mode: Mode::Backward { d_outputs, .. }, .. } = context else {
        unreachable!("only a backward pass alone is given gradients")
    };
    begin_backward(context, frame);
    let Frame { chunk, values, gradients, has_gradient, .. } = frame;
    let mut d_values = NodeGradients { isa, graph, values, gradients, has_gradient };
    for (&output, given) in graph.outputs.iter().zip(d_outputs) {
        d_values.add(output, matrix(given.samples(chunk.samples.clone()), given.width));
    }
}

fn restore(context: Context, node: NodeId, place: usize, frame: &mut Frame) {
    let Mode::Backward { cached_values, .. } = context.mode else {
        unreachable!("only a backward pass alone is given values")
    };
    resize_value(context, node, frame);
    let cached = &cached_values[place];
    let own_rows = matrix(cached.samples(frame.chunk.samples.clone()), cached.width);
    context.isa.assign(own_rows, frame.values[node].view_mut(), false);
}

fn gather_gradient(context: Context, spread: NodeId, frame: &mut Frame) {
    let Context { isa, graph, .. } = context;
    let Frame { chunk, values, gradients, has_gradient, .. } = frame;
    let mut d_values = NodeGradients { isa, graph, values, gradients, has_gradient };
    if let Some(dx) = d_values.accumulator(graph.nodes[spread].op.inputs()[0]) {
        gather(context, chunk, spread, dx);
    }
}
