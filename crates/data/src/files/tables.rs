//! Table formats, whose folders hold files that are no longer part of the table.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ahash::{AHashMap, AHashSet};
use xdl_delta::{Entry, Table};
use xdl_storage::is_url;

use super::formats::{Format, stored_format};
use super::found::Found;
use super::listed::{DeltaFile, ListedFile};
use super::local;
use super::names::natural_order;
use super::objects;
use crate::error::Error;
use crate::panics::quietly;

/// Gives the files to read of the Delta table with this root.
pub type ReadLog<'a> = &'a mut dyn FnMut(&Path) -> Result<(Table, Vec<Entry>), Error>;

/// Folders above a URL that are known to be no table. A followed bucket is listed every second.
static PLAIN_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Finds the table that a folder lies in, and asks about each folder once.
struct TableFinder<'a> {
    found: &'a Found,
    known: AHashMap<PathBuf, Option<(PathBuf, Format)>>,
}

impl TableFinder<'_> {
    fn format_of(&self, folder: &Path) -> Result<Option<Format>, Error> {
        let Some(listed) = &self.found.listed_folder else { return Ok(stored_format(folder)?) };
        if folder.starts_with(listed) {
            return Ok(self.found.markers.get(folder).copied());
        }
        let mut plain = PLAIN_FOLDERS.lock().expect("no panic under the lock");
        // The scheme alone is no folder.
        if folder.iter().count() < 2 || plain.iter().any(|known| known == folder) {
            return Ok(None);
        }
        let format = stored_format(folder)?;
        if format.is_none() {
            plain.push(folder.to_owned());
        }
        Ok(format)
    }

    fn table_of(&mut self, folder: &Path) -> Result<Option<(PathBuf, Format)>, Error> {
        if let Some(known) = self.known.get(folder) {
            return Ok(known.clone());
        }
        let table = match self.format_of(folder)? {
            Some(format) => Some((folder.to_owned(), format)),
            None => folder.parent().map(|outer| self.table_of(outer)).transpose()?.flatten(),
        };
        self.known.insert(folder.to_owned(), table.clone());
        Ok(table)
    }
}

/// The same place with no link and no `..`, since a link may lead into a table.
fn real(path: &Path) -> PathBuf {
    if is_url(path) { path.to_owned() } else { path.canonicalize().unwrap_or(path.to_owned()) }
}

/// Puts the files that a table's log names in the place of those that lie in its folder.
pub(super) fn through_logs(found: Found, read_log: ReadLog) -> Result<Vec<ListedFile>, Error> {
    let mut finder = TableFinder { found: &found, known: AHashMap::new() };
    let mut real_folders = AHashMap::<&Path, PathBuf>::new();
    // For each file, the table that it lies in; and for each table, its files that were found.
    let mut owners = Vec::new();
    let mut stored = AHashMap::<PathBuf, AHashSet<PathBuf>>::new();
    for file in &found.files {
        let folder = file.path.parent().unwrap_or(Path::new(""));
        let or_here = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        let folder = real_folders.entry(folder).or_insert_with(|| real(or_here));
        let owner = finder.table_of(folder)?.map(delta_root).transpose()?;
        if let Some(root) = &owner {
            let name = file.path.file_name().unwrap_or_default();
            stored.entry(root.clone()).or_default().insert(folder.join(name));
        }
        owners.push(owner);
    }
    let named: AHashSet<PathBuf> = found.roots.iter().map(|root| real(root)).collect();
    // A table may have no file in its own folder.
    let mut lone = None;
    if named.len() == 1
        && found.files.is_empty()
        && let Some(root) = named.iter().next()
        && let Some(table) = finder.table_of(root)?
    {
        lone = Some(delta_root(table)?);
    }

    let mut live_files = |root: &Path, stored: AHashSet<PathBuf>| {
        let (table, mut entries) = quietly(|| read_log(root))?;
        let is_named = |path: &Path| path.ancestors().any(|folder| named.contains(folder));
        if !is_named(root) {
            entries.retain(|entry| stored.contains(&entry.path) || is_named(&entry.path));
        }
        Ok::<_, Error>(files_of(table, entries))
    };
    if let Some(root) = lone {
        return live_files(&root, AHashSet::new());
    }
    let mut files = Vec::new();
    for (file, owner) in found.files.into_iter().zip(owners) {
        let Some(root) = owner else {
            files.push(file);
            continue;
        };
        if let Some(stored) = stored.remove(&root) {
            files.extend(live_files(&root, stored)?);
        }
    }
    Ok(files)
}

fn delta_root((root, format): (PathBuf, Format)) -> Result<PathBuf, Error> {
    let (name, other_way) = match format {
        Format::Delta => return Ok(root),
        Format::Iceberg => (
            "an Iceberg",
            ", or train on a pyiceberg reader command such as examples/iceberg_reader.py",
        ),
        Format::Hudi => ("a Hudi", ""),
    };
    Err(Error::in_file(
        &root,
        format!("is {name} table, whose folder also holds deleted and replaced rows"),
        format!(
            "write its current rows to Parquet with examples/table_to_parquet.py{other_way}; see docs/readers.md"
        ),
    ))
}

/// By partition in natural order, and within one in the order of their writing.
fn files_of(table: Table, mut entries: Vec<Entry>) -> Vec<ListedFile> {
    entries.sort_by(|a, b| {
        let values = a.partition.iter().zip(&b.partition);
        let mut orders = values.map(|((_, a), (_, b))| match (a, b) {
            (Some(a), Some(b)) => natural_order(a.as_ref(), b.as_ref()),
            _ => a.cmp(b),
        });
        let by_partition = orders.find(|order| order.is_ne());
        by_partition
            .unwrap_or(a.added_ms.cmp(&b.added_ms))
            .then_with(|| natural_order(&a.path, &b.path))
    });
    let table = Arc::new(table);
    let listed = |entry: Entry| {
        let file = match std::fs::metadata(&entry.path) {
            Ok(about) => local::listed(entry.path.clone(), &about),
            // An object, or a missing file that is reported when it is opened.
            Err(_) => objects::listed(entry.path.clone(), entry.bytes, String::new()),
        };
        ListedFile { delta: Some(DeltaFile { table: table.clone(), entry, commit: None }), ..file }
    };
    entries.into_iter().map(listed).collect()
}
