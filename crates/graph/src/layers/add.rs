//! Adds fields of one width, element by element.
//!
//! ```text
//! output = x[0] + x[1] + ...
//! ```

use xdl_spec::{Error, Input};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Op, SumFields};

pub(super) fn build(builder: &mut Builder, fields: &[Input]) -> Result<NodeId, Error> {
    let fields = builder.fields(fields)?;
    let sum = SumFields { input: fields.node, gate: None };
    Ok(builder.add(Op::SumFields(sum), fields.dim, builder.axis(fields.node)))
}
