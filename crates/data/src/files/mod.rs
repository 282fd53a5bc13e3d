//! Listing: which data files a list of paths means, and whether they still hold what they did.
//!
//! Start at `list.rs`. It walks a folder (`local.rs`) or a bucket (`objects.rs`), and then lets
//! each Delta table's log say which of its files count (`tables.rs`).

mod formats;
mod found;
mod list;
mod listed;
mod local;
mod names;
mod objects;
mod stamp;
mod tables;

pub(crate) use list::{PathListing, each_once, list_path, why_passed_over};
pub use list::{list_files, list_files_by_name, list_versions, stored_files, without_files};
pub use listed::ListedFile;
pub(crate) use listed::{DeltaFile, Identity};
pub use names::{natural_order, partition_values};
pub use stamp::Stamp;
pub(crate) use stamp::changed_since_planning;
