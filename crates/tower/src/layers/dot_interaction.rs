//! Each pair's dot product: Naumov et al., "Deep Learning Recommendation Model for Personalization
//! and Recommendation Systems", 2019.
//!
//! ```text
//! output = [dot(x[i], x[j]) for i in 1..fields for j in 0..i]
//! ```

use xdl_spec::{Error, Input};

use crate::compile::Builder;
use crate::ops::{Interaction, Op};

pub(super) fn build(builder: &mut Builder, fields: &[Input]) -> Result<usize, Error> {
    if fields.len() < 2 {
        return Err(builder.error("fields", "needs at least two fields"));
    }
    let (_, dim, _) = builder.source(fields[0])?;
    for &field in fields {
        let (_, width, _) = builder.source(field)?;
        if width != dim {
            let [first, this] = [fields[0], field].map(|input| builder.model.name_of(input));
            let error = builder
                .error("fields", format!("`{this}` is {width} wide, but `{first}` is {dim} wide"));
            return Err(
                error.help("give all fields one `dim`, and bring numbers to it with an `mlp`")
            );
        }
    }
    let pairs = fields.len() * (fields.len() - 1) / 2;
    builder.check_width("fields", pairs)?;
    let input = builder.vector("fields", fields)?;
    Ok(builder.add(Op::Interaction(Interaction { input, fields: fields.len(), dim }), pairs, None))
}
