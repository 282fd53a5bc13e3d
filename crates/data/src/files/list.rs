//! Which files a list of paths means.
//!
//! ```text
//! a path -> what is stored there -> Delta tables, by their logs -> natural order -> each file once
//! ```

use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use xdl_storage::is_url;

use super::found::Found;
use super::listed::{Identity, ListedFile};
use super::local;
use super::names::natural_order;
use super::objects;
use super::tables::{ReadLog, through_logs};
use crate::error::Error;
use crate::frames::{Frame, is_frame};

/// Each of `paths` is a file, a folder, a glob or a Delta table, local or a URL; or a [`Frame`]'s.
pub fn list_files(paths: &[String]) -> Result<Vec<ListedFile>, Error> {
    list_versions(paths, &[])
}

/// Lists files as [`list_files`] does, with each Delta table at the version that it has among `pinned`.
pub fn list_versions(
    paths: &[String],
    pinned: &[Arc<xdl_delta::Table>],
) -> Result<Vec<ListedFile>, Error> {
    let mut read_log = |root: &Path| {
        let (newest, entries) = xdl_delta::read_log(root, None)?;
        match pinned.iter().find(|table| table.id == newest.id) {
            Some(table) if table.version != newest.version => {
                Ok(xdl_delta::read_log(root, Some(table.version))?)
            }
            _ => Ok((newest, entries)),
        }
    };
    let mut files = Vec::new();
    for path in paths {
        let PathListing { files: more, passed_over } = list_path(path, &mut read_log)?;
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
pub fn list_files_by_name(paths: &[String]) -> Result<Vec<ListedFile>, Error> {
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
pub fn stored_files(text: &str) -> Result<Vec<ListedFile>, Error> {
    Ok(find(text)?.files)
}

/// What one path of a model file or a command line stands for.
pub(crate) struct PathListing {
    /// They are in natural order.
    pub files: Vec<ListedFile>,
    /// Unfinished copies, and links that lead nowhere.
    pub passed_over: Vec<PathBuf>,
}

pub(crate) fn list_path(text: &str, read_log: ReadLog) -> Result<PathListing, Error> {
    let path = Path::new(text);
    if is_frame(path) {
        let file = ListedFile { bytes: Frame::at(path)?.bytes, ..ListedFile::at(path.into()) };
        return Ok(PathListing { files: vec![file], passed_over: Vec::new() });
    }
    let mut found = find(text)?;
    found.files.sort_by(|a, b| natural_order(&a.path, &b.path));
    let passed_over = std::mem::take(&mut found.passed_over);
    let files = through_logs(found, read_log)?;
    if files.is_empty() {
        let help = "check its spelling; names that start with `_` or `.` or end in `.tmp` are skipped, and so are files that a Delta table has removed";
        return Err(Error::no_files(path, "holds no data files", help));
    }
    Ok(PathListing { files, passed_over })
}

/// The files that are none of `others`, under any name.
pub fn without_files(files: &[ListedFile], others: &[ListedFile]) -> Vec<ListedFile> {
    let others: AHashSet<_> = others.iter().map(|file| &file.identity).collect();
    files.iter().filter(|file| !others.contains(&file.identity)).cloned().collect()
}

/// Of a file's several names, the one through the fewest links stays, since its folders are the
/// ones that give it columns.
pub(crate) fn each_once(files: Vec<ListedFile>) -> Vec<ListedFile> {
    let links = |file: &ListedFile| file.path.ancestors().filter(|path| path.is_symlink()).count();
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
