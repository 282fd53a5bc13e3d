//! What the ledger remembers of one file.

use std::path::Path;

use xdl_batch::id;
use xdl_delta::{Entry, Table};

use crate::files::{Identity, ListedFile, Stamp};

pub(super) const RECORD_WORDS: usize = 7;

/// Hashes of what is known of a file that was taken, and 0 for what is not.
#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    pub path: u64,
    /// Equal only for the same file, unchanged and at the same place.
    pub version: u64,
    /// Its own name with its folders' values, which a move of the whole folder keeps.
    pub name: u64,
    /// With its time of writing, which a renaming keeps.
    pub inode: u64,
    pub bytes: u64,
    pub fingerprint: u64,
    pub checksum: u64,
}

pub(super) fn path_key(path: &Path) -> u64 {
    id::of_bytes(path.as_os_str().as_encoded_bytes())
}

/// Identifies a table's file, wherever the table is moved to.
pub(super) fn file_key(table: &Table, entry: &Entry) -> u64 {
    let within = entry.path.strip_prefix(&table.root).unwrap_or(&entry.path);
    id::of_pair(id::of_bytes(table.id.as_bytes()), path_key(within))
}

pub(super) fn version_key(file: &ListedFile, version: &str) -> u64 {
    match &file.delta {
        Some(delta) => file_key(&delta.table, &delta.entry),
        None => id::of_pair(path_key(&file.path), id::of_bytes(version.as_bytes())),
    }
}

impl Record {
    /// Whether only its path is known, as in checkpoint format 1.
    pub fn is_bare(&self) -> bool {
        self.version == 0
    }

    pub fn may_have_bytes_of(&self, other: &Record) -> bool {
        let checksums = [self.checksum, other.checksum];
        self.fingerprint == other.fingerprint
            && (checksums.contains(&0) || self.checksum == other.checksum)
    }

    /// What a listing shows.
    pub fn of_place(file: &ListedFile) -> Record {
        let mut name = file.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        for (key, value) in file.partition() {
            name += &format!("/{key}={}", value.unwrap_or_default());
        }
        let inode = match file.identity {
            Identity::Inode { inode, modified_seconds, modified_nanoseconds, .. } => id::of_pair(
                inode,
                id::of_pair(modified_seconds as u64, modified_nanoseconds as u64),
            ),
            Identity::Name(_) => 0,
        };
        Record {
            path: path_key(&file.path),
            version: version_key(file, &file.version),
            name: id::of_bytes(name.as_bytes()),
            inode,
            bytes: file.bytes,
            ..Record::default()
        }
    }

    pub fn with_bytes(self, stamp: &Stamp) -> Record {
        Record {
            bytes: stamp.bytes,
            fingerprint: id::of_bytes(stamp.fingerprint.as_bytes()),
            checksum: stamp.checksum.as_ref().map_or(0, |sum| id::of_bytes(sum.as_bytes())),
            ..self
        }
    }
}
