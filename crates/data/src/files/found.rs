//! What a walk through a folder or a bucket has found.

use std::path::PathBuf;

use ahash::AHashMap;

use super::formats::Format;
use super::listed::ListedFile;

/// What is stored under one path, before any table's log is asked.
#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<ListedFile>,
    /// The files and folders that the path names itself, or that its glob matches.
    pub roots: Vec<PathBuf>,
    /// Leftovers, and links that lead nowhere.
    pub passed_over: Vec<PathBuf>,
    /// In an object store: the folder that was listed, and the hidden or other names that show a
    /// table's format.
    pub listed_folder: Option<PathBuf>,
    pub markers: AHashMap<PathBuf, Format>,
}
