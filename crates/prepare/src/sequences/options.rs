//! What the user asks of `xdl sequences`.

use std::path::PathBuf;

pub struct Sequences {
    pub log: Vec<String>,
    pub output: PathBuf,
    pub by: String,
    pub time: String,
    pub columns: Vec<String>,
    pub when: Option<String>,
    pub max_length: usize,
    pub negatives: usize,
    /// The column that tells events from negatives.
    pub label: String,
    /// The columns that a negative takes from its donor, whatever the log suggests.
    pub item_columns: Vec<String>,
    /// The columns that a negative keeps, whatever the log suggests.
    pub context_columns: Vec<String>,
    /// The columns that are made null in all rows.
    pub blank_columns: Vec<String>,
    pub valid_from: Option<String>,
    pub test_from: Option<String>,
    pub seed: u64,
    /// The memory that one bucket should take.
    pub memory_bytes: u64,
}
