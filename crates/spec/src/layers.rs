//! The layers, which form a graph over the features. `layer_keys.rs` reads them.

use serde::Serialize;
use serde_json::Value as Json;

use crate::modules::ModuleTrace;

/// A position in the model's sparse features, dense features or layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Sparse(usize),
    Dense(usize),
    Layer(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    pub name: String,
    pub kind: LayerKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LayerKind {
    Mlp(Mlp),
    Concat {
        inputs: Vec<Input>,
    },
    Pool {
        inputs: Vec<Input>,
        pooling: Pooling,
    },
    DinAttention(Attention),
    DotInteraction {
        fields: Vec<Input>,
    },
    Conv2d(Conv2d),
    Sum {
        inputs: Vec<Input>,
    },
    Add {
        fields: Vec<Input>,
    },
    Multiply {
        fields: Vec<Input>,
    },
    Fm {
        fields: Vec<Input>,
    },
    CrossNet {
        inputs: Vec<Input>,
        depth: usize,
        rank: Option<usize>,
    },
    PiecewiseLinear {
        inputs: Vec<Input>,
        /// There are at least two, and they rise.
        boundaries: Vec<f32>,
        dim: Option<usize>,
    },
    FeatureGate {
        inputs: Vec<Input>,
        context: Vec<Input>,
        units: Vec<usize>,
    },
    Bilinear {
        left: Vec<Input>,
        right: Vec<Input>,
        heads: usize,
    },
    /// With no `units` it has one layer, as wide as its input.
    Gru {
        inputs: Vec<Input>,
        units: Vec<usize>,
        aux_loss: f32,
    },
    Augru {
        attention: Attention,
        units: Option<usize>,
    },
    Transformer(Transformer),
    /// With no `units` its feed-forward network has one layer, twice as wide as its input.
    Sasrec {
        blocks: CausalBlocks,
        units: Vec<usize>,
    },
    Hstu {
        blocks: CausalBlocks,
        /// The dense feature with the gaps between the positions' times.
        times: Option<Input>,
    },
    Experts(Experts),
    Module(Module),
    /// One output of an `Experts` layer. The file does not list these.
    Gate {
        layer: Input,
        gate: usize,
    },
}

impl LayerKind {
    pub fn inputs(&self) -> Vec<Input> {
        self.clone().inputs_mut().into_iter().map(|input| *input).collect()
    }

    pub(crate) fn inputs_mut(&mut self) -> Vec<&mut Input> {
        use LayerKind as Kind;
        match self {
            Kind::Mlp(Mlp { inputs, .. })
            | Kind::Conv2d(Conv2d { inputs, .. })
            | Kind::Transformer(Transformer { inputs, .. })
            | Kind::Sasrec { blocks: CausalBlocks { inputs, .. }, .. }
            | Kind::Experts(Experts { inputs, .. })
            | Kind::Module(Module { inputs, .. })
            | Kind::Concat { inputs }
            | Kind::Pool { inputs, .. }
            | Kind::Sum { inputs }
            | Kind::CrossNet { inputs, .. }
            | Kind::PiecewiseLinear { inputs, .. }
            | Kind::Gru { inputs, .. }
            | Kind::DotInteraction { fields: inputs }
            | Kind::Add { fields: inputs }
            | Kind::Multiply { fields: inputs }
            | Kind::Fm { fields: inputs } => inputs.iter_mut().collect(),
            Kind::DinAttention(attention) | Kind::Augru { attention, .. } => {
                attention.query.iter_mut().chain(&mut attention.keys).collect()
            }
            Kind::FeatureGate { inputs: first, context: second, .. }
            | Kind::Bilinear { left: first, right: second, .. } => {
                first.iter_mut().chain(second).collect()
            }
            Kind::Hstu { blocks, times } => blocks.inputs.iter_mut().chain(times).collect(),
            Kind::Gate { layer, .. } => vec![layer],
        }
    }
}

/// A layer that is one of the user's `nn.Module`s.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    /// Its class, as `package.module:Name`.
    pub class: String,
    /// The keyword arguments that the class is called with.
    pub args: Json,
    pub inputs: Vec<Input>,
    /// Whether the inputs are one argument of `forward`, and not one each.
    pub is_concatenated: bool,
    pub trace: Option<ModuleTrace>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transformer {
    pub inputs: Vec<Input>,
    pub heads: usize,
    pub depth: usize,
    /// The feed-forward network's widths. With none it has one layer, four times as wide as its
    /// input.
    pub units: Vec<usize>,
    pub activation: Activation,
    pub dropout: f32,
}

/// A stack of blocks in which a position attends to itself and to earlier ones.
#[derive(Clone, Debug, PartialEq)]
pub struct CausalBlocks {
    pub inputs: Vec<Input>,
    pub heads: usize,
    pub depth: usize,
    pub dropout: f32,
}

/// The experts and gates of PLE. MMoE is one level of it with no experts of a gate's own.
#[derive(Clone, Debug, PartialEq)]
pub struct Experts {
    pub inputs: Vec<Input>,
    pub shared: usize,
    pub own: usize,
    pub depth: usize,
    pub units: Vec<usize>,
    pub activation: Activation,
    pub gates: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Conv2d {
    pub inputs: Vec<Input>,
    pub filters: usize,
    pub kernel: usize,
    pub activation: Activation,
    /// The side of the squares that are pooled; 1 for none.
    pub max_pool: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mlp {
    pub inputs: Vec<Input>,
    pub units: Vec<usize>,
    pub activation: Activation,
    pub dropout: f32,
    pub batch_norm: bool,
    pub output_units: Option<usize>,
    pub l2_normalize: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    pub query: Vec<Input>,
    pub keys: Vec<Input>,
    pub units: Vec<usize>,
    pub activation: Activation,
    pub softmax: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Relu,
    Prelu,
    Dice,
    Sigmoid,
    Tanh,
    Gelu,
}

/// How several rows become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    Sum,
    Mean,
    Sqrtn,
    Max,
}
