//! Which files a version of a table has, and which ones each commit added.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use delta_kernel::scan::{ScanMetadata, StatsOptions};
use delta_kernel::{KernelError, KernelResult, Snapshot};
use serde::Deserialize;

use crate::commit::Commit;
use crate::engine::{Engine, Rows};
use crate::entry::Add;
use crate::file_names::LOG_FOLDER;
use crate::location::root_url;
use crate::{Entry, Error, Table};

/// The table at a version, or at its newest, and its files in any order. `root` holds `_delta_log`.
pub fn read_log(root: &Path, version: Option<u64>) -> Result<(Table, Vec<Entry>), Error> {
    let log = root.join(LOG_FOLDER);
    replay(root, version).map_err(|error| match (error, version) {
        (KernelError::MissingVersion(_) | KernelError::EmptyLog, Some(version)) => Error::new(
            &log,
            format!("the log does not hold all of version {version} of the Delta table"),
            "restore the log as it was, or start a new run on the table as it is now",
        ),
        (error, _) => Error::from_kernel(&log, error),
    })
}

fn replay(root: &Path, version: Option<u64>) -> KernelResult<(Table, Vec<Entry>)> {
    let engine = Engine::new(root);
    let mut builder = Snapshot::builder_for(root_url());
    if let Some(version) = version {
        builder = builder.at_version(version);
    }
    let snapshot = builder.build(&engine)?;
    // The kernel lets a log begin anywhere, and would lose the files from before.
    let segment = snapshot.log_segment();
    let first = segment.listed.ascending_commit_files.first().map_or(0, |commit| commit.version);
    if segment.checkpoint_version.is_none() && first > 0 {
        return Err(KernelError::MissingVersion(first - 1));
    }
    let table = Table::new(root, &snapshot);
    let scan = snapshot.scan_builder().with_stats(StatsOptions::none());
    let scan = scan.without_row_transforms().build()?;
    let mut entries = Vec::new();
    for batch in scan.scan_metadata(&engine)? {
        for add in live_files(batch?)? {
            entries.push(table.entry(add)?);
        }
    }
    Ok((table, entries))
}

/// The kernel's own visitor keeps a deletion vector's descriptor to itself, and a run stores that.
fn live_files(batch: ScanMetadata) -> KernelResult<Vec<Add>> {
    let rows = Rows::take(batch.scan_files.apply_selection_vector()?)?;
    let mut files = Vec::new();
    for mut row in rows.values {
        row["partitionValues"] = row["fileConstantValues"]["partitionValues"].take();
        files.push(Add::deserialize(row).map_err(|error| Error::damaged(&rows.path, error))?);
    }
    Ok(files)
}

/// A file of rows that a commit brought.
#[derive(Clone, Debug, PartialEq)]
pub struct Added {
    pub version: u64,
    /// Whether the commit also removed rows, as an update, a delete, a merge or an overwrite does.
    pub rewrites: bool,
    pub entry: Entry,
}

/// What some commits did to a table's rows. Files that only hold old rows anew, as after `OPTIMIZE`,
/// are left out.
#[derive(Debug, Default)]
pub struct Changes {
    /// The files that were added, oldest first.
    pub added: Vec<Added>,
    /// For each file whose rows were removed, the last version that did so.
    pub removed: HashMap<PathBuf, u64>,
}

/// Reads the changes of the commits after version `after`, up to the table's own.
pub fn changes_since(table: &Table, after: u64) -> Result<Changes, Error> {
    let mut changes = Changes::default();
    for version in after.saturating_add(1)..=table.version {
        let Some(commit) = Commit::read(table, version)? else {
            return Err(Error::new(
                &Commit::path(table, version),
                "this commit is no longer in the Delta table's log, so the rows that it added are not known",
                "`delta.logRetentionDuration` says how long commits are kept",
            ));
        };
        let rewrites = commit.removes_rows();
        for file in commit.removed.into_iter().filter(|file| file.changes_rows) {
            changes.removed.insert(file.path, version);
        }
        for file in commit.added.into_iter().filter(|file| file.changes_rows) {
            changes.added.push(Added { version, rewrites, entry: file.entry });
        }
    }
    Ok(changes)
}
