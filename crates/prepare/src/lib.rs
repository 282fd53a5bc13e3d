//! Before training: text to Parquet, histories from an event log, and a first model file.
//!
//! Each streams, samples or partitions the log, so none holds it whole.

mod convert;
mod error;
mod init;
mod latest_state;
mod next_item_rows;
mod sample;
mod sequences;

pub use convert::{Convert, Converted, Format};
pub use error::Error;
pub use init::{Arch, Init, Target};
pub use sequences::Sequences;
pub use xdl_data::DateOrder;
