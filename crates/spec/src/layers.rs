//! `[layers]`: a graph by name.

use std::collections::HashMap;

use crate::error::suggest;
use crate::section::*;
use crate::{Pooling, limits};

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
    Concat { inputs: Vec<Input> },
    Pool { inputs: Vec<Input>, pooling: Pooling },
    DinAttention(Attention),
    DotInteraction { fields: Vec<Input> },
    Conv2d(Conv2d),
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

/// What each name stands for, and which names have been asked for.
#[derive(Default)]
pub(crate) struct Names {
    meanings: HashMap<String, (String, Vec<Input>)>,
    in_order: Vec<String>,
    /// The declared sparse features that layers read, in the order of the model's features.
    pub sparse_read: Vec<usize>,
    pub read: std::collections::HashSet<Input>,
}

impl Names {
    /// Adds `input` to what `name` stands for. `key` is the entry that declares it.
    pub fn declare(&mut self, name: &str, key: &str, input: Input, root: &Section) -> Result<()> {
        let (owner, inputs) = self.meanings.entry(name.to_owned()).or_insert_with(|| {
            self.in_order.push(name.to_owned());
            (key.to_owned(), Vec::new())
        });
        if owner != key {
            let error = root.error(key, format!("the name `{name}` is taken by `{owner}`"));
            return Err(
                error.help("rename one; a feature can keep its column with `column = \"...\"`")
            );
        }
        if !inputs.contains(&input) {
            inputs.push(input);
        }
        Ok(())
    }

    /// Reads a list of names as the features and layers that they stand for.
    pub fn inputs(&mut self, section: &mut Section, key: &'static str) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for name in section.required(key, List(Text))? {
            inputs.extend(self.follow(&name, section, key)?);
            if inputs.len() > 2 * limits::FEATURES {
                return Err(section.error(
                    key,
                    format!("more than the limit of {} inputs", 2 * limits::FEATURES),
                ));
            }
        }
        if inputs.is_empty() {
            return Err(section.error(key, "is empty").help("name at least one feature or layer"));
        }
        Ok(inputs)
    }

    pub fn follow(&mut self, name: &str, section: &Section, key: &str) -> Result<Vec<Input>> {
        let Some((_, inputs)) = self.meanings.get(name) else {
            let names: Vec<_> = self.in_order.iter().map(String::as_str).collect();
            let error = section.error(key, format!("no feature or layer is named `{name}`"));
            return Err(error.help(suggest(name, "names", &names)));
        };
        self.read.extend(inputs);
        let renumber = |input: &Input| match *input {
            Input::Sparse(declared) => Input::Sparse(
                self.sparse_read.iter().position(|&read| read == declared).unwrap_or_else(|| {
                    self.sparse_read.push(declared);
                    self.sparse_read.len() - 1
                }),
            ),
            other => other,
        };
        Ok(inputs.iter().map(renumber).collect())
    }
}

pub(crate) fn read_layer(name: &str, section: &mut Section, names: &mut Names) -> Result<Layer> {
    #[derive(Clone, Copy, PartialEq)]
    enum Type {
        Mlp,
        Concat,
        Pool,
        Din,
        Dot,
        Conv2d,
    }
    let types = Choice(&[
        ("mlp", Type::Mlp),
        ("concat", Type::Concat),
        ("pool", Type::Pool),
        ("din_attention", Type::Din),
        ("dot_interaction", Type::Dot),
        ("conv2d", Type::Conv2d),
    ]);
    let poolings = Choice(&[
        ("sum", Pooling::Sum),
        ("mean", Pooling::Mean),
        ("sqrtn", Pooling::Sqrtn),
        ("max", Pooling::Max),
    ]);
    let kind = match section.required("type", types)? {
        Type::Mlp => LayerKind::Mlp(read_mlp(section, names)?),
        Type::Concat => LayerKind::Concat { inputs: names.inputs(section, "inputs")? },
        Type::Pool => LayerKind::Pool {
            inputs: names.inputs(section, "inputs")?,
            pooling: section.or("pool", poolings, Pooling::Sum)?,
        },
        Type::Din => LayerKind::DinAttention(Attention {
            query: names.inputs(section, "query")?,
            keys: names.inputs(section, "keys")?,
            units: read_units(section, vec![80, 40])?,
            activation: section.or("activation", ACTIVATIONS, Activation::Sigmoid)?,
            softmax: section.or("softmax", Flag, true)?,
        }),
        Type::Conv2d => LayerKind::Conv2d(Conv2d {
            inputs: names.inputs(section, "inputs")?,
            filters: section.required("filters", Count(1..=limits::EMBEDDING_DIM))?,
            kernel: section.or("kernel", Count(1..=limits::KERNEL), 3)?,
            activation: read_stateless_activation(section)?,
            max_pool: section.or("max_pool", Count(1..=limits::KERNEL), 1)?,
        }),
        Type::Dot => LayerKind::DotInteraction { fields: names.inputs(section, "fields")? },
    };
    if matches!(&kind, LayerKind::DinAttention(layer) if layer.units.is_empty() && layer.activation != Activation::Sigmoid)
    {
        return Err(section
            .error("activation", "applies to each of `units`, which is empty")
            .help("remove it, or add `units`"));
    }
    Ok(Layer { name: name.to_owned(), kind })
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

pub(crate) fn read_units(section: &mut Section, default: Vec<usize>) -> Result<Vec<usize>> {
    let units = section.or("units", List(Count(1..=limits::WIDTH)), default)?;
    if units.len() > limits::LAYERS {
        return Err(
            section.error("units", format!("more than the limit of {} entries", limits::LAYERS))
        );
    }
    Ok(units)
}

fn read_mlp(section: &mut Section, names: &mut Names) -> Result<Mlp> {
    let mlp = Mlp {
        inputs: names.inputs(section, "inputs")?,
        units: read_units(section, Vec::new())?,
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
