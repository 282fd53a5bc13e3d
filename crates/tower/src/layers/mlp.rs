//! A multilayer perceptron, on a vector or on each position of a sequence.
//!
//! ```text
//! for each of units:  x = dropout(activation(batch_norm(W x + b)))
//! then:               x = l2_normalize(W x + b)
//! ```
//!
//! Dice is from Zhou et al., "Deep Interest Network for Click-Through Rate Prediction", 2018.

use xdl_batch::Random;
use xdl_kernels::Activation as Fused;
use xdl_spec::{Activation, Error, Mlp};

use crate::builder::Builder;
use crate::graph::{Role, Start};
use crate::ops::{Activate, Affine, Dice, Dropout, Function, L2Normalize, Linear, Normalize, Op};

pub(super) fn build(builder: &mut Builder, mlp: &Mlp) -> Result<usize, Error> {
    let mut x = builder.concat("inputs", &mlp.inputs)?;
    for (index, &units) in mlp.units.iter().enumerate() {
        let name = index.to_string();
        if mlp.batch_norm {
            x = linear(builder, &name, x, units, Fused::Identity)?;
            x = batch_norm(builder, &format!("{name}.norm"), x)?;
            x = activate(builder, &name, x, mlp.activation)?;
        } else {
            x = activated(builder, &name, mlp.activation, |builder, fused| {
                linear(builder, &name, x, units, fused)
            })?;
        }
        x = dropout(builder, &name, x, mlp.dropout);
    }
    if let Some(units) = mlp.output_units {
        x = linear(builder, "output", x, units, Fused::Identity)?;
    }
    if mlp.l2_normalize {
        x = builder.add_like(x, Op::L2Normalize(L2Normalize { input: x }));
    }
    Ok(x)
}

pub(super) fn dropout(builder: &mut Builder, name: &str, input: usize, rate: f32) -> usize {
    let random = Random::new(builder.model.seed, &format!("dropout {}.{name}", builder.name()));
    if rate > 0.0 {
        builder.add_like(input, Op::Dropout(Dropout { input, rate, random }))
    } else {
        input
    }
}

/// A product and its activation for each of `units`.
pub(super) fn hidden(
    builder: &mut Builder,
    name: &str,
    input: usize,
    units: &[usize],
    activation: Activation,
) -> Result<usize, Error> {
    units.iter().enumerate().try_fold(input, |x, (index, &units)| {
        let name = format!("{name}.{index}");
        activated(builder, &name, activation, |builder, fused| {
            linear(builder, &name, x, units, fused)
        })
    })
}

/// As PyTorch starts a product with this many inputs.
fn usual_start(inputs: usize) -> Start {
    Start::Uniform { limit: (inputs as f32).sqrt().recip() }
}

/// A weight of `[outputs, inputs...]` and its bias, started as PyTorch starts them.
pub(super) fn weight_and_bias(
    builder: &mut Builder,
    name: &str,
    shape: &[usize],
    role: Role,
) -> Result<[usize; 2], Error> {
    let (outputs, inputs) = (shape[0], shape[1..].iter().product::<usize>());
    let start = usual_start(inputs);
    let weight = builder.parameter(&format!("{name}.weight"), shape, role, start)?;
    Ok([
        weight,
        builder.parameter(&format!("{name}.bias"), &[outputs], Role::SummedByChunk, start)?,
    ])
}

pub(super) fn linear(
    builder: &mut Builder,
    name: &str,
    input: usize,
    units: usize,
    activation: Fused,
) -> Result<usize, Error> {
    let start = usual_start(builder.width(input));
    linear_from(builder, name, input, units, activation, (start, Some(start)))
}

/// A product with no bias.
pub(super) fn projection(
    builder: &mut Builder,
    name: &str,
    input: usize,
    units: usize,
) -> Result<usize, Error> {
    linear_from(
        builder,
        name,
        input,
        units,
        Fused::Identity,
        (usual_start(builder.width(input)), None),
    )
}

/// A product whose weight and bias start as given.
pub(super) fn linear_from(
    builder: &mut Builder,
    name: &str,
    input: usize,
    units: usize,
    activation: Fused,
    (weight, bias): (Start, Option<Start>),
) -> Result<usize, Error> {
    // A chunk's own copy of a gradient is worth its memory while the chunk has far more numbers
    // than the copy, and a sequence has many rows for each sample.
    let (inputs, axis) = (builder.width(input), builder.axis(input));
    let small = inputs * units <= if axis.is_some() { 1 << 16 } else { 1 << 11 };
    let role = if small { Role::SummedByChunk } else { Role::SummedByTile };
    let weight = builder.parameter(&format!("{name}.weight"), &[units, inputs], role, weight)?;
    let bias = bias
        .map(|start| {
            builder.parameter(&format!("{name}.bias"), &[units], Role::SummedByChunk, start)
        })
        .transpose()?;
    Ok(builder.add(Op::Linear(Linear { input, weight, bias, activation }), units, axis))
}

/// Adds a product and its activation, as one op where that is possible.
pub(super) fn activated(
    builder: &mut Builder,
    name: &str,
    activation: Activation,
    product: impl FnOnce(&mut Builder, Fused) -> Result<usize, Error>,
) -> Result<usize, Error> {
    match fused(activation) {
        Some(fused) => product(builder, fused),
        None => {
            product(builder, Fused::Identity).and_then(|x| activate(builder, name, x, activation))
        }
    }
}

fn fused(activation: Activation) -> Option<Fused> {
    match activation {
        Activation::Relu => Some(Fused::Relu),
        Activation::Sigmoid => Some(Fused::Sigmoid),
        Activation::Tanh => Some(Fused::Tanh),
        Activation::Prelu | Activation::Dice | Activation::Gelu => None,
    }
}

fn activate(
    builder: &mut Builder,
    name: &str,
    input: usize,
    activation: Activation,
) -> Result<usize, Error> {
    let function = match (fused(activation), activation) {
        (Some(plain), _) => Function::Plain(plain),
        (None, Activation::Gelu) => Function::Gelu,
        (None, Activation::Dice) => {
            let normalized = normalize(builder, &format!("{name}.dice"), input, 1e-8)?;
            let alpha = per_column(
                builder,
                &format!("{name}.dice.alpha"),
                input,
                Role::SummedByChunk,
                0.0,
            )?;
            return Ok(builder.add_like(input, Op::Dice(Dice { input, normalized, alpha })));
        }
        (None, _) => Function::Prelu {
            slope: builder.parameter(
                &format!("{name}.slope"),
                &[1],
                Role::SummedByChunk,
                Start::Constant(0.25),
            )?,
        },
    };
    Ok(builder.add_like(input, Op::Activate(Activate { input, function })))
}

fn batch_norm(builder: &mut Builder, name: &str, input: usize) -> Result<usize, Error> {
    normalize(builder, name, input, 1e-5).and_then(|normal| affine(builder, name, normal))
}

pub(super) fn affine(builder: &mut Builder, name: &str, input: usize) -> Result<usize, Error> {
    let scale = per_column(builder, &format!("{name}.weight"), input, Role::SummedByChunk, 1.0)?;
    let shift = per_column(builder, &format!("{name}.bias"), input, Role::SummedByChunk, 0.0)?;
    Ok(builder.add_like(input, Op::Affine(Affine { input, scale, shift })))
}

fn normalize(builder: &mut Builder, name: &str, input: usize, eps: f64) -> Result<usize, Error> {
    let mean = per_column(builder, &format!("{name}.running_mean"), input, Role::Statistic, 0.0)?;
    let variance =
        per_column(builder, &format!("{name}.running_var"), input, Role::Statistic, 1.0)?;
    Ok(builder.add_like(input, Op::Normalize(Normalize { input, mean, variance, eps })))
}

fn per_column(
    builder: &mut Builder,
    name: &str,
    input: usize,
    role: Role,
    start: f32,
) -> Result<usize, Error> {
    builder.parameter(name, &[builder.width(input)], role, Start::Constant(start))
}
