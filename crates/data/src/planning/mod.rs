//! Planning: which rows a run reads, and how its epochs must mix them.
//!
//! `from_footers.rs` makes the [`Plan`] of `plan.rs`. `sorting.rs` then looks at how the rows are
//! sorted, and chooses the numbers in `mixing.rs`.

mod from_footers;
mod mixing;
mod plan;
mod scan;
mod sorting;
mod strata;

pub(crate) use mixing::{Mixing, SHUFFLED_WINDOW_BYTES};
pub use plan::{DataFile, Plan};
pub(crate) use plan::{Span, rows_of, slice_spans};
