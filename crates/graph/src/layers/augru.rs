//! DIEN's interest evolution, a GRU with an attentional update gate: Zhou et al., "Deep Interest
//! Evolution Network for Click-Through Rate Prediction", 2019.
//!
//! ```text
//! u        = update gate * attention(query, key[i])
//! state[i] = (1 - u) * state[i - 1] + u * new
//! output   = the last state
//! ```

use xdl_spec::{Attention, Error};

use super::din::attention_weights;
use super::gru::recurrence;
use crate::blocks::fit_width;
use crate::builder::Builder;
use crate::ids::NodeId;

pub(super) fn build(
    builder: &mut Builder,
    attention: &Attention,
    units: Option<usize>,
) -> Result<NodeId, Error> {
    let query = builder.vector("query", &attention.query)?;
    let keys = builder.sequence("keys", &attention.keys)?;
    let width = builder.width(keys);
    let query = fit_width(builder, "query", query, width)?;
    let weights = attention_weights(builder, "attention.", attention, query, keys)?;
    recurrence(builder, "0", keys, units.unwrap_or(width), Some(weights))
}
