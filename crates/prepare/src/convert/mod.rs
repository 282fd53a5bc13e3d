//! `xdl convert`.
//!
//! ```text
//! TextFile -> Lines -> a format's reader -> Rows -> 1. Survey: each column's type
//!                                                -> 2. Blocks -> Arrow -> Parquet
//! ```
//!
//! A column's last value may decide its type, so the text is read twice. Criteo's types are known.

mod amount;
mod builder;
mod cell;
mod column;
mod delimited;
mod detect;
mod documents;
mod evidence;
mod fault;
mod format;
mod jsonl;
mod libsvm;
mod like;
mod lines;
mod margins;
mod names;
mod number;
mod options;
mod records;
mod rows;
mod run;
mod scalar;
mod sink;
mod sparse_text;
mod survey;
mod table_head;
#[cfg(test)]
mod tests;
mod text_file;
mod vowpal;
mod zip;

pub use format::Format;
pub use options::Convert;
pub use run::Converted;
