//! Adds up all numbers of its inputs, as the wide part of Wide & Deep does: Cheng et al., "Wide &
//! Deep Learning for Recommender Systems", 2016.
//!
//! ```text
//! output = sum of x[i]
//! ```

use xdl_spec::{Error, Input};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Op, SumFields};

pub(super) fn build(builder: &mut Builder, inputs: &[Input]) -> Result<NodeId, Error> {
    let input = builder.concat("inputs", inputs)?;
    Ok(builder.add(Op::SumFields(SumFields { input, gate: None }), 1, builder.axis(input)))
}
