//! The back end that a model asks for, and whether this process has it.

use std::sync::Arc;

use xdl_executor::{Error, Executor};
use xdl_graph::Graph;
use xdl_kernels::Isa;
use xdl_spec::{Float, Model};

use crate::backend::Backend;
use crate::device::DeviceReplica;
use crate::item_features::with_item_features;
use crate::torch::{Placement, Torch, TorchFault, installed_torch};

const NO_PYTHON: &str = "needs PyTorch, and this program was built without Python";
const INSTALL: &str =
    "run `pip install 'xdl-train[torch]'`, and use the `xdl` and `xdl-train` that it installs";

fn torch_for(model: &Model) -> Result<&'static dyn Torch, xdl_spec::Error> {
    installed_torch().ok_or_else(|| model.error(&model.torch_key(), NO_PYTHON).help(INSTALL))
}

fn blame(model: &Model, fault: TorchFault) -> xdl_spec::Error {
    let key = fault.key.unwrap_or_else(|| model.torch_key());
    xdl_spec::Error { help: fault.help, ..model.error(&key, fault.message) }
}

/// Refuses a back end, a device or a precision that this process could not train with.
pub fn check_backend(model: &Model, isa: Isa) -> Result<(), xdl_spec::Error> {
    if model.train.backend.is_torch() {
        return torch_for(model)?.check(model).map_err(|fault| blame(model, fault));
    }
    if model.train.precision == Float::F32 || isa.has_bf16() {
        return Ok(());
    }
    let cause = if Isa::best().has_bf16() {
        format!("{isa}, from --isa or XDL_ISA, leaves out")
    } else {
        "this CPU lacks".into()
    };
    let message = format!("\"bf16\" needs the AVX-512 BF16 instructions, which {cause}");
    let help = "set it to \"f32\"; a run may change between the two as it resumes";
    Err(model.error("train.precision", message).help(help))
}

/// Refuses to score with a stored model that names code, unless the caller `allows_code`.
pub fn check_may_score(model: &Model, allows_code: bool) -> Result<(), String> {
    let Some((layer, module)) = model.modules().next() else { return Ok(()) };
    let subject = format!("the layer `{layer}` is the Python class {}", module.class);
    if installed_torch().is_none() {
        return Err(format!("{subject}, which {NO_PYTHON}\n  help: {INSTALL}, with --allow-code"));
    }
    if !allows_code {
        let help = "if you trust the checkpoint, pass --allow-code or, in Python, allow_code=True";
        return Err(format!("{subject}, and importing that runs code\n  help: {help}"));
    }
    Ok(())
}

/// Imports the modules of a model that is to be trained, and gives it their shapes and first weights.
/// It also probes them and the loss functions.
pub fn trace_modules(model: &mut Model) -> Result<(), xdl_spec::Error> {
    for task in 0..model.tasks.len() {
        if model.tasks[task].loss_function.is_some() {
            let probe = torch_for(model)?.probe_loss(model, task);
            model.set_loss_probe(task, probe.map_err(|fault| blame(model, fault))?);
        }
    }
    if model.modules().next().is_none() {
        return Ok(());
    }
    let torch = torch_for(model)?;
    let untraced = model.clone();
    let tracer = |call: &_| torch.trace(&untraced, call).map_err(|fault| blame(&untraced, fault));
    xdl_graph::trace_modules(model, &tracer)
}

/// It has no weights yet.
pub fn new_backend(
    model: &Model,
    graph: &Arc<Graph>,
    placement: Placement,
) -> Result<Box<dyn Backend>, Error> {
    if !model.train.backend.is_torch() {
        return Ok(with_item_features(model, Box::new(Executor::new(graph.clone()))));
    }
    let backend = torch_for(model).map_err(as_failure)?.backend(model, graph, placement)?;
    Ok(with_item_features(model, backend))
}

/// For a model that [uses all-reduce](xdl_spec::Train::uses_all_reduce).
pub fn new_device_replica(
    model: &Model,
    graph: &Arc<Graph>,
    placement: Placement,
) -> Result<DeviceReplica, Error> {
    let replica = torch_for(model).map_err(as_failure)?.device_replica(model, graph, placement)?;
    Ok(DeviceReplica { backend: with_item_features(model, replica.backend), ..replica })
}

fn as_failure(error: xdl_spec::Error) -> Error {
    Error::Backend(error.to_string())
}
