//! What a log still tells of the order in which a table's rows came.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::commit::{Commit, RemovedFile};
use crate::engine::open;
use crate::log::read_log;
use crate::{Error, Table};

/// The log is read back this far, since each commit costs a request to an object store.
const MOST_COMMITS: usize = 10_000;
/// `VACUUM` keeps a removed file for a week by default. A reader is left most of that.
const RECENT: Duration = Duration::from_secs(3 * 24 * 60 * 60);

/// The commits from `version` back, for as far as the log has them.
fn commits_back_from(table: &Table, version: u64) -> impl Iterator<Item = Result<Commit, Error>> {
    let versions = (0..=version).rev().take(MOST_COMMITS);
    versions.map_while(|version| Commit::read(table, version).transpose())
}

/// For the files of `version`, the commit that brought each one's oldest rows. A file whose rows are
/// older than the log has none.
pub fn first_commits(table: &Table, version: u64) -> Result<HashMap<PathBuf, u64>, Error> {
    let commits = commits_back_from(table, version).collect::<Result<Vec<_>, _>>()?;
    let mut firsts = HashMap::new();
    for Commit { version, added, removed } in commits.into_iter().rev() {
        // A file that replaces others has the rows of those in its folder, which is its partition.
        // `None` sorts first, as rows from before the log should.
        let mut replaced = HashMap::<Option<&Path>, Option<u64>>::new();
        for file in &removed {
            let first = firsts.remove(&file.path);
            let oldest = replaced.entry(file.path.parent()).or_insert(first);
            *oldest = first.min(*oldest);
        }
        let oldest_of_all = replaced.values().min().copied();
        for file in added {
            let inherited = replaced.get(&file.entry.path.parent()).copied().or(oldest_of_all);
            if let Some(first) = inherited.unwrap_or(Some(version)) {
                firsts.insert(file.entry.path, first);
            }
        }
    }
    Ok(firsts)
}

/// The oldest version after which rows were only appended or compacted, and from which the files that
/// were compacted can still be read. Its files and the later appends hold the table's rows as they came.
pub fn version_before_compactions(table: &Table) -> Result<u64, Error> {
    let mut candidates = Vec::new();
    for commit in commits_back_from(table, table.version) {
        let commit = commit?;
        if commit.removes_rows() || !will_stay(&commit.removed)? {
            break;
        }
        if !commit.removed.is_empty() {
            candidates.extend(commit.version.checked_sub(1));
        }
    }
    // The log may have been cleaned up to just after a version.
    let is_readable = |version: &u64| read_log(&table.root, Some(*version)).is_ok();
    Ok(candidates.into_iter().rev().find(is_readable).unwrap_or(table.version))
}

/// Whether the files are all there, and not soon to be vacuumed.
fn will_stay(files: &[RemovedFile]) -> Result<bool, Error> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    for file in files {
        let removed_at = Duration::from_millis(file.removed_ms.unwrap_or(0));
        if now.saturating_sub(removed_at) > RECENT || open(&file.path)?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}
