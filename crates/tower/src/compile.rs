//! From layers to ops: shapes, wiring errors and the layout of the weights.

use std::sync::Arc;

use xdl_spec::{Correction, Error, Float, Loss, Model, ServerTower, Task, limits};

use crate::builder::{Builder, POOL_IT};
use crate::graph::{Graph, Head, LayerShape, Parameter};
use crate::ops::{Assemble, Both, Op, Part, Rescale, Source};

/// Every dense feature must have its width by now.
pub fn compile(model: &Model) -> Result<Graph, Error> {
    let mut builder = Builder::new(model);
    let outputs =
        (0..model.layers.len()).map(|layer| builder.layer(layer)).collect::<Result<Vec<_>, _>>()?;
    let heads =
        model.tasks.iter().map(|task| head(&mut builder, task)).collect::<Result<_, _>>()?;

    let Builder { nodes, mut parameters, axes, auxiliary, .. } = builder;
    let auxiliary = model.losses().into_iter().skip(model.tasks.len()).map(|(name, weight)| {
        let own = auxiliary.iter().find(|(layer, _)| name.strip_suffix(".aux_loss") == Some(layer));
        (own.expect("its layer has been built").1, weight)
    });
    let mut in_layout: Vec<&mut Parameter> = parameters.iter_mut().collect();
    in_layout.sort_by_key(|parameter| parameter.role);
    in_layout.into_iter().fold(0, |start, parameter| {
        parameter.range = start..start + parameter.range.len();
        parameter.range.end
    });
    let layers = model.layers.iter().zip(outputs).map(|(layer, (node, parameters))| LayerShape {
        name: layer.name.clone(),
        width: nodes[node].width,
        is_sequence: nodes[node].axis.is_some(),
        parameters,
    });
    let paired = (0..axes.len())
        .map(|axis| (0..axes.len()).filter(|&feature| axes[feature] == axis).collect::<Vec<_>>());
    let graph = Graph {
        layers: layers.collect(),
        auxiliary: auxiliary.collect(),
        paired: paired.filter(|group| group.len() > 1).collect(),
        table_dims: model.tables.iter().map(|table| table.dim).collect(),
        tower_tables: (0..model.tables.len())
            .filter(|&at| model.tables[at].tower.is_some())
            .collect(),
        seed: model.seed,
        is_bf16: model.train.precision == Float::Bf16,
        server_towers: model
            .server_towers
            .iter()
            .map(|tower| server_tower(model, tower))
            .collect::<Result<_, _>>()?,
        nodes,
        parameters,
        heads,
    };
    if graph.activation_floats(model.data.batch_size, |_| 0) > limits::BATCH_ACTIVATIONS {
        let message = format!(
            "the layers would put out more than the limit of {} numbers for one batch",
            limits::BATCH_ACTIVATIONS
        );
        return Err(model
            .error("data.batch_size", message)
            .help("lower `batch_size`, or narrow the layers"));
    }
    Ok(graph)
}

fn head(builder: &mut Builder, task: &Task) -> Result<Head, Error> {
    let model = builder.model;
    let error =
        |key: &str, message: String| model.error(&format!("tasks.{}.{key}", task.name), message);
    let mut vector = |key: &str, layer: usize| match builder.layer(layer)? {
        (node, _) if builder.axis(node).is_none() => Ok(node),
        _ => Err(error(
            key,
            format!("`{}` is a sequence, and a vector is needed", model.layers[layer].name),
        )
        .help(POOL_IT)),
    };
    let mut logits = vector(if task.candidate.is_some() { "query" } else { "input" }, task.input)?;
    let candidate =
        task.candidate.map(|candidate| vector("candidate", candidate.layer)).transpose()?;
    let conditions = std::iter::successors(task.given, |&given| model.tasks[given].given);
    let conditions: Vec<_> = conditions
        .map(|given| vector("given", model.tasks[given].input))
        .collect::<Result<_, _>>()?;
    let width = builder.width(logits);
    let others = candidate
        .map(|node| ("candidate", node))
        .into_iter()
        .chain(conditions.iter().map(|&node| ("given", node)));
    if let Some((key, other)) = others.into_iter().find(|&(_, node)| builder.width(node) != width) {
        let message = format!(
            "is {} wide, but `{}` is {width} wide",
            builder.width(other),
            model.layers[task.input].name
        );
        return Err(error(key, message)
            .help("end both layers in the same `output_units`, which is 1 for a single label"));
    } else if task.loss == Loss::Softmax && width < 2 {
        let message = format!(
            "`{}` has one output, and a softmax needs one for each class",
            model.layers[task.input].name
        );
        return Err(error("input", message).help("set its `output_units` to the number of classes"));
    } else if candidate.is_some() && !(2..=limits::IN_BATCH_ROWS).contains(&model.data.batch_size) {
        let message = format!("an in-batch softmax needs from 2 to {} rows", limits::IN_BATCH_ROWS);
        return Err(model.error("data.batch_size", message).help("a few hundred are usual"));
    }
    for condition in conditions {
        logits = builder.add_like(logits, Op::Both(Both { logits: [condition, logits] }));
    }
    let (scale, offset) = (task.output_scale, task.output_offset);
    if (scale, offset) != (1.0, 0.0) {
        logits = builder.add_like(logits, Op::Rescale(Rescale { input: logits, scale, offset }));
    }
    if let Some(candidate) = candidate {
        let parts = [(logits, 0), (candidate, width)].map(|(node, start)| Part {
            source: Source::Node(node),
            columns: start..start + width,
        });
        logits = builder.add(
            Op::Assemble(Assemble { parts: parts.into(), is_rolled: false }),
            2 * width,
            None,
        );
    }
    let temperature = task.candidate.map_or(1.0, |candidate| candidate.temperature);
    let kept = model.data.negatives_kept.as_ref().filter(|kept| {
        let is_its_task =
            kept.task(&model.tasks).is_some_and(|at| model.tasks[at].name == task.name);
        is_its_task && kept.correction == Correction::Offset
    });
    let negatives_kept = kept.map(|kept| kept.train as f32);
    Ok(Head {
        logits,
        temperature,
        loss: task.loss,
        loss_weight: task.loss_weight,
        scale,
        negatives_kept,
    })
}

fn server_tower(model: &Model, tower: &ServerTower) -> Result<Arc<Graph>, Error> {
    let mut own = model.of_server_tower(tower);
    own.data.batch_size = 1;
    let mut graph = compile(&own).map_err(|error| Error {
        help: error.help,
        ..model.error(&tower.content.vector.key, error.message)
    })?;
    graph.heads = (1..graph.nodes.len())
        .map(|logits| Head {
            logits,
            loss: Loss::Mse,
            loss_weight: 0.0,
            scale: 1.0,
            temperature: 1.0,
            negatives_kept: None,
        })
        .collect();
    Ok(Arc::new(graph))
}
