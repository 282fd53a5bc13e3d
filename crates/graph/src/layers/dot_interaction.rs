//! DLRM's interaction: Naumov et al., "Deep Learning Recommendation Model for Personalization and
//! Recommendation Systems", 2019.
//!
//! ```text
//! output = [dot(x[i], x[j]) for i in 1..fields for j in 0..i]
//! ```

use xdl_spec::{Error, Input};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{DotInteraction, Op};

pub(super) fn build(builder: &mut Builder, fields: &[Input]) -> Result<NodeId, Error> {
    let count = fields.len();
    let fields = builder.fields(fields)?;
    let pairs = count * (count - 1) / 2;
    builder.check_width("fields", pairs)?;
    let op = DotInteraction { input: fields.node, fields: count, dim: fields.dim };
    Ok(builder.add(Op::DotInteraction(op), pairs, builder.axis(fields.node)))
}
