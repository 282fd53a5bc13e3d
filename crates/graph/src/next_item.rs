//! The end of a next-item model: its query is the last position of a causal sequence, and in training
//! every position is one.

use xdl_batch::Random;
use xdl_spec::{Error, Model, Recommending};

use crate::builder::Builder;
use crate::graph::NextItemSoftmax;
use crate::ids::NodeId;
use crate::ops::{Concat, ConcatPart, LastPosition, Op};

fn recommending(model: &Model) -> Recommending<'_> {
    model.recommending().expect("the model's one task")
}

pub(crate) fn softmax(model: &Model) -> NextItemSoftmax {
    let task = recommending(model);
    let last_item = task.item_feature().expect("the model file checks this");
    NextItemSoftmax {
        temperature: task.candidate.temperature,
        table: model.sparse[last_item].table,
        history: task.predicted_sequence().expect("the model file checks this"),
        last_item,
        masks_seen: !task.candidate.keep_seen,
        is_last_only: task.learns_last_only(),
        skip: task.candidate.skip,
        random: Random::new(model.seed, "skip"),
    }
}

/// Adds the task's output: the query and the row's own item, side by side.
pub(crate) fn query_and_item(builder: &mut Builder) -> Result<NodeId, Error> {
    let model = builder.model;
    let task = recommending(model);
    let name = &model.layers[task.task.input].name;
    let refuse =
        |message: String, help: &str| Err(model.error(&task.key("query"), message).help(help));

    let states = builder.layer(task.task.input)?;
    let group = |feature: usize| builder.sequence_groups[feature];
    if builder.axis(states).map(group) != Some(group(softmax(model).history)) {
        let message = format!("`{name}` is not a sequence along the items' history");
        return refuse(message, "name a `sasrec`, `hstu` or `gru` layer on that history");
    }
    if let Some(node) = first_that_looks_ahead(builder, states) {
        let layer = builder.nodes[node].layer.map_or(name, |layer| &model.layers[layer].name);
        let message = format!("in `{layer}` a position could see the item that it is to predict");
        let help = "use `sasrec`, `hstu` or `gru`, with no batch norm and no module of your own";
        return refuse(message, help);
    }
    let item = builder.resolve(task.candidate.input)?;
    let width = builder.width(states);
    if item.width != width {
        let item_name = model.name_of(item.input);
        let message = format!("`{name}` is {width} wide, and `{item_name}` is {} wide", item.width);
        return refuse(message, "join several sequences with an `add` layer, or end in an `mlp`");
    }

    let query = builder.add(Op::LastPosition(LastPosition { input: states }), width, None);
    let parts = vec![ConcatPart { operand: item.operand, columns: 0..width }];
    let item = builder.add_like(query, Op::Concat(Concat { parts, is_rolled: false }));
    Ok(builder.join_unchecked(&[query, item]))
}

/// A node before `states` through which a position could see a later one.
fn first_that_looks_ahead(builder: &Builder, states: NodeId) -> Option<NodeId> {
    let mut is_read = vec![false; states + 1];
    is_read[states] = true;
    for id in (0..=states).rev() {
        if !is_read[id] {
            continue;
        }
        let op = &builder.nodes[id].op;
        match op {
            // It reads only the earlier ones of its gaps.
            Op::CausalAttention(attention) => is_read[attention.input] = true,
            _ if builder.axis(id).is_none() => return Some(id),
            Op::BatchNorm(_)
            | Op::Module(_)
            | Op::PositionEmbedding(_)
            | Op::SelfAttention(_)
            | Op::SequenceSoftmax(_) => return Some(id),
            _ => {
                for input in op.inputs() {
                    is_read[input] = true;
                }
            }
        }
    }
    None
}
