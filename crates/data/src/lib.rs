//! From Parquet files, or frames in memory, to shuffled batches, in bounded memory.
//!
//! A training batch goes through these files:
//!
//! | When | File | What happens |
//! |---|---|---|
//! | once | `files/list.rs` | [`list_files`] turns paths into files. |
//! | once | `planning/from_footers.rs` | [`Plan::new`] lists their row groups. |
//! | each window | `batching/epoch.rs` | The seed decides which rows go to which batch. |
//! | each window | `batching/window.rs` | Pool threads read and encode those rows, and sort them by batch. |
//! | each window | `reading/reader.rs` | Parquet pages become Arrow rows. |
//! | each window | `joins/apply.rs` | The rows gain the side tables' columns. |
//! | each window | `encoding/encoder.rs` | Arrow rows become ids, numbers and targets. |
//! | each batch | `batching/feed.rs` | [`Feed::get`] starts the window's steps, and gathers a batch. |
//! | each batch | `batching/prepared.rs` | [`PreparedBatch`] gets each table's distinct ids. |
//!
//! A window is as many whole batches as are shuffled together in memory. Batch `k` of epoch `e` is
//! a pure function of the plan and the seed. The [`Encoder`] is the one place that says what a value
//! means, for training, evaluation and scoring alike: `command/`, `topic/` and `requests/` bring it rows
//! that are in no file. With a request column, `sharing/` keeps what a request's rows have in common
//! once, and `batching/deal.rs` shuffles whole requests. Each folder's `mod.rs` says what its stage does.

mod batching;
mod catalogue;
mod command;
mod content;
mod encoding;
mod error;
mod files;
mod frames;
mod inferring;
mod joins;
pub mod json;
mod ledger;
mod output;
mod panics;
mod planning;
mod reading;
mod requests;
mod sharing;
mod shuffled;
mod survey;
#[cfg(test)]
mod tests;
pub mod topic;
mod values;

pub use batching::{Feed, Order, PreparedBatch};
pub use catalogue::{Catalogue, CatalogueSource, Items};
pub use command::{Stream, StreamPosition, first_rows, kill_readers};
pub use content::{
    ContentSummary, check_content, content_files, infer_content_widths, read_content,
};
pub use encoding::{Encoder, Frequencies, Purpose};
pub use error::Error;
pub use files::{
    ListedFile, Stamp, list_files, list_files_by_name, list_versions, natural_order,
    partition_values, stored_files, without_files,
};
pub use frames::Frame;
pub use inferring::{
    BadValue, FoundPadding, IdLists, RawColumn, TrainingRows, choose_lookup_columns, find_padding,
    infer_classes, infer_dense_widths, infer_from_side_tables, infer_list_forms, infer_positions,
    infer_time_scales, inherit_classes, inherit_list_forms, inherit_positions, prepare_joins,
    take_dense_widths,
};
pub use joins::{
    Gaps, JoinCounts, JoinedColumns, Joins, RequestRows, SideTableSize, TableSource, TableSources,
};
pub use ledger::{Ledger, Listing, finished_rows};
pub use output::ParquetFile;
pub use panics::is_decoding;
pub use planning::{DataFile, Plan};
pub use reading::{Columns, FileRows};
pub use requests::{
    BadRequest, Input, QueryRows, Signature, Tensor, column_ids, has_column, ids_of, only_columns,
    with_column,
};
pub use shuffled::{ColumnGroup, Sample};
pub use survey::Survey;
pub use values::{
    Amount, ColumnType, DateOrder, Form, ListItem, ListTextError, Moment, Respelling, SECOND,
    StateMark, StateVersion, TwinSearch, ValueType, Written, date_of_digits, is_placeholder,
    parse_list_text, parse_moment, parse_plain_moment, plain_type, spells_date, value_text,
    without_named_zone, written_times,
};
pub use xdl_delta::Table as DeltaTable;

/// Is told how much of a long job is done, and how much there is.
pub type ProgressCallback<'a> = &'a (dyn Fn(u64, u64) + Sync);
