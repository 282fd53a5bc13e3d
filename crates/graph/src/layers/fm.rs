//! A factorization machine's second-order term: Rendle, "Factorization Machines", 2010.
//!
//! ```text
//! output = sum of dot(x[i], x[j]) over all pairs of fields
//! ```

use xdl_spec::{Error, Input};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Fm, Op};

pub(super) fn build(builder: &mut Builder, fields: &[Input]) -> Result<NodeId, Error> {
    let fields = builder.fields(fields)?;
    let fm = Fm { input: fields.node, dim: fields.dim };
    Ok(builder.add(Op::Fm(fm), 1, builder.axis(fields.node)))
}
