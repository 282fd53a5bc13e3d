//! Piecewise-linear embeddings: Gorishniy et al., "On Embeddings for Numerical Features in Tabular
//! Deep Learning", 2022. Unlike the paper's, they are flat beyond the first and the last boundary.
//!
//! ```text
//! e[i] = clamp((x - b[i]) / (b[i + 1] - b[i]), 0, 1)        with `dim`, W e + c
//! ```

use xdl_kernels::Activation::Identity;
use xdl_spec::{Error, Input};

use super::mlp::linear_from;
use crate::builder::Builder;
use crate::graph::Start;
use crate::ops::{Op, PiecewiseLinear};

pub(super) fn build(
    builder: &mut Builder,
    inputs: &[Input],
    boundaries: &[f32],
    dim: Option<usize>,
) -> Result<usize, Error> {
    let input = builder.concat("inputs", inputs)?;
    let width = builder.width(input) * (boundaries.len() - 1);
    builder.check_width("boundaries", width)?;
    let op = Op::PiecewiseLinear(PiecewiseLinear::new(input, boundaries));
    let encoding = builder.add(op, width, builder.axis(input));
    let Some(dim) = dim else { return Ok(encoding) };
    // A flat start, as small as a table's rows: a random curve would have to be unlearnt.
    let start = (Start::Constant(0.0), Some(Start::Uniform { limit: 0.01 }));
    linear_from(builder, "embedding", encoding, dim, Identity, start)
}
