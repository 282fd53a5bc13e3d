//! Which files of a followed Delta table hold rows to learn.
//!
//! They are the files of the version that was last caught up with, and those that later commits have
//! appended. Compaction writes rows that those already hold, so its files count as learnt once they do.
//! A table that is seen for the first time begins before its recent compactions, which have mixed its commits.

use std::path::{Path, PathBuf};

use ahash::{AHashMap, AHashSet};
use xdl_delta::{Added, Changes, Entry, Table};

use super::record::file_key;
use crate::error::Error;
use crate::files::ListedFile;
use crate::reading::Footer;

const WAY_ON: &str = "a new run with --init-from goes on from the table's newest version";

/// A table at one look.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub table: Table,
    /// The version that was caught up with, or begun at.
    pub since: u64,
    /// The files that later commits have brought, each with its version.
    pub appended: AHashMap<PathBuf, u64>,
    live: Vec<Entry>,
    live_paths: AHashSet<PathBuf>,
    /// The files to learn, whether or not they have been.
    pub offered: Vec<Entry>,
    /// Those of them that may hold learnt rows among new ones, each with its version.
    rewritten: AHashMap<PathBuf, u64>,
    /// Why the log does not show what has happened since the version that was caught up with.
    pub gap: Option<String>,
}

impl Snapshot {
    /// `since` gives the version that the table was caught up with, or is to be begun at.
    pub fn read(
        root: &Path,
        since: impl FnOnce(&Table) -> Result<u64, Error>,
    ) -> Result<Snapshot, Error> {
        let (table, live) = xdl_delta::read_log(root, None)?;
        let since = since(&table)?;
        let mut snapshot = Snapshot {
            since,
            appended: AHashMap::new(),
            live_paths: live.iter().map(|entry| entry.path.clone()).collect(),
            offered: live.clone(),
            rewritten: AHashMap::new(),
            gap: None,
            table,
            live,
        };
        let newest = snapshot.table.version;
        if since > newest {
            snapshot.gap = Some(format!("it is at version {newest}, and the run at {since}"));
        } else if since < newest {
            let history = xdl_delta::changes_since(&snapshot.table, since)
                .and_then(|changes| Ok((xdl_delta::read_log(root, Some(since))?.1, changes)));
            match history {
                Ok((base, changes)) => snapshot.offer(base, changes),
                Err(error) if error.is_transient() => return Err(error.into()),
                Err(error) => snapshot.gap = error.to_string().lines().next().map(Into::into),
            }
        }
        Ok(snapshot)
    }

    fn offer(&mut self, base: Vec<Entry>, Changes { added, removed }: Changes) {
        let base = base.into_iter().map(|entry| (entry.path.clone(), (self.since, entry)));
        let mut files: AHashMap<_, _> = base.collect();
        for Added { version, rewrites, entry } in added {
            let is_known = files.contains_key(&entry.path);
            // A deletion vector brings no rows, even on a file that compaction has written.
            if !is_known && entry.deleted_count() > 0 {
                continue;
            } else if !is_known && rewrites {
                self.rewritten.insert(entry.path.clone(), version);
            }
            if !is_known {
                self.appended.insert(entry.path.clone(), version);
            }
            files.insert(entry.path.clone(), (version, entry));
        }
        files.retain(|path, (version, _)| removed.get(path).is_none_or(|last| last <= version));
        self.offered = files.into_values().map(|(_, entry)| entry).collect();
    }

    /// Why an offered file's rows cannot be learnt once each, if they cannot.
    pub fn obstacle(&self, file: &ListedFile) -> Option<String> {
        if let Some(version) = self.rewritten.get(&file.path) {
            return Some(format!(
                "version {version} has rewritten rows, so its new ones cannot be told from those that were learnt"
            ));
        }
        let is_vacuumed = !self.live_paths.contains(&file.path)
            && matches!(Footer::open(file), Err(Error::Storage(error)) if !error.is_transient());
        is_vacuumed.then(|| {
            format!("{} was compacted and vacuumed before it was learnt", file.path.display())
        })
    }

    pub fn refusal(&self, why: &str) -> Error {
        let root = self.table.root.display();
        Error::Changed(format!("{root} cannot be followed further: {why}\n  help: {WAY_ON}"))
    }

    pub fn live_keys(&self) -> impl Iterator<Item = u64> {
        self.live.iter().map(|entry| file_key(&self.table, entry))
    }

    /// The live files that are not `learnt`, in the partitions whose offered files all are.
    pub fn compacted(&self, learnt: &AHashSet<u64>) -> Vec<u64> {
        let is_learnt = |entry: &&Entry| learnt.contains(&file_key(&self.table, entry));
        let unlearnt = self.offered.iter().filter(|entry| !is_learnt(entry));
        let open: AHashSet<_> = unlearnt.map(|entry| &entry.partition).collect();
        let closed = self.live.iter().filter(|entry| !open.contains(&entry.partition));
        closed.filter(|entry| !is_learnt(entry)).map(|entry| file_key(&self.table, entry)).collect()
    }
}
