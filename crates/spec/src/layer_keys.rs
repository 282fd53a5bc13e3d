//! `[layers]`: the keys of each type of layer, and how they are read.

use crate::error::Result;
use crate::keys::{Conditional, Defaulted, Key, Optional, OptionalSubtable, Required, keys};
use crate::kinds::{
    ANY_NUMBER, BoundedList, Choice, Count, FRACTION, Flag, Kind, List, POSITIVE_COUNT, Refusal,
    Text, Weight,
};
use crate::layers::{
    Activation, Attention, CausalBlocks, Conv2d, Experts, Input, Layer, LayerKind, Mlp, Module,
    Pooling, Transformer,
};
use crate::limits;
use crate::model_file::ModelFile;
use crate::modules::{Arguments, PythonName, TraceKeys, read_trace};
use crate::names::{Gate, Names};
use crate::section::Section;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LayerType {
    Mlp,
    Concat,
    Sum,
    Pool,
    Add,
    Multiply,
    Fm,
    DotInteraction,
    CrossNet,
    PiecewiseLinear,
    FeatureGate,
    Bilinear,
    DinAttention,
    Gru,
    Augru,
    Transformer,
    Sasrec,
    Hstu,
    Mmoe,
    Ple,
    Conv2d,
    Torch,
}

const LAYER_TYPES: Choice<LayerType> = Choice(&[
    ("mlp", LayerType::Mlp),
    ("concat", LayerType::Concat),
    ("sum", LayerType::Sum),
    ("pool", LayerType::Pool),
    ("add", LayerType::Add),
    ("multiply", LayerType::Multiply),
    ("fm", LayerType::Fm),
    ("dot_interaction", LayerType::DotInteraction),
    ("cross_net", LayerType::CrossNet),
    ("piecewise_linear", LayerType::PiecewiseLinear),
    ("feature_gate", LayerType::FeatureGate),
    ("bilinear", LayerType::Bilinear),
    ("din_attention", LayerType::DinAttention),
    ("gru", LayerType::Gru),
    ("augru", LayerType::Augru),
    ("transformer", LayerType::Transformer),
    ("sasrec", LayerType::Sasrec),
    ("hstu", LayerType::Hstu),
    ("mmoe", LayerType::Mmoe),
    ("ple", LayerType::Ple),
    ("conv2d", LayerType::Conv2d),
    ("torch", LayerType::Torch),
]);

const POOLINGS: Choice<Pooling> = Choice(&[
    ("sum", Pooling::Sum),
    ("mean", Pooling::Mean),
    ("sqrtn", Pooling::Sqrtn),
    ("max", Pooling::Max),
]);

pub(crate) const ACTIVATIONS: Choice<Activation> = Choice(&[
    ("relu", Activation::Relu),
    ("prelu", Activation::Prelu),
    ("dice", Activation::Dice),
    ("sigmoid", Activation::Sigmoid),
    ("tanh", Activation::Tanh),
    ("gelu", Activation::Gelu),
]);

const GATES_HELP: &str = "name one for each task, such as `gates = [\"click\", \"buy\"]`";
const BOUNDARIES_MESSAGE: &str = "needs two or more numbers that rise as 32-bit floats";
const BOUNDARIES_HELP: &str = "write the least value, some quantiles, and the greatest value";

keys! {
    /// The keys of `[layers.NAME]`, for all types of layer. A type has those that it reads.
    struct LayerKeys {
        /// The kind of layer
        r#type: Required<LayerType> = LAYER_TYPES;
        /// Features and layers, concatenated
        inputs: Conditional<Vec<String>> = input_names();
        /// Features and layers, kept apart; but for torch, of one width
        fields: Conditional<Vec<String>> = input_names();
        /// Attention: the candidate
        query: Conditional<Vec<String>> = input_names();
        /// Attention: the sequences
        keys: Conditional<Vec<String>> = input_names();
        /// The layers' widths
        units: Conditional<Vec<usize>> = widths();
        /// After each of units
        activation: Conditional<Activation> = ACTIVATIONS;
        /// A last linear layer, with no activation
        output_units: Optional<usize> = Count(1..=limits::WIDTH);
        /// Scale the output to length 1
        l2_normalize: Defaulted<bool> = Flag, default false;
        /// mlp, transformer, sasrec and hstu
        dropout: Defaulted<f64> = FRACTION, default 0.0;
        /// mlp only
        batch_norm: Defaulted<bool> = Flag, default false;
        /// pool only
        pool: Defaulted<Pooling> = POOLINGS, default Pooling::Sum;
        /// cross_net, transformer, sasrec, hstu and ple
        depth: Conditional<usize> = Count(1..=limits::LAYERS);
        /// cross_net: by default full
        rank: Optional<usize> = Count(1..=limits::WIDTH);
        /// piecewise_linear: the ends of its bins
        boundaries: Conditional<Vec<f64>> = List(ANY_NUMBER)
            .with_length(2..=usize::MAX, Refusal::new(BOUNDARIES_MESSAGE).help(BOUNDARIES_HELP));
        /// piecewise_linear: the embedding's width
        dim: Optional<usize> = Count(1..=limits::EMBEDDING_DIM);
        /// feature_gate: what the gate reads
        context: Conditional<Vec<String>> = input_names();
        /// bilinear: the first stream
        left: Conditional<Vec<String>> = input_names();
        /// bilinear: the second stream
        right: Conditional<Vec<String>> = input_names();
        /// din_attention only
        softmax: Defaulted<bool> = Flag, default true;
        /// gru: the weight of DIEN's auxiliary loss
        aux_loss: Defaulted<f64> = Weight, default 0.0;
        /// augru only
        attention_units: Defaulted<Vec<usize>> = widths(), default ATTENTION_UNITS.to_vec();
        /// hstu: a dense feature with transform = "gaps"
        times: Optional<String> = Text;
        /// transformer, sasrec, hstu and bilinear
        heads: Defaulted<usize> = Count(1..=limits::LAYERS), default 1;
        /// mmoe and ple: the shared ones
        experts: Defaulted<usize> = Count(1..=limits::LAYERS), default 4;
        /// ple: each gate's own
        task_experts: Defaulted<usize> = Count(1..=limits::LAYERS), default 1;
        /// mmoe and ple: an output LAYER.GATE for each
        gates: Conditional<Vec<String>> = List(Text);
        /// conv2d only
        filters: Conditional<usize> = Count(1..=limits::EMBEDDING_DIM);
        /// conv2d only
        kernel: Defaulted<usize> = Count(1..=limits::KERNEL), default 3;
        /// conv2d only
        max_pool: Defaulted<usize> = Count(1..=limits::KERNEL), default 1;
        /// torch: your nn.Module class, as "my_layers:Gate"
        module: Conditional<String> = PythonName;
        /// torch: the keyword arguments of its constructor
        args: Optional<toml::Table> = Arguments;
        /// torch: training writes this, from the module
        trace: OptionalSubtable<TraceKeys>;
    }
}

/// The default widths of an attention's MLP.
const ATTENTION_UNITS: [usize; 2] = [80, 40];

fn input_names() -> BoundedList<Text> {
    List(Text).not_empty("name at least one feature or layer")
}

/// The widths of a stack of layers.
pub(crate) fn widths() -> BoundedList<Count> {
    let too_many = Refusal::new(format!("more than the limit of {} entries", limits::LAYERS));
    List(Count(1..=limits::WIDTH)).with_length(0..=limits::LAYERS, too_many)
}

pub(crate) fn read_layer(
    name: &str,
    section: &mut Section<LayerKeys>,
    names: &mut Names,
) -> Result<Layer> {
    let kind = match section.get(LayerKeys::r#type())? {
        LayerType::Mlp => LayerKind::Mlp(read_mlp(section, names)?),
        LayerType::Concat => {
            LayerKind::Concat { inputs: read_inputs(section, names, LayerKeys::inputs())? }
        }
        LayerType::Sum => {
            LayerKind::Sum { inputs: read_inputs(section, names, LayerKeys::inputs())? }
        }
        LayerType::Pool => LayerKind::Pool {
            inputs: read_inputs(section, names, LayerKeys::inputs())?,
            pooling: section.get(LayerKeys::pool())?,
        },
        LayerType::Add => {
            LayerKind::Add { fields: read_inputs(section, names, LayerKeys::fields())? }
        }
        LayerType::Multiply => {
            LayerKind::Multiply { fields: read_inputs(section, names, LayerKeys::fields())? }
        }
        LayerType::Fm => {
            LayerKind::Fm { fields: read_inputs(section, names, LayerKeys::fields())? }
        }
        LayerType::DotInteraction => {
            LayerKind::DotInteraction { fields: read_inputs(section, names, LayerKeys::fields())? }
        }
        LayerType::CrossNet => LayerKind::CrossNet {
            inputs: read_inputs(section, names, LayerKeys::inputs())?,
            depth: section.get(LayerKeys::depth().or(2))?,
            rank: section.get(LayerKeys::rank())?,
        },
        LayerType::PiecewiseLinear => LayerKind::PiecewiseLinear {
            inputs: read_inputs(section, names, LayerKeys::inputs())?,
            boundaries: read_boundaries(section)?,
            dim: section.get(LayerKeys::dim())?,
        },
        LayerType::FeatureGate => LayerKind::FeatureGate {
            inputs: read_inputs(section, names, LayerKeys::inputs())?,
            context: read_inputs(section, names, LayerKeys::context())?,
            units: section.get(LayerKeys::units().or(vec![64]))?,
        },
        LayerType::Bilinear => LayerKind::Bilinear {
            left: read_inputs(section, names, LayerKeys::left())?,
            right: read_inputs(section, names, LayerKeys::right())?,
            heads: section.get(LayerKeys::heads())?,
        },
        LayerType::DinAttention => {
            let units = LayerKeys::units().or(ATTENTION_UNITS.to_vec());
            let mut attention = read_attention(section, names, units)?;
            attention.softmax = section.get(LayerKeys::softmax())?;
            LayerKind::DinAttention(attention)
        }
        LayerType::Gru => LayerKind::Gru {
            inputs: read_inputs(section, names, LayerKeys::inputs())?,
            units: section.get(LayerKeys::units().or(Vec::new()))?,
            aux_loss: section.get(LayerKeys::aux_loss())? as f32,
        },
        LayerType::Augru => LayerKind::Augru {
            attention: read_attention(section, names, LayerKeys::attention_units())?,
            units: read_augru_units(section)?,
        },
        LayerType::Transformer => LayerKind::Transformer(Transformer {
            inputs: read_inputs(section, names, LayerKeys::inputs())?,
            heads: section.get(LayerKeys::heads())?,
            depth: section.get(LayerKeys::depth().or(1))?,
            units: section.get(LayerKeys::units().or(Vec::new()))?,
            activation: read_stateless_activation(section, relu_by_default())?,
            dropout: section.get(LayerKeys::dropout())? as f32,
        }),
        LayerType::Sasrec => LayerKind::Sasrec {
            blocks: read_causal_blocks(section, names)?,
            units: section.get(LayerKeys::units().or(Vec::new()))?,
        },
        LayerType::Hstu => LayerKind::Hstu {
            blocks: read_causal_blocks(section, names)?,
            times: read_times(section, names)?,
        },
        which @ (LayerType::Mmoe | LayerType::Ple) => {
            LayerKind::Experts(read_experts(section, names, which == LayerType::Ple)?)
        }
        LayerType::Conv2d => LayerKind::Conv2d(Conv2d {
            inputs: read_inputs(section, names, LayerKeys::inputs())?,
            filters: section.get(LayerKeys::filters().required())?,
            kernel: section.get(LayerKeys::kernel())?,
            activation: read_stateless_activation(section, relu_by_default())?,
            max_pool: section.get(LayerKeys::max_pool())?,
        }),
        LayerType::Torch => LayerKind::Module(read_module(section, names)?),
    };
    Ok(Layer { name: name.to_owned(), kind })
}

/// Reads a list of names as the features and layers that they stand for.
fn read_inputs(
    section: &mut Section<LayerKeys>,
    names: &mut Names,
    key: Key<LayerKeys, Conditional<Vec<String>>>,
) -> Result<Vec<Input>> {
    const LIMIT: usize = 2 * limits::FEATURES;
    const CONFUSABLE: [&str; 2] = ["inputs", "fields"];
    let key_name = key.name;
    if CONFUSABLE.contains(&key_name)
        && !section.has(key_name)
        && let Some(other) = section.first_of(&CONFUSABLE)
    {
        let error = section.error(other, "is not a key of this type of layer");
        return Err(error.help(format!("rename it to `{key_name}`")));
    }
    let mut inputs = Vec::new();
    for name in section.get(key.required())? {
        inputs.extend(names.follow(&name, section, key_name)?);
        if inputs.len() > LIMIT {
            return Err(section.error(key_name, format!("more than the limit of {LIMIT} inputs")));
        }
    }
    Ok(inputs)
}

fn relu_by_default() -> Key<LayerKeys, Defaulted<Activation>> {
    LayerKeys::activation().or(Activation::Relu)
}

/// Reads any activation but Dice, which needs a batch's statistics.
pub(crate) fn read_stateless_activation<T>(
    section: &mut Section<T>,
    key: Key<T, Defaulted<Activation>>,
) -> Result<Activation> {
    let activation = section.get(key)?;
    if activation == Activation::Dice {
        let error = section.error("activation", "\"dice\" does not apply here");
        return Err(error.help("use \"prelu\""));
    }
    Ok(activation)
}

fn read_mlp(section: &mut Section<LayerKeys>, names: &mut Names) -> Result<Mlp> {
    let mlp = Mlp {
        inputs: read_inputs(section, names, LayerKeys::inputs())?,
        units: section.get(LayerKeys::units().or(Vec::new()))?,
        activation: section.get(relu_by_default())?,
        dropout: section.get(LayerKeys::dropout())? as f32,
        batch_norm: section.get(LayerKeys::batch_norm())?,
        output_units: section.get(LayerKeys::output_units())?,
        l2_normalize: section.get(LayerKeys::l2_normalize())?,
    };
    if mlp.units.is_empty()
        && let Some(key) = key_that_needs_units(&mlp)
    {
        // A misspelt `units` is the likelier mistake, so it is reported first.
        section.refuse_unread()?;
        let error = section.error(key, "applies to each of `units`, which is empty");
        return Err(error.help("remove it, or add `units`"));
    }
    Ok(mlp)
}

fn read_causal_blocks(section: &mut Section<LayerKeys>, names: &mut Names) -> Result<CausalBlocks> {
    Ok(CausalBlocks {
        inputs: read_inputs(section, names, LayerKeys::inputs())?,
        heads: section.get(LayerKeys::heads())?,
        depth: section.get(LayerKeys::depth().or(2))?,
        dropout: section.get(LayerKeys::dropout())? as f32,
    })
}

fn read_times(section: &mut Section<LayerKeys>, names: &mut Names) -> Result<Option<Input>> {
    let Some(name) = section.get(LayerKeys::times())? else { return Ok(None) };
    match names.follow(&name, section, "times")?[..] {
        [times] => Ok(Some(times)),
        _ => Err(section.error("times", format!("`{name}` is a group")).help("name one feature")),
    }
}

fn read_module(section: &mut Section<LayerKeys>, names: &mut Names) -> Result<Module> {
    let is_concatenated = !section.has("fields");
    if section.has("inputs") && !is_concatenated {
        let error = section.error("fields", "give `inputs` or `fields`, not both");
        return Err(error.help("`inputs` are one argument of `forward`, and `fields` one each"));
    }
    let key = if is_concatenated { LayerKeys::inputs() } else { LayerKeys::fields() };
    Ok(Module {
        inputs: read_inputs(section, names, key)?,
        is_concatenated,
        class: section.get(LayerKeys::module().required())?,
        args: serde_json::json!(section.get(LayerKeys::args())?.unwrap_or_default()),
        trace: section.optional_table(LayerKeys::trace(), read_trace)?,
    })
}

fn key_that_needs_units(mlp: &Mlp) -> Option<&'static str> {
    if mlp.activation != Activation::Relu {
        Some("activation")
    } else if mlp.dropout > 0.0 {
        Some("dropout")
    } else if mlp.batch_norm {
        Some("batch_norm")
    } else {
        None
    }
}

fn read_boundaries(section: &mut Section<LayerKeys>) -> Result<Vec<f32>> {
    let boundaries = section.get(LayerKeys::boundaries().required())?;
    let boundaries: Vec<f32> = boundaries.into_iter().map(|bound| bound as f32).collect();
    let rises = |pair: &[f32]| pair[1] > pair[0] && (pair[1] - pair[0]).is_normal();
    if !boundaries.windows(2).all(rises) {
        return Err(section.error("boundaries", BOUNDARIES_MESSAGE).help(BOUNDARIES_HELP));
    }
    Ok(boundaries)
}

/// Reads an attention whose MLP has the widths that `units_key` gives.
fn read_attention(
    section: &mut Section<LayerKeys>,
    names: &mut Names,
    units_key: Key<LayerKeys, Defaulted<Vec<usize>>>,
) -> Result<Attention> {
    let units_name = units_key.name;
    let attention = Attention {
        query: read_inputs(section, names, LayerKeys::query())?,
        keys: read_inputs(section, names, LayerKeys::keys())?,
        units: section.get(units_key)?,
        activation: section.get(LayerKeys::activation().or(Activation::Sigmoid))?,
        softmax: true,
    };
    if attention.units.is_empty() && attention.activation != Activation::Sigmoid {
        let message = format!("applies to each of `{units_name}`, which is empty");
        let help = format!("remove it, or add `{units_name}`");
        return Err(section.error("activation", message).help(help));
    }
    Ok(attention)
}

fn read_augru_units(section: &mut Section<LayerKeys>) -> Result<Option<usize>> {
    let units = section.get(LayerKeys::units().or(Vec::new()))?;
    if units.len() > 1 {
        let error = section.error("units", "an `augru` has one layer");
        return Err(error.help("stack the others in a `gru`"));
    }
    Ok(units.first().copied())
}

fn read_experts(
    section: &mut Section<LayerKeys>,
    names: &mut Names,
    is_ple: bool,
) -> Result<Experts> {
    let experts = Experts {
        inputs: read_inputs(section, names, LayerKeys::inputs())?,
        shared: section.get(LayerKeys::experts())?,
        own: if is_ple { section.get(LayerKeys::task_experts())? } else { 0 },
        depth: if is_ple { section.get(LayerKeys::depth().or(1))? } else { 1 },
        units: section.get(LayerKeys::units().or(vec![64]))?,
        activation: section.get(relu_by_default())?,
        gates: section.get(LayerKeys::gates().required())?,
    };
    if experts.units.is_empty() {
        let error = section.error("units", "is empty");
        return Err(error.help("give the experts a layer, such as `units = [64]`"));
    }
    let gates = &experts.gates;
    let is_repeat = |index: usize| gates[..index].contains(&gates[index]);
    if gates.is_empty() || gates.len() > limits::LAYERS || (0..gates.len()).any(is_repeat) {
        let message = format!("needs 1 to {} different names", limits::LAYERS);
        return Err(section.error("gates", message).help(GATES_HELP));
    }
    Ok(experts)
}

/// Looks ahead at each layer's `gates`, since a layer may name one before its owner has been read.
pub(crate) fn find_gates(file: &ModelFile, layer_names: &[String]) -> Result<Vec<Gate>> {
    let mut gates = Vec::new();
    for (layer, name) in layer_names.iter().enumerate() {
        let Some(value) = file.stated_value(&["layers", name, "gates"]) else { continue };
        if POSITIVE_COUNT.parse(value).is_some() {
            let key = format!("layers.{name}.gates");
            return Err(file.error(&key, "is a number, and names are needed").help(GATES_HELP));
        }
        // Any other mistake is reported when the layer is read.
        let own_names = List(Text).parse(value).unwrap_or_default();
        for (position, own) in own_names.iter().take(limits::LAYERS).enumerate() {
            gates.push(Gate { name: format!("{name}.{own}"), layer, position });
        }
    }
    Ok(gates)
}
