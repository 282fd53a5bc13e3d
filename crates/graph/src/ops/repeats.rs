//! Ops that only a rewrite for one batch makes, to compute what repeats in it once.

use std::ops::Range;

use serde::Serialize;

use crate::ids::{NodeId, ParameterId};

/// Gives each row the value that `input` has for the row's request.
#[derive(Clone, Debug, Serialize)]
pub struct Spread {
    pub input: NodeId,
}

/// `y = bias or addend + sum over the fields of W[.., columns] embedding`. Each product is computed
/// once for each distinct id.
#[derive(Clone, Debug, Serialize)]
pub struct IdProducts {
    pub fields: Vec<IdField>,
    /// `[outputs, inputs]`. Other ops may have its other columns.
    pub weight: ParameterId,
    /// `[outputs]`. With an addend there is none, since that has it.
    pub bias: Option<ParameterId>,
    pub addend: Option<NodeId>,
}

/// A sparse feature that has at most one id in each row.
#[derive(Clone, Debug, Serialize)]
pub struct IdField {
    pub feature: usize,
    pub table: usize,
    /// The columns of the weight that multiply its embedding.
    pub columns: Range<usize>,
}
