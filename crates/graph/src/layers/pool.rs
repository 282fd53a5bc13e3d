//! Makes one vector of a sequence.
//!
//! ```text
//! output = sum, mean, sum / sqrt(length) or max of x[position]
//! ```

use xdl_spec::{Error, Input, Pooling};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Op, SequencePool};

pub(super) fn build(
    builder: &mut Builder,
    inputs: &[Input],
    pooling: Pooling,
) -> Result<NodeId, Error> {
    let input = builder.sequence("inputs", inputs)?;
    let pool = SequencePool { input, pooling, weights: None };
    Ok(builder.add(Op::SequencePool(pool), builder.width(input), None))
}
