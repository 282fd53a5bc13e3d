//! Reading: Parquet files as Arrow rows.
//!
//! `footer.rs` opens a file, and `reader.rs` decodes a range of its rows. `columns.rs` reads many
//! files in order for the commands that copy or inspect columns without a model.

mod columns;
mod footer;
mod input;
mod metadata;
mod pages;
mod reader;
mod schema;

pub use columns::Columns;
pub(crate) use footer::Footer;
pub(crate) use reader::Reader;
