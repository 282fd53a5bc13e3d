//! Encoding: Arrow rows as a model's features and targets.
//!
//! Start at `encoder.rs`, which calls `sparse.rs`, `dense.rs` and `targets.rs`. `joining.rs` has what
//! the joins mean for the columns that it reads.

mod dense;
mod encoder;
mod frequencies;
mod gaps;
mod joining;
mod labels;
mod needed_columns;
mod padding;
mod purpose;
mod seen;
mod sequences;
mod sparse;
mod targets;

pub(crate) use dense::{dense_feature, fixed_width};
pub use encoder::Encoder;
pub(crate) use encoder::{BLOCK_IDS, FEWER_IDS, too_many_ids};
pub use frequencies::Frequencies;
pub(crate) use gaps::timed_sequence;
pub(crate) use labels::{Label, Labels, Seen};
pub(crate) use needed_columns::{NeededColumn, REQUEST_KEY, check_absent, missing_column};
pub(crate) use padding::{UnpaddedRanges, trimmed, unpadded};
pub use purpose::Purpose;
pub(crate) use seen::{SeenUntil, seen_items};
pub(crate) use sparse::{Weights, cross_pair, encode_column, sparse_feature};
