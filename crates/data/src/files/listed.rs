//! A data file as a listing finds it.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xdl_storage::is_url;

use super::names::partition_values;
use super::stamp::Stamp;

/// A data file, and all that is needed to read its rows.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedFile {
    pub path: PathBuf,
    pub bytes: u64,
    /// It differs once the file has been written again.
    pub(crate) version: String,
    pub(crate) identity: Identity,
    pub(crate) delta: Option<DeltaFile>,
    /// What it held when it was planned, and must still hold.
    pub(crate) planned: Option<Stamp>,
}

/// Identifies a file, whichever of its names it was found by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    /// The size and time are part of it, since some network file systems reuse the numbers.
    Inode {
        device: u64,
        inode: u64,
        bytes: u64,
        modified_seconds: i64,
        modified_nanoseconds: i64,
    },
    Name(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeltaFile {
    pub table: Arc<xdl_delta::Table>,
    pub entry: xdl_delta::Entry,
    /// The version that brought its oldest rows, if a ledger has found one.
    pub commit: Option<u64>,
}

impl ListedFile {
    /// A file that no listing has looked at.
    pub fn at(path: PathBuf) -> ListedFile {
        let identity = Identity::Name(path.clone());
        ListedFile { path, bytes: 0, version: String::new(), identity, delta: None, planned: None }
    }

    /// Whether a local file has been written to between its listing and this stamp.
    pub fn has_changed_by(&self, stamp: &Stamp) -> bool {
        self.delta.is_none() && !is_url(&self.path) && self.version != stamp.version
    }

    pub fn table(&self) -> Option<&Arc<xdl_delta::Table>> {
        self.delta.as_ref().map(|delta| &delta.table)
    }

    /// How its commit stands to that of another file of its Delta table. Files of no table count as one
    /// commit, and so do those from before a table's log. Files of two tables have no order.
    pub fn commit_order(&self, other: &ListedFile) -> Option<Ordering> {
        match (&self.delta, &other.delta) {
            (None, None) => Some(Ordering::Equal),
            (Some(own), Some(other)) if own.table.root == other.table.root => {
                Some(own.commit.cmp(&other.commit))
            }
            _ => None,
        }
    }

    /// The values that its place gives to all of its rows.
    pub(crate) fn partition(&self) -> Vec<(String, Option<String>)> {
        match &self.delta {
            Some(delta) => delta.entry.partition.clone(),
            None => partition_values(&self.path),
        }
    }
}

impl AsRef<Path> for ListedFile {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}
