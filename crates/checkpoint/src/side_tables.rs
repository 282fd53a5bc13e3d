//! The copies of a model's side tables, which a run keeps once for all of its checkpoints.
//!
//! They lie in the run's `lookups/`. On a disk, each checkpoint has hard links to them as well, so
//! that its folder is whole by itself at no cost.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xdl_storage::File;
use xxhash_rust::xxh3::Xxh3;

use crate::error::Error;
use crate::{Checked, Folder};

const FOLDER: &str = "lookups";
const BLOCK_BYTES: u64 = 8 << 20;

/// By the lookups' names.
pub type SideTableCopies = BTreeMap<String, SideTableCopy>;

/// The copy of one side table. Its name follows from its fields, so that no manifest can name a path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SideTableCopy {
    /// Stands for the files and the columns that it was made of.
    pub digest: String,
    pub bytes: u64,
    pub xxh3: String,
    #[serde(flatten)]
    pub stats: LookupStats,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LookupStats {
    pub rows: u64,
    /// The share of the keys in a sample of the training rows that the table lacks.
    pub absent_share: Option<f64>,
}

/// A file's size and checksum. It is read a block at a time.
fn measure(folder: &Folder, name: &str) -> Result<(u64, String), Error> {
    let file = File::open(&folder.path(name))?;
    file.expect(std::iter::once(0..file.bytes), 1, 1);
    let mut hash = Xxh3::new();
    for start in (0..file.bytes).step_by(BLOCK_BYTES as usize) {
        hash.update(&file.read(start..file.bytes.min(start + BLOCK_BYTES))?);
    }
    Ok((file.bytes, format!("{:016x}", hash.digest())))
}

impl SideTableCopy {
    /// Has `write` make the copy at a path in `folder`. It returns the number of rows.
    pub fn write<E: From<Error>>(
        folder: &Folder,
        digest: &str,
        write: impl FnOnce(PathBuf) -> Result<u64, E>,
    ) -> Result<SideTableCopy, E> {
        let mut table = SideTableCopy { digest: digest.to_owned(), ..SideTableCopy::default() };
        table.stats.rows = write(folder.path(&table.path()))?;
        (table.bytes, table.xxh3) = measure(folder, &table.path())?;
        Ok(table)
    }

    fn file_name(&self) -> String {
        let digits: String = self.digest.chars().filter(char::is_ascii_hexdigit).collect();
        format!("{digits}.parquet")
    }

    /// The file's path within a run's, a checkpoint's or an export's folder.
    pub fn path(&self) -> String {
        format!("{FOLDER}/{}", self.file_name())
    }

    /// Its file in `folder`, once its size and checksum have been found right.
    pub fn find_in(&self, folder: &Folder) -> Result<PathBuf, Error> {
        let name = self.path();
        if !folder.inner(FOLDER).list()?.0.contains(&self.file_name()) {
            return Err(folder.damaged(&name, "the file is missing"));
        }
        let (bytes, xxh3) = measure(folder, &name)?;
        if bytes != self.bytes || xxh3 != self.xxh3 {
            return Err(folder.damaged(&name, "its checksum is not the one that was written"));
        }
        Ok(folder.path(&name))
    }

    /// Gives the checkpoint's folder a link to the run's file, where the storage has links.
    pub(crate) fn link(&self, run: &Folder, checkpoint: &Folder) {
        if run.is_local() {
            // Without a link, readers take the run's file.
            let _ = std::fs::create_dir_all(checkpoint.path(FOLDER)).and_then(|()| {
                std::fs::hard_link(run.path(&self.path()), checkpoint.path(&self.path()))
            });
        }
    }
}

/// Removes the copies in a run's folder that are not `wanted`.
pub(crate) fn remove_other_tables<'a>(
    run: &Folder,
    wanted: impl Iterator<Item = &'a SideTableCopy>,
) -> Result<(), Error> {
    let wanted: HashSet<_> = wanted.map(SideTableCopy::file_name).collect();
    let folder = run.inner(FOLDER);
    let is_copy = |name: &str| {
        let digits = name.strip_suffix(".parquet").unwrap_or_default();
        digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    for name in folder.list()?.0 {
        if is_copy(&name) && !wanted.contains(&name) {
            folder.remove(&name)?;
        }
    }
    Ok(())
}
