//! The names that the Delta protocol gives a table's log and its commits.

pub(crate) const LOG_FOLDER: &str = "_delta_log";

pub(crate) fn commit_name(version: u64) -> String {
    format!("{version:020}.json")
}
