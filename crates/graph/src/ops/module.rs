//! The one op whose formula the graph does not know. Only the PyTorch back end can run it.

use serde::Serialize;
use serde_json::Value;

use crate::ids::{NodeId, ParameterId};

/// Calls one of the user's `nn.Module`s.
#[derive(Clone, Debug, Serialize)]
pub struct Module {
    #[serde(flatten)]
    pub call: ModuleCall,
    /// One for each of the call's arguments.
    pub inputs: Vec<NodeId>,
    /// Each is named `LAYER.NAME`, after its name in the module's `state_dict`.
    pub tensors: Vec<ParameterId>,
}

/// How a module is made, and what it is called with.
#[derive(Clone, Debug, Serialize)]
pub struct ModuleCall {
    pub layer: String,
    pub class: String,
    /// The keyword arguments of its constructor.
    pub args: Value,
    /// Those of its `forward`.
    pub arguments: Vec<ModuleArgument>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct ModuleArgument {
    pub width: usize,
    pub is_sequence: bool,
}
