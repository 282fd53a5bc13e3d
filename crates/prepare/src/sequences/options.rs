//! What the user asks of `xdl sequences`.

use std::path::PathBuf;

pub struct Sequences {
    pub log: Vec<String>,
    /// Only an update may do without.
    pub output: Option<PathBuf>,
    /// An earlier output, whose latest state the log continues. It has the settings from `by` to `recent`.
    pub update: Option<PathBuf>,
    pub by: Option<String>,
    pub time: Option<String>,
    pub columns: Vec<String>,
    pub when: Option<String>,
    pub max_length: Option<usize>,
    pub counts: bool,
    /// The window of an item's popularity.
    pub recent: Option<String>,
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
    /// Whether each user's last two events are held out, in place of a split by time.
    pub leave_last_out: bool,
    pub seed: u64,
    /// The memory that one bucket and the sorting of events should take.
    pub memory_bytes: u64,
}
