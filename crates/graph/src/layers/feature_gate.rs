//! FinalMLP's feature selection: Mao et al., "FinalMLP: An Enhanced Two-Stream MLP Model for CTR
//! Prediction", 2023.
//!
//! ```text
//! output = 2 * sigmoid(mlp(context)) * x
//! ```

use xdl_spec::{Activation, Error, Input};

use crate::blocks::{activate, hidden_layers, linear};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{MultiplyAdd, Op};

pub(super) fn build(
    builder: &mut Builder,
    inputs: &[Input],
    context: &[Input],
    units: &[usize],
) -> Result<NodeId, Error> {
    let x = builder.vector("inputs", inputs)?;
    let context = builder.vector("context", context)?;
    let hidden = hidden_layers(builder, "gate", context, units, Activation::Relu)?;
    let logits = linear(builder, "gate.output", hidden, builder.width(x))?;
    let gate = activate(builder, "gate.output", logits, Activation::Sigmoid)?;
    let doubled = MultiplyAdd { input: gate, factor: None, addend: Some(gate) };
    let doubled = builder.add_like(gate, Op::MultiplyAdd(doubled));
    let gated = MultiplyAdd { input: x, factor: Some(doubled), addend: None };
    Ok(builder.add_like(x, Op::MultiplyAdd(gated)))
}
