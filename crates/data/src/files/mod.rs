//! Which files a list of paths means.
//!
//! ```text
//! a path -> what is stored there -> Delta tables, by their logs -> natural order -> each file once
//! ```

mod local;
mod names;
mod objects;
mod tables;

use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use xdl_storage::is_url;

pub use names::{natural_order, partition_values};
use tables::ReadLog;

use crate::Error;
use crate::stamp::Stamp;

/// A data file, and all that is needed to read its rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub path: PathBuf,
    pub bytes: u64,
    /// Differs once the file has been written again.
    pub(crate) version: String,
    pub(crate) identity: Identity,
    pub(crate) delta: Option<DeltaFile>,
    /// What it held when it was planned, and must still hold.
    pub(crate) planned: Option<Stamp>,
}

/// Equal for all names of one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    /// With its size and time, since some network file systems reuse the numbers.
    Inode {
        device: u64,
        inode: u64,
        bytes: u64,
        modified: [i64; 2],
    },
    Name(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeltaFile {
    pub table: Arc<xdl_delta::Table>,
    pub entry: xdl_delta::Entry,
}

impl Listed {
    /// A file that no listing has looked at.
    pub fn at(path: PathBuf) -> Listed {
        let identity = Identity::Name(path.clone());
        Listed { path, bytes: 0, version: String::new(), identity, delta: None, planned: None }
    }

    /// Whether a local file has been written to between its listing and this stamp.
    pub fn has_changed_by(&self, stamp: &Stamp) -> bool {
        self.delta.is_none() && !is_url(&self.path) && self.version != stamp.version
    }

    pub fn table(&self) -> Option<&Arc<xdl_delta::Table>> {
        self.delta.as_ref().map(|delta| &delta.table)
    }

    /// The values that its place gives to all of its rows.
    pub(crate) fn partition(&self) -> Vec<(String, Option<String>)> {
        match &self.delta {
            Some(delta) => delta.entry.partition.clone(),
            None => partition_values(&self.path),
        }
    }
}

impl AsRef<Path> for Listed {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// What is stored under one path, before any table's log is asked.
#[derive(Default)]
struct Found {
    files: Vec<Listed>,
    /// The files and folders that the path names itself, or that its glob matches.
    roots: Vec<PathBuf>,
    /// Leftovers, and links that lead nowhere.
    passed_over: Vec<PathBuf>,
    /// In an object store: the folder that was listed, and the hidden or other names that show a
    /// table's format.
    listed_folder: Option<PathBuf>,
    markers: AHashMap<PathBuf, tables::Format>,
}

/// Each of `paths` is a file, a folder, a glob or a Delta table, local or a URL.
pub fn list_files(paths: &[String]) -> Result<Vec<Listed>, Error> {
    list_versions(paths, &[])
}

/// The same, with each Delta table at the version that it has among `pinned`.
pub fn list_versions(
    paths: &[String],
    pinned: &[Arc<xdl_delta::Table>],
) -> Result<Vec<Listed>, Error> {
    let mut read_log = |root: &Path| {
        let newest = xdl_delta::read_log(root, None)?;
        match pinned.iter().find(|table| table.id == newest.0.id) {
            Some(table) if table.version != newest.0.version => {
                Ok(xdl_delta::read_log(root, Some(table.version))?)
            }
            _ => Ok(newest),
        }
    };
    let mut files = Vec::new();
    for path in paths {
        let (more, passed_over) = list_path(path, &mut read_log)?;
        if let Some(first) = passed_over.first() {
            let count = passed_over.len();
            let first = why_passed_over(first);
            tracing::info!("passing over {count} name(s) that hold no data: {first}");
        }
        files.extend(more);
    }
    Ok(each_once(files))
}

/// Each path's files by the bytes of their names, which is the order in which pyarrow reads them.
pub fn list_files_by_name(paths: &[String]) -> Result<Vec<Listed>, Error> {
    let mut files = Vec::new();
    for path in paths {
        let mut own = list_files(std::slice::from_ref(path))?;
        own.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        files.extend(own);
    }
    Ok(each_once(files))
}

pub(crate) fn why_passed_over(path: &Path) -> String {
    let is_link = !is_url(path) && !path.exists();
    let why =
        if is_link { "is a link that leads nowhere" } else { "has the name of an unfinished copy" };
    format!("{} {why}", path.display())
}

fn find(text: &str) -> Result<Found, Error> {
    if is_url(text.as_ref()) { objects::find(text) } else { local::find(text.as_ref()) }
}

/// One path's files, whatever a table's log says of them.
pub(crate) fn stored_files(text: &str) -> Result<Vec<Listed>, Error> {
    Ok(find(text)?.files)
}

/// One path's files in natural order, and its leftovers and links that lead nowhere.
pub(crate) fn list_path(
    text: &str,
    read_log: ReadLog,
) -> Result<(Vec<Listed>, Vec<PathBuf>), Error> {
    let path = Path::new(text);
    let mut found = find(text)?;
    found.files.sort_by(|a, b| natural_order(&a.path, &b.path));
    let passed_over = std::mem::take(&mut found.passed_over);
    let files = tables::through_logs(found, read_log)?;
    if files.is_empty() {
        let help = "check its spelling; names that start with `_` or `.` or end in `.tmp` are skipped, and so are files that a Delta table has removed";
        return Err(Error::no_files(path, "holds no data files", help));
    }
    Ok((files, passed_over))
}

/// The files that are none of `others`, under any name.
pub fn without_files(files: &[Listed], others: &[Listed]) -> Vec<Listed> {
    let others: AHashSet<_> = others.iter().map(|file| &file.identity).collect();
    files.iter().filter(|file| !others.contains(&file.identity)).cloned().collect()
}

/// Of a file's several names, the one through the fewest links stays, since its folders are the
/// ones that give it columns.
pub(crate) fn each_once(files: Vec<Listed>) -> Vec<Listed> {
    let links = |file: &Listed| file.path.ancestors().filter(|path| path.is_symlink()).count();
    let mut chosen = AHashMap::<&Identity, usize>::new();
    let mut is_kept = vec![true; files.len()];
    for (at, file) in files.iter().enumerate() {
        match chosen.entry(&file.identity) {
            Entry::Vacant(first) => {
                first.insert(at);
            }
            Entry::Occupied(mut earlier) if links(file) < links(&files[*earlier.get()]) => {
                is_kept[earlier.insert(at)] = false;
            }
            Entry::Occupied(_) => is_kept[at] = false,
        }
    }
    files.into_iter().zip(is_kept).filter_map(|(file, is_kept)| is_kept.then_some(file)).collect()
}
