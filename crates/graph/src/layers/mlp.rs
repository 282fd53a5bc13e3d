//! A multilayer perceptron, on a vector or on each position of a sequence.
//!
//! ```text
//! for each of units:  x = dropout(activation(batch_norm(W x + b)))
//! then:               x = l2_normalize(W x + b)
//! ```
//!
//! Dice is from Zhou et al., "Deep Interest Network for Click-Through Rate Prediction", 2018.

use xdl_spec::{Error, Mlp};

use crate::blocks::{activate, affine, batch_norm, dropout, linear};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{L2Normalize, Op};

pub(super) fn build(builder: &mut Builder, mlp: &Mlp) -> Result<NodeId, Error> {
    let mut x = builder.concat("inputs", &mlp.inputs)?;
    for (index, &units) in mlp.units.iter().enumerate() {
        let name = index.to_string();
        x = linear(builder, &name, x, units)?;
        if mlp.batch_norm {
            let name = format!("{name}.norm");
            x = batch_norm(builder, &name, x, 1e-5)?;
            x = affine(builder, &name, x)?;
        }
        x = activate(builder, &name, x, mlp.activation)?;
        x = dropout(builder, &name, x, mlp.dropout);
    }
    if let Some(units) = mlp.output_units {
        x = linear(builder, "output", x, units)?;
    }
    if mlp.l2_normalize {
        x = builder.add_like(x, Op::L2Normalize(L2Normalize { input: x }));
    }
    Ok(x)
}
