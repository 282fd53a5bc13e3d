//! Piecewise-linear embeddings: Gorishniy et al., "On Embeddings for Numerical Features in Tabular
//! Deep Learning", 2022. Unlike the paper's, they are flat beyond the first and the last boundary.
//!
//! ```text
//! e[i] = clamp((x - b[i]) / (b[i + 1] - b[i]), 0, 1)        with `dim`, W e + c
//! ```

use xdl_spec::{Error, Input};

use crate::blocks::{LinearInitializers, linear_with};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::layout::Initializer;
use crate::ops::{Op, PiecewiseLinear};

pub(super) fn build(
    builder: &mut Builder,
    inputs: &[Input],
    boundaries: &[f32],
    dim: Option<usize>,
) -> Result<NodeId, Error> {
    let input = builder.concat("inputs", inputs)?;
    let bins = boundaries.len() - 1;
    let width = builder.width(input) * bins;
    builder.check_width("boundaries", width)?;
    let op = PiecewiseLinear {
        input,
        bin_starts: boundaries[..bins].to_vec(),
        bin_widths: boundaries.windows(2).map(|pair| pair[1] - pair[0]).collect(),
    };
    let encoding = builder.add(Op::PiecewiseLinear(op), width, builder.axis(input));
    let Some(dim) = dim else { return Ok(encoding) };
    // It starts flat, and as small as a table's rows: a random curve would have to be unlearnt.
    let initializers = LinearInitializers {
        weight: Initializer::Constant(0.0),
        bias: Some(Initializer::Uniform { limit: 0.01 }),
    };
    linear_with(builder, "embedding", encoding, dim, initializers)
}
