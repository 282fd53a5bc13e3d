//! What the user asks of `xdl convert`.

use std::path::PathBuf;

use super::format::Format;
use crate::DateOrder;

#[derive(Default)]
pub struct Convert {
    pub inputs: Vec<String>,
    pub output: PathBuf,
    pub format: Option<Format>,
    /// The separator as it was typed: `;`, `::`, `\t`, `tab`.
    pub separator: Option<String>,
    pub encoding: Option<String>,
    /// The columns' names, for CSV that has no header.
    pub names: Vec<String>,
    /// Whether the first row is the header although it looks like data.
    pub has_header: bool,
    /// Columns that stay strings, whatever they look like.
    pub text: Vec<String>,
    /// Columns and JSON keys that are left out.
    pub drop: Vec<String>,
    /// Parquet whose columns' types are kept.
    pub like: Option<String>,
    /// Whether a quote in CSV is a character like any other.
    pub no_quotes: bool,
    pub decimal: Option<char>,
    pub dates: Option<DateOrder>,
}
