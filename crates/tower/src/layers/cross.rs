//! Cross layers: Wang et al., "DCN V2: Improved Deep & Cross Network and Practical Lessons for
//! Web-scale Learning to Rank Systems", 2021.
//!
//! ```text
//! x = x0 * (W x + b) + x        at low rank, W = U V
//! ```

use xdl_kernels::Activation::Identity;
use xdl_spec::{Error, Input};

use super::mlp::{linear, projection};
use crate::builder::Builder;
use crate::ops::{Combine, Op};

pub(super) fn build(
    builder: &mut Builder,
    inputs: &[Input],
    depth: usize,
    rank: Option<usize>,
) -> Result<usize, Error> {
    let first = builder.concat("inputs", inputs)?;
    (0..depth).try_fold(first, |x, level| {
        let narrow =
            rank.map_or(Ok(x), |rank| projection(builder, &format!("{level}.down"), x, rank))?;
        let input = linear(builder, &level.to_string(), narrow, builder.width(first), Identity)?;
        Ok(builder
            .add_like(x, Op::Combine(Combine { input, factor: Some(first), addend: Some(x) })))
    })
}
