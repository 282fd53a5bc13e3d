//! What this program asks of PyTorch, if it runs inside Python.

use std::sync::{Arc, OnceLock};

use xdl_executor::Error;
use xdl_graph::Graph;
use xdl_graph::ops::ModuleCall;
use xdl_spec::{Model, ModuleTrace, Probe};

use crate::backend::Backend;
use crate::device::DeviceReplica;

static TORCH: OnceLock<&'static dyn Torch> = OnceLock::new();

/// Makes `train.backend = "torch"` possible in this process.
pub fn install_torch(torch: &'static dyn Torch) {
    TORCH.get_or_init(|| torch);
}

pub(crate) fn installed_torch() -> Option<&'static dyn Torch> {
    TORCH.get().copied()
}

/// Where a dense tower is computed.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// The workers of one machine take its GPUs in turn.
    pub worker: usize,
    pub threads: usize,
}

/// Why PyTorch cannot do what a model asks.
pub struct TorchFault {
    /// The key of the model file that asks it. `None` stands for the back end as a whole.
    pub key: Option<String>,
    pub message: String,
    pub help: Option<String>,
}

/// Every method may import the code that the model names.
pub trait Torch: Send + Sync {
    /// Whether this process has PyTorch, the model's device, and its loss functions.
    fn check(&self, model: &Model) -> Result<(), TorchFault>;

    fn trace(&self, model: &Model, call: &ModuleCall) -> Result<ModuleTrace, TorchFault>;

    /// Of the loss function of the task at this position.
    fn probe_loss(&self, model: &Model, task: usize) -> Result<Probe, TorchFault>;

    fn backend(
        &self,
        model: &Model,
        graph: &Arc<Graph>,
        placement: Placement,
    ) -> Result<Box<dyn Backend>, Error>;

    fn device_replica(
        &self,
        model: &Model,
        graph: &Arc<Graph>,
        placement: Placement,
    ) -> Result<DeviceReplica, Error>;
}
