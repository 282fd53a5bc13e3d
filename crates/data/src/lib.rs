//! From Parquet files to shuffled batches, in bounded memory.
//!
//! ```text
//! paths -> files -> Plan -> an epoch's windows -> Arrow -> Encoder -> Batch -> distinct ids
//! ```
//!
//! Batch `k` of epoch `e` is a pure function of the plan and the seed. The [`Encoder`] is the one
//! place that says what a value means, for training, evaluation and scoring alike.

mod cells;
mod content;
mod encode;
mod epoch;
mod error;
mod feed;
mod files;
mod inputs;
mod kept;
mod metadata;
mod plan;
mod reader;
mod request;
mod source;
mod sparse;
mod targets;
#[cfg(test)]
mod tests;
mod values;

pub use content::{check_content, content_files, infer_content_widths, read_content};
pub use encode::{Encoder, Purpose};
pub use epoch::Order;
pub use error::Error;
pub use feed::{Feed, Prepared};
pub use files::{finished_rows, list_files};
pub use inputs::{ColumnType, Form, Input, ValueType};
pub use kept::Kept;
pub use plan::{DataFile, Plan, infer_dense_widths};
pub use reader::is_decoding;
pub use request::BadRequest;
pub use targets::Frequencies;
