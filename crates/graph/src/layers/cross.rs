//! Cross layers: Wang et al., "DCN V2: Improved Deep & Cross Network and Practical Lessons for
//! Web-scale Learning to Rank Systems", 2021.
//!
//! ```text
//! x = x0 * (W x + b) + x        at low rank, W = U V
//! ```

use xdl_spec::{Error, Input};

use crate::blocks::{linear, projection};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{MultiplyAdd, Op};

pub(super) fn build(
    builder: &mut Builder,
    inputs: &[Input],
    depth: usize,
    rank: Option<usize>,
) -> Result<NodeId, Error> {
    let x0 = builder.concat("inputs", inputs)?;
    let mut x = x0;
    for level in 0..depth {
        let narrow = match rank {
            Some(rank) => projection(builder, &format!("{level}.down"), x, rank)?,
            None => x,
        };
        let product = linear(builder, &level.to_string(), narrow, builder.width(x0))?;
        let cross = MultiplyAdd { input: product, factor: Some(x0), addend: Some(x) };
        x = builder.add_like(x, Op::MultiplyAdd(cross));
    }
    Ok(x)
}
