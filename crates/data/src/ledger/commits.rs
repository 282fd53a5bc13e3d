//! Puts the new files of each Delta table in the order of their commits.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ahash::AHashMap;

use super::tables::Snapshot;
use crate::error::Error;
use crate::files::{DeltaFile, ListedFile};

/// What each table's log has told of its older files, by the table's root. It is read at most once,
/// and only if such a file is still to be learnt.
#[derive(Clone, Default)]
pub(super) struct Histories(AHashMap<PathBuf, Arc<HashMap<PathBuf, u64>>>);

impl Histories {
    /// A table's files come together, where its first one stood. Those of one commit keep their order.
    pub fn sort(
        &mut self,
        files: Vec<ListedFile>,
        snapshots: &AHashMap<PathBuf, Snapshot>,
    ) -> Result<Vec<ListedFile>, Error> {
        let mut table_places = AHashMap::new();
        let mut keyed = Vec::new();
        for (at, mut file) in files.into_iter().enumerate() {
            let mut key = (at, None);
            if let Some(DeltaFile { table, entry, commit }) = &mut file.delta {
                *commit = self.commit_of(&entry.path, &snapshots[&table.root])?;
                key = (*table_places.entry(table.root.clone()).or_insert(at), *commit);
            }
            keyed.push((key, file));
        }
        keyed.sort_by_key(|(key, _)| *key);
        Ok(keyed.into_iter().map(|(_, file)| file).collect())
    }

    fn commit_of(&mut self, path: &Path, snapshot: &Snapshot) -> Result<Option<u64>, Error> {
        if let Some(&version) = snapshot.appended.get(path) {
            return Ok(Some(version));
        }
        let table = &snapshot.table;
        if !self.0.contains_key(&table.root) {
            let firsts = xdl_delta::first_commits(table, snapshot.since)?;
            self.0.insert(table.root.clone(), Arc::new(firsts));
        }
        Ok(self.0[&table.root].get(path).copied())
    }
}
