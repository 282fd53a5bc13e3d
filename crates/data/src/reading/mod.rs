//! Reading: Parquet files as Arrow rows.
//!
//! `footer.rs` opens a file, and `reader.rs` reads a range of its rows through `decoder.rs`.
//! `columns.rs` reads many files in order for the commands that copy or inspect columns without a model. `repeats.rs`
//! spares the decoder the lists that repeat from row to row.

mod bits;
mod columns;
mod decoder;
mod file_rows;
mod footer;
mod input;
mod list_page;
mod metadata;
mod pages;
mod reader;
mod repeats;
#[cfg(test)]
mod repeats_tests;
mod schema;

pub use columns::Columns;
pub(crate) use columns::{common_type, in_one_block};
pub(crate) use decoder::ReadOptions;
pub use file_rows::FileRows;
pub(crate) use footer::Footer;
pub(crate) use reader::Reader;
