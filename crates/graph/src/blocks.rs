//! The building blocks that several layers share. Each adds a few ops, and returns its output.
//!
//! A block's parameters are named `LAYER.name.weight` and so on, as PyTorch would name them.

use xdl_batch::Random;
use xdl_spec::{Activation, Error};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::layout::Initializer;
use crate::ops::{
    Activate, Affine, BatchNorm, Dice, Dropout, FusibleActivation, Gelu, LayerNorm, Linear,
    MultiplyAdd, Op, Prelu,
};

/// How a linear op's parameters are initialised.
#[derive(Clone, Copy)]
pub(crate) struct LinearInitializers {
    pub weight: Initializer,
    /// Without it, the op has no bias.
    pub bias: Option<Initializer>,
}

/// PyTorch's default for the weight and the bias of a product with this many inputs.
pub(crate) fn fan_in_uniform(inputs: usize) -> Initializer {
    Initializer::Uniform { limit: (inputs as f32).sqrt().recip() }
}

/// `W x + b`.
pub(crate) fn linear(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
    units: usize,
) -> Result<NodeId, Error> {
    let weight = fan_in_uniform(builder.width(input));
    linear_with(builder, name, input, units, LinearInitializers { weight, bias: Some(weight) })
}

/// `W x`.
pub(crate) fn projection(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
    units: usize,
) -> Result<NodeId, Error> {
    let weight = fan_in_uniform(builder.width(input));
    linear_with(builder, name, input, units, LinearInitializers { weight, bias: None })
}

/// `x` if it is `width` wide already, and otherwise `W x`.
pub(crate) fn fit_width(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
    width: usize,
) -> Result<NodeId, Error> {
    if builder.width(input) == width { Ok(input) } else { projection(builder, name, input, width) }
}

/// A linear op whose parameters are initialised as given.
pub(crate) fn linear_with(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
    units: usize,
    initializers: LinearInitializers,
) -> Result<NodeId, Error> {
    let shape = [units, builder.width(input)];
    let weight = builder.parameter(&format!("{name}.weight"), &shape, initializers.weight)?;
    let mut bias = None;
    if let Some(initializer) = initializers.bias {
        bias = Some(builder.parameter(&format!("{name}.bias"), &[units], initializer)?);
    }
    let op = Linear { bias, ..Linear::new(input, weight) };
    Ok(builder.add(Op::Linear(op), units, builder.axis(input)))
}

/// `x = activation(W x + b)` for each of `units`.
pub(crate) fn hidden_layers(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
    units: &[usize],
    activation: Activation,
) -> Result<NodeId, Error> {
    let mut x = input;
    for (index, &units) in units.iter().enumerate() {
        let name = format!("{name}.{index}");
        x = linear(builder, &name, x, units)?;
        x = activate(builder, &name, x, activation)?;
    }
    Ok(x)
}

/// `activation(x)`. Where it can, a later pass fuses it into the product that made `x`.
pub(crate) fn activate(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
    activation: Activation,
) -> Result<NodeId, Error> {
    let fusible = |activation| Op::Activate(Activate { input, activation });
    let op = match activation {
        Activation::Relu => fusible(FusibleActivation::Relu),
        Activation::Sigmoid => fusible(FusibleActivation::Sigmoid),
        Activation::Tanh => fusible(FusibleActivation::Tanh),
        Activation::Gelu => Op::Gelu(Gelu { input }),
        Activation::Prelu => {
            let initializer = Initializer::Constant(0.25);
            let slope = builder.parameter(&format!("{name}.slope"), &[1], initializer)?;
            Op::Prelu(Prelu { input, slope })
        }
        Activation::Dice => {
            let normalized = batch_norm(builder, &format!("{name}.dice"), input, 1e-8)?;
            let shape = [builder.width(input)];
            let zeros = Initializer::Constant(0.0);
            let alpha = builder.parameter(&format!("{name}.dice.alpha"), &shape, zeros)?;
            Op::Dice(Dice { input, normalized, alpha })
        }
    };
    Ok(builder.add_like(input, op))
}

/// Batch norm without its trained scale and shift, which [`affine`] adds.
pub(crate) fn batch_norm(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
    eps: f64,
) -> Result<NodeId, Error> {
    let width = builder.width(input);
    let running_mean = builder.running_statistic(&format!("{name}.running_mean"), width, 0.0)?;
    let running_variance = builder.running_statistic(&format!("{name}.running_var"), width, 1.0)?;
    let op = BatchNorm { input, running_mean, running_variance, eps };
    Ok(builder.add_like(input, Op::BatchNorm(op)))
}

/// `x * weight + bias`, which starts as the identity.
pub(crate) fn affine(builder: &mut Builder, name: &str, input: NodeId) -> Result<NodeId, Error> {
    let shape = [builder.width(input)];
    let scale = builder.parameter(&format!("{name}.weight"), &shape, Initializer::Constant(1.0))?;
    let shift = builder.parameter(&format!("{name}.bias"), &shape, Initializer::Constant(0.0))?;
    Ok(builder.add_like(input, Op::Affine(Affine { input, scale, shift })))
}

/// Layer norm with its trained scale and shift.
pub(crate) fn layer_norm(
    builder: &mut Builder,
    name: &str,
    input: NodeId,
) -> Result<NodeId, Error> {
    let normalized = builder.add_like(input, Op::LayerNorm(LayerNorm { input, addend: None }));
    affine(builder, name, normalized)
}

/// `x + y`.
pub(crate) fn sum(builder: &mut Builder, x: NodeId, y: NodeId) -> NodeId {
    builder.add_like(x, Op::MultiplyAdd(MultiplyAdd { input: x, factor: None, addend: Some(y) }))
}

/// `x * y`.
pub(crate) fn product(builder: &mut Builder, x: NodeId, y: NodeId) -> NodeId {
    builder.add_like(x, Op::MultiplyAdd(MultiplyAdd { input: x, factor: Some(y), addend: None }))
}

/// Dropout, whose draws depend on the seed and its name. With a `rate` of 0 it adds nothing.
pub(crate) fn dropout(builder: &mut Builder, name: &str, input: NodeId, rate: f32) -> NodeId {
    if rate == 0.0 {
        return input;
    }
    let purpose = format!("dropout {}.{name}", builder.layer_name());
    let random = Random::new(builder.model.seed, &purpose);
    builder.add_like(input, Op::Dropout(Dropout { input, rate, random }))
}
