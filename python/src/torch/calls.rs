//! What all calls into `xdl._torch` have in common.

use pyo3::prelude::*;
use serde_json::{Value, json};
use xdl_executor::Error;
use xdl_graph::Graph;
use xdl_spec::{Backend, Model, Task, TorchSettings, Transform};
use xdl_weights::STATISTICS_MOMENTUM;

use super::packing::next_item_softmax;
use crate::errors::lower;

/// Takes the GIL for `call`.
pub fn in_python<T>(call: impl FnOnce(Python) -> PyResult<T>) -> Result<T, Error> {
    Python::attach(|py| call(py).map_err(|error| Error::Backend(lower(py, &error).to_string())))
}

/// It says what to install if PyTorch is missing.
pub fn entry_points(py: Python) -> PyResult<Bound<PyModule>> {
    py.import("xdl._extras")?.call_method1("require", ("torch",))?;
    py.import("xdl._torch.entry")
}

/// What the lowering needs of a model that has not been compiled yet.
pub fn settings(model: &Model) -> Value {
    let torch = match model.train.backend {
        Backend::Torch(settings) => settings,
        Backend::Native => TorchSettings::default(),
    };
    let task = |task: &Task| json!({ "name": task.name, "loss": task.loss, "function": task.loss_function, "given": task.given });
    let mut settings = json!(torch);
    settings["seed"] = json!(model.seed);
    settings["is_bf16"] = json!(model.train.precision == xdl_spec::Float::Bf16);
    settings["code_folder"] = json!(model.code_folder().to_string_lossy());
    settings["tasks"] = model.tasks.iter().map(task).collect();
    settings
}

/// `xdl/_torch/description.py` reads this.
pub fn describe(model: &Model, graph: &Graph) -> Value {
    let mut description = settings(model);
    description["graph"] = json!(graph);
    description["node_inputs"] = graph.nodes.iter().map(|node| json!(node.op.inputs())).collect();
    description["table_names"] = model.tables.iter().map(|table| json!(table.name)).collect();
    description["feature_tables"] =
        model.sparse.iter().map(|feature| json!(feature.table)).collect();
    description["dense_widths"] = model.dense.iter().map(|feature| json!(feature.width)).collect();
    description["next_item_states"] = json!(next_item_softmax(graph).map(|_| graph.states_of(0)));
    description["next_item_history"] = json!(next_item_softmax(graph).map(|own| own.history));
    description["item_features"] = model.item_features.iter().map(|own| json!(own.name)).collect();
    let gaps = model.dense.iter().filter(|feature| feature.transform == Transform::Gaps);
    description["time_gaps"] = gaps.map(|feature| json!(feature.name)).collect();
    let probes = model.modules().filter_map(|(layer, module)| {
        Some((layer.to_owned(), json!(module.trace.as_ref()?.probe)))
    });
    description["probes"] = Value::Object(probes.collect());
    description["statistics_momentum"] = json!(STATISTICS_MOMENTUM);
    description
}
