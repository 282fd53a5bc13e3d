//! Inferring: fills in from the data what a model file leaves open.
//!
//! That is the widths of dense features, the labels' classes, and the spelling and padding of
//! lists. `raw.rs` shows a column's values to code that has no model yet.

mod label_checks;
mod list_forms;
mod lookups;
mod padding_signs;
mod positions;
mod raw;
mod side_tables;
mod step_checks;
mod time_scales;
mod widths;

pub use label_checks::{TrainingRows, infer_classes, inherit_classes};
pub(crate) use label_checks::{refuse_one_class, warn_of_one_class};
pub use list_forms::{infer_list_forms, inherit_list_forms};
pub use lookups::choose_lookup_columns;
pub use padding_signs::{FoundPadding, IdLists, find_padding};
pub use positions::{infer_positions, inherit_positions};
pub use raw::{BadValue, RawColumn};
pub use side_tables::{infer_from_side_tables, prepare_joins};
pub use time_scales::infer_time_scales;
pub use widths::{infer_dense_widths, take_dense_widths};
