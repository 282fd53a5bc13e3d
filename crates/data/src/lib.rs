//! From Parquet files to shuffled batches, in bounded memory.
//!
//! ```text
//! paths -> files -> Plan -> an epoch's windows -> Arrow -> Encoder -> Batch -> distinct ids
//! ```
//!
//! Batch `k` of epoch `e` is a pure function of the plan and the seed. The [`Encoder`] is the one
//! place that says what a value means, for training, evaluation and scoring alike.

mod amounts;
mod cells;
mod columns;
mod content;
mod encode;
mod epoch;
mod error;
mod feed;
mod files;
mod footer;
mod frequencies;
mod inputs;
mod label_checks;
mod labels;
mod ledger;
mod list_forms;
mod list_text;
mod metadata;
mod mixing;
#[cfg(test)]
mod mixing_tests;
mod outline;
mod output;
mod padding;
mod padding_signs;
mod pages;
mod plan;
mod program;
mod raw;
mod reader;
mod request;
mod schema;
mod shuffled;
mod source;
mod sparse;
mod spelling;
mod stamp;
mod strata;
mod stream;
mod survey;
mod targets;
#[cfg(test)]
mod tests;
mod text_lists;
mod values;
mod widths;
mod window;

pub use amounts::Amount;
pub use columns::Columns;
pub use content::{Reading, check_content, content_files, infer_content_widths, read_content};
pub use encode::{Encoder, Purpose};
pub use epoch::Order;
pub use error::Error;
pub use feed::{Feed, Prepared};
pub use files::{
    Listed, list_files, list_files_by_name, list_versions, natural_order, partition_values,
    without_files,
};
pub use footer::is_decoding;
pub use frequencies::Frequencies;
pub use inputs::{ColumnType, Form, Input, ValueType};
pub use label_checks::{TrainingRows, infer_classes, inherit_classes};
pub use ledger::{Ledger, Listing, finished_rows};
pub use list_forms::{infer_list_forms, inherit_list_forms};
pub use list_text::{ListItem, ListTextError, parse_list_text};
pub use output::ParquetFile;
pub use padding_signs::{FoundPadding, IdLists, find_padding};
pub use plan::{DataFile, Plan};
pub use program::{Place, first_rows};
pub use raw::{BadValue, RawColumn};
pub use request::BadRequest;
pub use shuffled::{Sample, Source};
pub use stamp::Stamp;
pub use stream::Stream;
pub use survey::Survey;
pub use widths::{infer_dense_widths, take_dense_widths};
pub use xdl_delta::Table as DeltaTable;

/// Is told how much of a long job is done, and how much there is.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
