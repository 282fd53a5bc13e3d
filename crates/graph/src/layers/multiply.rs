//! Multiplies fields of one width, element by element.
//!
//! ```text
//! output = x[0] * x[1] * ...
//! ```

use xdl_spec::{Error, Input};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{MultiplyAdd, Op};

pub(super) fn build(builder: &mut Builder, fields: &[Input]) -> Result<NodeId, Error> {
    builder.check_fields(fields)?;
    let first = builder.resolve(fields[0])?;
    let mut product = builder.concat("fields", &fields[..1])?;
    for &field in &fields[1..] {
        let factor = builder.concat("fields", &[field])?;
        let other = builder.resolve(field)?;
        builder.line_up("fields", first, other)?;
        let op = MultiplyAdd { input: product, factor: Some(factor), addend: None };
        product = builder.add_like(product, Op::MultiplyAdd(op));
    }
    Ok(product)
}
