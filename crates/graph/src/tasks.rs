//! The end of the graph: each task's logits, and its loss.
//!
//! A task that is `given` another is from Ma et al., "Entire Space Multi-Task Model: An Effective
//! Approach for Estimating Post-Click Conversion Rate", 2018 (ESMM).

use xdl_spec::{Candidate, Correction, Error, Input, Loss, Model, Task, limits};

use crate::builder::Builder;
use crate::graph::{LossFunction, TaskLoss};
use crate::ids::NodeId;
use crate::next_item;
use crate::ops::{EsmmProduct, Op, Rescale};
use crate::wiring::POOL_IT;

/// Adds the ops between a task's layers and its logits, and returns the node of those.
pub(crate) fn logits(builder: &mut Builder, task: &Task) -> Result<NodeId, Error> {
    let model = builder.model;
    if task.loss == Loss::NextItem {
        return next_item::query_and_item(builder);
    }
    let input_key = if task.candidate.is_some() { "query" } else { "input" };
    let input = vector_layer(builder, task, input_key, task.input)?;
    let mut candidate = None;
    if let Some(Candidate { input: Input::Layer(layer), .. }) = task.candidate {
        candidate = Some(vector_layer(builder, task, "candidate", layer)?);
    }
    let mut conditions = Vec::new();
    for given in std::iter::successors(task.given, |&given| model.tasks[given].given) {
        conditions.push(vector_layer(builder, task, "given", model.tasks[given].input)?);
    }

    let width = builder.width(input);
    if let Some(candidate) = candidate {
        check_same_width(model, task, "candidate", builder.width(candidate), width)?;
    }
    for &condition in &conditions {
        check_same_width(model, task, "given", builder.width(condition), width)?;
    }
    check_loss(model, task, width)?;

    let mut logits = input;
    for given in conditions {
        let product = EsmmProduct { given, conditional: logits };
        logits = builder.add_like(logits, Op::EsmmProduct(product));
    }
    if task.output_scale != 1.0 || task.output_offset != 0.0 {
        let op = Rescale { input: logits, scale: task.output_scale, offset: task.output_offset };
        logits = builder.add_like(logits, Op::Rescale(op));
    }
    if let Some(candidate) = candidate {
        logits = builder.join_unchecked(&[logits, candidate]);
    }
    Ok(logits)
}

/// The loss of the model's task at `index`.
pub(crate) fn loss(model: &Model, index: usize) -> TaskLoss {
    let task = &model.tasks[index];
    let function = match task.loss {
        Loss::Logistic => LossFunction::Logistic { negatives_kept: negatives_kept(model, index) },
        Loss::Softmax => LossFunction::Softmax,
        Loss::Mse => LossFunction::Mse { scale: task.output_scale },
        Loss::InBatchSoftmax => {
            let candidate = task.candidate.as_ref().expect("a retrieval task has a candidate");
            LossFunction::InBatchSoftmax { temperature: candidate.temperature }
        }
        Loss::NextItem => LossFunction::NextItem(next_item::softmax(model)),
    };
    TaskLoss { function, weight: task.loss_weight }
}

/// The share of its negatives that a task is trained on, if its loss is to correct for that.
fn negatives_kept(model: &Model, index: usize) -> Option<f32> {
    let kept = model.data.negatives_kept.as_ref()?;
    let applies = kept.task(&model.tasks) == Some(index) && kept.correction == Correction::Offset;
    applies.then_some(kept.train as f32)
}

fn error(model: &Model, task: &Task, key: &str, message: String) -> Error {
    model.error(&format!("tasks.{}.{key}", task.name), message)
}

/// The output of the layer that the task's `key` leads to, which must be a vector.
fn vector_layer(
    builder: &mut Builder,
    task: &Task,
    key: &str,
    layer: usize,
) -> Result<NodeId, Error> {
    let node = builder.layer(layer)?;
    if builder.axis(node).is_some() {
        let name = &builder.model.layers[layer].name;
        let message = format!("`{name}` is a sequence, and a vector is needed");
        return Err(error(builder.model, task, key, message).help(POOL_IT));
    }
    Ok(node)
}

fn check_same_width(
    model: &Model,
    task: &Task,
    key: &str,
    width: usize,
    input_width: usize,
) -> Result<(), Error> {
    if width != input_width {
        let input = &model.layers[task.input].name;
        let message = format!("is {width} wide, but `{input}` is {input_width} wide");
        let help = "end both layers in the same `output_units`, which is 1 for a single label";
        return Err(error(model, task, key, message).help(help));
    }
    Ok(())
}

/// Checks that a softmax has enough classes, whether those are outputs or the rows of a batch.
fn check_loss(model: &Model, task: &Task, width: usize) -> Result<(), Error> {
    if task.loss == Loss::Softmax && width < 2 {
        let input = &model.layers[task.input].name;
        let message = format!("`{input}` has one output, and a softmax needs one for each class");
        let help = "set its `output_units` to the number of classes";
        return Err(error(model, task, "input", message).help(help));
    }
    if task.candidate.is_some() && !(2..=limits::IN_BATCH_ROWS).contains(&model.data.batch_size) {
        let message = format!("an in-batch softmax needs from 2 to {} rows", limits::IN_BATCH_ROWS);
        return Err(model.error("data.batch_size", message).help("a few hundred are usual"));
    }
    Ok(())
}
