//! One commit of a table's log: the files that it adds and removes.

use std::path::PathBuf;

use serde::Deserialize;

use crate::engine::read_actions;
use crate::entry::Add;
use crate::file_names::{LOG_FOLDER, commit_name};
use crate::location::resolve;
use crate::{Entry, Error, Table};

pub(crate) struct Commit {
    pub version: u64,
    pub added: Vec<AddedFile>,
    pub removed: Vec<RemovedFile>,
}

pub(crate) struct AddedFile {
    pub entry: Entry,
    /// False if its rows come from other files, as in a compaction.
    pub changes_rows: bool,
}

pub(crate) struct RemovedFile {
    pub path: PathBuf,
    /// False if its rows go to other files.
    pub changes_rows: bool,
    /// Since 1970. `VACUUM` counts from then.
    pub removed_ms: Option<u64>,
}

impl Commit {
    pub fn path(table: &Table, version: u64) -> PathBuf {
        table.root.join(LOG_FOLDER).join(commit_name(version))
    }

    /// `None` if the log no longer has it.
    pub fn read(table: &Table, version: u64) -> Result<Option<Commit>, Error> {
        let path = Commit::path(table, version);
        let Some(actions) = read_actions(&path)? else { return Ok(None) };
        let mut commit = Commit { version, added: Vec::new(), removed: Vec::new() };
        for action in &actions {
            let remove = &action["remove"];
            if let Some(name) = remove["path"].as_str() {
                commit.removed.push(RemovedFile {
                    path: resolve(&table.root, name)?,
                    changes_rows: remove["dataChange"] != false,
                    removed_ms: remove["deletionTimestamp"].as_u64(),
                });
            }
            if !action["add"].is_null() {
                let add = Add::deserialize(&action["add"]);
                let add = add.map_err(|error| Error::damaged(&path, error))?;
                let changes_rows = add.data_change != Some(false);
                commit.added.push(AddedFile { entry: table.entry(add)?, changes_rows });
            }
        }
        Ok(Some(commit))
    }

    /// As an update, a delete, a merge or an overwrite does.
    pub fn removes_rows(&self) -> bool {
        self.removed.iter().any(|file| file.changes_rows)
    }
}
