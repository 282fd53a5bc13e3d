//! PyTorch, as the engine asks for it.

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use serde_json::json;
use xdl_backend::{Backend, DeviceReplica, Placement, Torch, TorchFault};
use xdl_executor::Error;
use xdl_graph::Graph;
use xdl_graph::ops::ModuleCall;
use xdl_spec::{Model, ModuleTensor, ModuleTrace, Probe};

use super::calls::{describe, entry_points, in_python, settings};
use super::device::TorchWeights;
use super::tower::{Recipe, TorchTower};
use crate::errors::lower;

pub struct PythonTorch;

#[derive(FromPyObject)]
struct Trace<'py> {
    width: usize,
    is_sequence: bool,
    tensors: Vec<TracedTensor<'py>>,
    probe: Probe,
}

#[derive(FromPyObject)]
struct TracedTensor<'py> {
    name: String,
    shape: Vec<usize>,
    is_trained: bool,
    values: PyReadonlyArray1<'py, f32>,
}

/// A `Fault` of `xdl/errors.py` has its parts as attributes.
fn fault_of(py: Python, error: PyErr) -> TorchFault {
    let part = |name: &str| error.value(py).getattr(name).ok()?.extract::<String>().ok();
    TorchFault {
        key: part("key"),
        message: part("cause").unwrap_or_else(|| lower(py, &error).to_string()),
        help: part("help"),
    }
}

fn recipe(model: &Model, graph: &Arc<Graph>, placement: Placement) -> Arc<Recipe> {
    Arc::new(Recipe {
        description: describe(model, graph).to_string(),
        graph: graph.clone(),
        feature_tables: model.sparse.iter().map(|feature| feature.table).collect(),
        placement,
    })
}

impl Torch for PythonTorch {
    fn check(&self, model: &Model) -> Result<(), TorchFault> {
        Python::attach(|py| {
            let check = || entry_points(py)?.call_method1("check", (settings(model).to_string(),));
            check().map(drop).map_err(|error| fault_of(py, error))
        })
    }

    fn trace(&self, model: &Model, call: &ModuleCall) -> Result<ModuleTrace, TorchFault> {
        let trace = |py: Python| {
            let arguments = (settings(model).to_string(), json!(call).to_string());
            let traced = entry_points(py)?.call_method1("trace", arguments)?;
            let Trace { width, is_sequence, tensors: traced, probe } = traced.extract()?;
            let mut tensors = Vec::new();
            for TracedTensor { name, shape, is_trained, values } in traced {
                let first_values = Some(values.as_slice()?.into());
                tensors.push(ModuleTensor { name, shape, is_trained, first_values });
            }
            Ok(ModuleTrace { width, is_sequence, tensors, probe })
        };
        Python::attach(|py| trace(py).map_err(|error| fault_of(py, error)))
    }

    fn probe_loss(&self, model: &Model, task: usize) -> Result<Probe, TorchFault> {
        let arguments = (settings(model).to_string(), task);
        Python::attach(|py| {
            let probe = || entry_points(py)?.call_method1("probe_loss", arguments)?.extract();
            probe().map_err(|error| fault_of(py, error))
        })
    }

    fn backend(
        &self,
        model: &Model,
        graph: &Arc<Graph>,
        placement: Placement,
    ) -> Result<Box<dyn Backend>, Error> {
        let recipe = recipe(model, graph, placement);
        let tower = in_python(|py| recipe.build(py))?;
        Ok(Box::new(TorchTower::with_host_weights(recipe, tower)))
    }

    fn device_replica(
        &self,
        model: &Model,
        graph: &Arc<Graph>,
        placement: Placement,
    ) -> Result<DeviceReplica, Error> {
        let recipe = recipe(model, graph, placement);
        let has_average = model.optimizer.average_steps > 0;
        in_python(|py| {
            let tower = recipe.build(py)?;
            let replica = entry_points(py)?.call_method1("Replica", (&tower, has_average))?;
            Ok(DeviceReplica {
                backend: Box::new(TorchTower::with_device_weights(recipe, tower)),
                weights: Box::new(TorchWeights(replica.unbind())),
            })
        })
    }
}
