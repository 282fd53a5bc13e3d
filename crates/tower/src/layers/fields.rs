//! Layers over fields of one width. `fm` is from Rendle, "Factorization Machines", 2010, and
//! `dot_interaction` from Naumov et al., "Deep Learning Recommendation Model for Personalization and
//! Recommendation Systems", 2019.
//!
//! ```text
//! dot_interaction = [dot(x[i], x[j]) for i in 1..fields for j in 0..i]      fm = their sum
//! ```

use xdl_spec::{Error, Input};

use crate::builder::Builder;
use crate::ops::{Combine, Fm, Interaction, Mix, Op};

pub(super) fn dot_interaction(builder: &mut Builder, fields: &[Input]) -> Result<usize, Error> {
    let ((input, dim), pairs) = (builder.fields(fields)?, fields.len() * (fields.len() - 1) / 2);
    builder.check_width("fields", pairs)?;
    Ok(builder.add(
        Op::Interaction(Interaction { input, fields: fields.len(), dim }),
        pairs,
        builder.axis(input),
    ))
}

pub(super) fn fm(builder: &mut Builder, fields: &[Input]) -> Result<usize, Error> {
    let (input, dim) = builder.fields(fields)?;
    Ok(builder.add(Op::Fm(Fm { input, dim }), 1, builder.axis(input)))
}

pub(super) fn add(builder: &mut Builder, fields: &[Input]) -> Result<usize, Error> {
    let (input, dim) = builder.fields(fields)?;
    Ok(builder.add(Op::Mix(Mix { input, gate: None }), dim, builder.axis(input)))
}

pub(super) fn multiply(builder: &mut Builder, fields: &[Input]) -> Result<usize, Error> {
    builder.check_fields(fields)?;
    let first = builder.concat("fields", &fields[..1])?;
    fields[1..].iter().try_fold(first, |input, &field| {
        let factor = builder.concat("fields", &[field])?;
        builder
            .line_up("fields", [(fields[0], builder.axis(input)), (field, builder.axis(factor))])?;
        Ok(builder
            .add_like(input, Op::Combine(Combine { input, factor: Some(factor), addend: None })))
    })
}
