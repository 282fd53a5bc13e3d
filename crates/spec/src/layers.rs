//! `[layers]`: a graph by name.

use crate::names::Names;
use crate::section::*;
use crate::{Pooling, limits};

const TYPES: Choice<&str> = Choice(&[
    ("mlp", "mlp"),
    ("concat", "concat"),
    ("sum", "sum"),
    ("pool", "pool"),
    ("add", "add"),
    ("multiply", "multiply"),
    ("fm", "fm"),
    ("dot_interaction", "dot_interaction"),
    ("cross_net", "cross_net"),
    ("piecewise_linear", "piecewise_linear"),
    ("feature_gate", "feature_gate"),
    ("bilinear", "bilinear"),
    ("din_attention", "din_attention"),
    ("gru", "gru"),
    ("augru", "augru"),
    ("transformer", "transformer"),
    ("mmoe", "mmoe"),
    ("ple", "ple"),
    ("conv2d", "conv2d"),
]);

const POOLINGS: Choice<Pooling> = Choice(&[
    ("sum", Pooling::Sum),
    ("mean", Pooling::Mean),
    ("sqrtn", Pooling::Sqrtn),
    ("max", Pooling::Max),
]);

const DEPTH: Count = Count(1..=limits::LAYERS);

const ACTIVATIONS: Choice<Activation> = Choice(&[
    ("relu", Activation::Relu),
    ("prelu", Activation::Prelu),
    ("dice", Activation::Dice),
    ("sigmoid", Activation::Sigmoid),
    ("tanh", Activation::Tanh),
    ("gelu", Activation::Gelu),
]);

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
        /// At least two, rising.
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
    Experts(Experts),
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
            | Kind::Experts(Experts { inputs, .. })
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
            Kind::Gate { layer, .. } => vec![layer],
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transformer {
    pub inputs: Vec<Input>,
    pub heads: usize,
    pub depth: usize,
    /// Of the feed-forward network. With none it has one layer, four times as wide as its input.
    pub units: Vec<usize>,
    pub activation: Activation,
    pub dropout: f32,
}

/// PLE. MMoE is one level of it with no experts of a gate's own.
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

pub(crate) fn read_layer(name: &str, section: &mut Section, names: &mut Names) -> Result<Layer> {
    let kind = match section.required("type", TYPES)? {
        "mlp" => LayerKind::Mlp(read_mlp(section, names)?),
        "concat" => LayerKind::Concat { inputs: names.inputs(section, "inputs")? },
        "sum" => LayerKind::Sum { inputs: names.inputs(section, "inputs")? },
        "pool" => LayerKind::Pool {
            inputs: names.inputs(section, "inputs")?,
            pooling: section.or("pool", POOLINGS, Pooling::Sum)?,
        },
        "add" => LayerKind::Add { fields: names.inputs(section, "fields")? },
        "multiply" => LayerKind::Multiply { fields: names.inputs(section, "fields")? },
        "fm" => LayerKind::Fm { fields: names.inputs(section, "fields")? },
        "dot_interaction" => LayerKind::DotInteraction { fields: names.inputs(section, "fields")? },
        "cross_net" => LayerKind::CrossNet {
            inputs: names.inputs(section, "inputs")?,
            depth: section.or("depth", DEPTH, 2)?,
            rank: section.optional("rank", Count(1..=limits::WIDTH))?,
        },
        "piecewise_linear" => LayerKind::PiecewiseLinear {
            inputs: names.inputs(section, "inputs")?,
            boundaries: read_boundaries(section)?,
            dim: section.optional("dim", Count(1..=limits::EMBEDDING_DIM))?,
        },
        "feature_gate" => LayerKind::FeatureGate {
            inputs: names.inputs(section, "inputs")?,
            context: names.inputs(section, "context")?,
            units: read_units(section, "units", vec![64])?,
        },
        "bilinear" => LayerKind::Bilinear {
            left: names.inputs(section, "left")?,
            right: names.inputs(section, "right")?,
            heads: section.or("heads", Count(1..=limits::LAYERS), 1)?,
        },
        "din_attention" => {
            let attention = read_attention(section, names, "units")?;
            LayerKind::DinAttention(Attention {
                softmax: section.or("softmax", Flag, true)?,
                ..attention
            })
        }
        "gru" => LayerKind::Gru {
            inputs: names.inputs(section, "inputs")?,
            units: read_units(section, "units", Vec::new())?,
            aux_loss: section.or("aux_loss", Weight, 0.0)? as f32,
        },
        "augru" => LayerKind::Augru {
            attention: read_attention(section, names, "attention_units")?,
            units: match read_units(section, "units", Vec::new())?[..] {
                [] => None,
                [units] => Some(units),
                _ => {
                    return Err(section
                        .error("units", "an `augru` has one layer")
                        .help("stack the others in a `gru`"));
                }
            },
        },
        "transformer" => LayerKind::Transformer(Transformer {
            inputs: names.inputs(section, "inputs")?,
            heads: section.or("heads", Count(1..=limits::LAYERS), 1)?,
            depth: section.or("depth", DEPTH, 1)?,
            units: read_units(section, "units", Vec::new())?,
            activation: read_stateless_activation(section)?,
            dropout: section.or("dropout", FRACTION, 0.0)? as f32,
        }),
        kind @ ("mmoe" | "ple") => LayerKind::Experts(read_experts(section, names, kind == "ple")?),
        _ => LayerKind::Conv2d(Conv2d {
            inputs: names.inputs(section, "inputs")?,
            filters: section.required("filters", Count(1..=limits::EMBEDDING_DIM))?,
            kernel: section.or("kernel", Count(1..=limits::KERNEL), 3)?,
            activation: read_stateless_activation(section)?,
            max_pool: section.or("max_pool", Count(1..=limits::KERNEL), 1)?,
        }),
    };
    Ok(Layer { name: name.to_owned(), kind })
}

fn read_boundaries(section: &mut Section) -> Result<Vec<f32>> {
    let boundaries = section.required("boundaries", List(ANY_NUMBER))?;
    let boundaries: Vec<f32> = boundaries.into_iter().map(|bound| bound as f32).collect();
    let rises = |pair: &[f32]| pair[1] > pair[0] && (pair[1] - pair[0]).is_normal();
    if boundaries.len() < 2 || !boundaries.windows(2).all(rises) {
        let error =
            section.error("boundaries", "needs two or more numbers that rise as 32-bit floats");
        return Err(error.help("write the least value, some quantiles, and the greatest value"));
    }
    Ok(boundaries)
}

fn read_attention(
    section: &mut Section,
    names: &mut Names,
    units: &'static str,
) -> Result<Attention> {
    let attention = Attention {
        query: names.inputs(section, "query")?,
        keys: names.inputs(section, "keys")?,
        units: read_units(section, units, vec![80, 40])?,
        activation: section.or("activation", ACTIVATIONS, Activation::Sigmoid)?,
        softmax: true,
    };
    if attention.units.is_empty() && attention.activation != Activation::Sigmoid {
        let error =
            section.error("activation", format!("applies to each of `{units}`, which is empty"));
        return Err(error.help(format!("remove it, or add `{units}`")));
    }
    Ok(attention)
}

fn read_experts(section: &mut Section, names: &mut Names, is_ple: bool) -> Result<Experts> {
    let count = || Count(1..=limits::LAYERS);
    let experts = Experts {
        inputs: names.inputs(section, "inputs")?,
        shared: section.or("experts", count(), 4)?,
        own: if is_ple { section.or("task_experts", count(), 1)? } else { 0 },
        depth: if is_ple { section.or("depth", DEPTH, 1)? } else { 1 },
        units: read_units(section, "units", vec![64])?,
        activation: section.or("activation", ACTIVATIONS, Activation::Relu)?,
        gates: section.required("gates", List(Text))?,
    };
    let gates = &experts.gates;
    if experts.units.is_empty() {
        Err(section
            .error("units", "is empty")
            .help("give the experts a layer, such as `units = [64]`"))
    } else if !(1..=limits::LAYERS).contains(&gates.len())
        || (1..gates.len()).any(|at| gates[..at].contains(&gates[at]))
    {
        let error =
            section.error("gates", format!("needs 1 to {} different names", limits::LAYERS));
        Err(error.help("name one for each task, such as `gates = [\"click\", \"buy\"]`"))
    } else {
        Ok(experts)
    }
}

/// Any but Dice, which needs a batch's statistics.
pub(crate) fn read_stateless_activation(section: &mut Section) -> Result<Activation> {
    match section.or("activation", ACTIVATIONS, Activation::Relu)? {
        Activation::Dice => {
            Err(section.error("activation", "\"dice\" does not apply here").help("use \"prelu\""))
        }
        other => Ok(other),
    }
}

pub(crate) fn read_units(
    section: &mut Section,
    key: &'static str,
    default: Vec<usize>,
) -> Result<Vec<usize>> {
    let units = section.or(key, List(Count(1..=limits::WIDTH)), default)?;
    if units.len() > limits::LAYERS {
        return Err(
            section.error(key, format!("more than the limit of {} entries", limits::LAYERS))
        );
    }
    Ok(units)
}

fn read_mlp(section: &mut Section, names: &mut Names) -> Result<Mlp> {
    let mlp = Mlp {
        inputs: names.inputs(section, "inputs")?,
        units: read_units(section, "units", Vec::new())?,
        activation: section.or("activation", ACTIVATIONS, Activation::Relu)?,
        dropout: section.or("dropout", FRACTION, 0.0)? as f32,
        batch_norm: section.or("batch_norm", Flag, false)?,
        output_units: section.optional("output_units", Count(1..=limits::WIDTH))?,
        l2_normalize: section.or("l2_normalize", Flag, false)?,
    };
    let idle = [
        ("activation", mlp.activation != Activation::Relu),
        ("dropout", mlp.dropout > 0.0),
        ("batch_norm", mlp.batch_norm),
    ];
    if let Some((key, _)) = idle.into_iter().find(|(_, set)| *set && mlp.units.is_empty()) {
        section.refuse_unread()?;
        return Err(section
            .error(key, "applies to each of `units`, which is empty")
            .help("remove it, or add `units`"));
    }
    Ok(mlp)
}
