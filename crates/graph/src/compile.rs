//! From a model's layers and tasks to its graph.

use std::sync::Arc;

use xdl_spec::{Error, Float, Model, ServerTower, limits};

use crate::builder::{Builder, Tracer};
use crate::graph::{AuxiliaryLoss, Graph, LayerSummary, TableInput};
use crate::layout::Layout;
use crate::{layers, passes, tasks};

/// Builds a model's graph, or says what is wrong with its wiring. Every dense feature must have its
/// width by now.
pub fn compile(model: &Model) -> Result<Graph, Error> {
    let mut graph = build(model)?;
    passes::rewrite(&mut graph);
    for server_tower in &model.server_towers {
        graph.server_towers.push(Arc::new(compile_server_tower(model, server_tower)?));
    }
    if graph.activation_floats(model.data.batch_size, |_| 0) > limits::BATCH_ACTIVATIONS {
        let message = format!(
            "the layers would put out more than the limit of {} numbers for one batch",
            limits::BATCH_ACTIVATIONS
        );
        let help = "lower `batch_size`, or narrow the layers";
        return Err(model.error("data.batch_size", message).help(help));
    }
    Ok(graph)
}

/// Gives each of the model's modules its trace, which [`compile`] needs. A module's arguments may
/// depend on another's output, so they are traced as the layers are built.
pub fn trace_modules(model: &mut Model, tracer: Tracer) -> Result<(), Error> {
    let mut builder = Builder::new(model, layers::build);
    builder.tracer = Some(tracer);
    for index in 0..model.layers.len() {
        builder.layer(index)?;
    }
    for (layer, trace) in builder.traces {
        model.set_trace(&layer, trace);
    }
    Ok(())
}

/// The graph as the layers and the tasks write it, before any pass.
fn build(model: &Model) -> Result<Graph, Error> {
    let mut builder = Builder::new(model, layers::build);
    let mut summaries = Vec::new();
    for (index, layer) in model.layers.iter().enumerate() {
        let output = builder.layer(index)?;
        summaries.push(LayerSummary {
            name: layer.name.clone(),
            width: builder.width(output),
            is_sequence: builder.axis(output).is_some(),
            parameters: builder.trained_floats[index],
        });
    }
    let mut outputs = Vec::new();
    let mut task_losses = Vec::new();
    for (index, task) in model.tasks.iter().enumerate() {
        outputs.push(tasks::logits(&mut builder, task)?);
        task_losses.push(tasks::loss(model, index));
    }
    let table_input = |table: &xdl_spec::Table| TableInput {
        dim: table.dim,
        is_server_tower: table.tower.is_some(),
    };
    Ok(Graph {
        outputs,
        task_losses,
        auxiliary_losses: auxiliary_losses(&builder),
        layers: summaries,
        tables: model.tables.iter().map(table_input).collect(),
        paired_sequences: paired_sequences(&builder.sequence_groups),
        allows_bf16: model.train.precision == Float::Bf16,
        server_towers: Vec::new(),
        nodes: builder.nodes,
        layout: Arc::new(Layout::new(builder.parameters, model.seed)),
    })
}

/// In the order of [`Model::losses`], where they follow the tasks' losses.
fn auxiliary_losses(builder: &Builder) -> Vec<AuxiliaryLoss> {
    let model = builder.model;
    let mut losses = Vec::new();
    for (name, weight) in model.losses().into_iter().skip(model.tasks.len()) {
        let layer = name.strip_suffix(".aux_loss").expect("it is named after its layer");
        losses.push(AuxiliaryLoss { node: builder.auxiliary_losses[layer], weight });
    }
    losses
}

/// The members of each group that has several. `groups` has each sparse feature's group.
fn paired_sequences(groups: &[usize]) -> Vec<Vec<usize>> {
    let features = || 0..groups.len();
    let members = |group: usize| -> Vec<usize> {
        features().filter(|&feature| groups[feature] == group).collect()
    };
    features().map(members).filter(|members| members.len() > 1).collect()
}

/// A server tower is a model of one `mlp` on one dense feature, its content, and it has no task.
fn compile_server_tower(model: &Model, server_tower: &ServerTower) -> Result<Graph, Error> {
    let mut own_model = model.of_server_tower(server_tower);
    own_model.data.batch_size = 1;
    let mut graph = compile(&own_model).map_err(|error| Error {
        help: error.help,
        ..model.error(&server_tower.content.vector.key, error.message)
    })?;
    graph.outputs = vec![graph.nodes.len() - 1];
    Ok(graph)
}
