//! Inferring: fills in from the data what a model file leaves open.
//!
//! That is the widths of dense features, the labels' classes, and the spelling and padding of
//! lists. `raw.rs` shows a column's values to code that has no model yet.

mod label_checks;
mod list_forms;
mod padding_signs;
mod raw;
mod widths;

pub use label_checks::{TrainingRows, infer_classes, inherit_classes};
pub(crate) use label_checks::{refuse_one_class, warn_of_one_class};
pub use list_forms::{infer_list_forms, inherit_list_forms};
pub use padding_signs::{FoundPadding, IdLists, find_padding};
pub use raw::{BadValue, RawColumn};
pub use widths::{infer_dense_widths, take_dense_widths};
