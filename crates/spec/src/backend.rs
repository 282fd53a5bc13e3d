//! `train.backend` and its settings: what computes the dense tower, and on which device.

use serde::Serialize;

use crate::error::Result;
use crate::keys::{Defaulted, Includes, Optional, keys};
use crate::kinds::{Choice, Flag};
use crate::section::Section;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// The executor of this program, on the CPU.
    Native,
    Torch(TorchSettings),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TorchSettings {
    pub device: Device,
    /// `None` compiles where that is likely to pay.
    pub compile: Option<bool>,
    /// Whether the file states `train.precision`. If not, a GPU without `bf16` computes in `f32`.
    pub states_precision: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    #[default]
    Cpu,
    Cuda,
}

impl Backend {
    pub fn is_torch(self) -> bool {
        matches!(self, Backend::Torch(_))
    }

    pub fn device(self) -> Device {
        match self {
            Backend::Native => Device::Cpu,
            Backend::Torch(settings) => settings.device,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BackendName {
    Native,
    Torch,
}

const BACKENDS: Choice<BackendName> =
    Choice(&[("native", BackendName::Native), ("torch", BackendName::Torch)]);
const DEVICES: Choice<Device> = Choice(&[("cpu", Device::Cpu), ("cuda", Device::Cuda)]);

keys! {
    /// The keys of `[train]` that choose the back end and set it up.
    struct BackendKeys {
        /// What computes the dense tower; by default torch only where the model needs it
        backend: Optional<BackendName> = BACKENDS;
        /// cuda gives each worker a GPU, and implies the torch back end
        device: Defaulted<Device> = DEVICES, default Device::Cpu;
        /// torch only: use torch.compile; by default on a GPU, after a minute of training
        compile: Optional<bool> = Flag;
    }
}

/// `code_key` is a key that names the user's Python code, if the model has one.
pub(crate) fn read_backend(
    section: &mut Section<impl Includes<BackendKeys>>,
    code_key: Option<String>,
) -> Result<Backend> {
    let name = section.get(BackendKeys::backend())?;
    let device = section.get(BackendKeys::device().optional())?;
    let device = device.unwrap_or(BackendKeys::device().default());
    let compile = section.get(BackendKeys::compile())?;

    let torch_key = if device == Device::Cuda { Some("train.device".into()) } else { code_key };
    if let Some(key) = &torch_key
        && name == Some(BackendName::Native)
    {
        let error = section.error("backend", format!("is \"native\", and `{key}` needs PyTorch"));
        return Err(error.help("set it to \"torch\", or remove it"));
    }
    if torch_key.is_some() || name == Some(BackendName::Torch) {
        let states_precision = section.file().states(&["train", "precision"]);
        return Ok(Backend::Torch(TorchSettings { device, compile, states_precision }));
    }
    if compile == Some(true) {
        let error = section.error("compile", "applies to `backend = \"torch\"` only");
        return Err(error.help("remove it, or set `backend`"));
    }
    Ok(Backend::Native)
}
