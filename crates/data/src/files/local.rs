//! What is stored under a local path.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::found::Found;
use super::listed::{Identity, ListedFile};
use super::names::{is_leftover, is_passed_over};
use crate::error::Error;

pub(super) const GLOB_HELP: &str = "a glob may hold `*`, `**`, `?` and `[a-z]`";

pub(super) fn find(path: &Path) -> Result<Found, Error> {
    let roots = if path.exists() { vec![path.to_owned()] } else { matches(path)? };
    let mut found = Found::default();
    for root in &roots {
        walk(root, &mut found)?;
    }
    Ok(Found { roots, ..found })
}

fn walk(root: &Path, found: &mut Found) -> Result<(), Error> {
    let mut leftovers = Vec::new();
    let is_data = |entry: &DirEntry| {
        if entry.depth() > 0 && is_leftover(entry.file_name()) {
            leftovers.push(entry.path().to_owned());
        }
        entry.depth() == 0 || !is_passed_over(entry.file_name(), Path::new(""))
    };
    for entry in WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_data) {
        let (path, about) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((about, entry)) => (entry.into_path(), about),
            Err(error) => {
                pass_over(root, &error, found)?;
                continue;
            }
        };
        if about.is_file() {
            found.files.push(listed(path, &about));
        } else if !about.is_dir() {
            let help = "it is read more than once, so save it to a file first";
            return Err(Error::in_file(&path, "not a regular file", help));
        }
    }
    found.passed_over.extend(leftovers);
    Ok(())
}

/// A link in a circle, a link to nothing and a file that has just gone hold no rows. What cannot be
/// looked at may hold some.
fn pass_over(root: &Path, error: &walkdir::Error, found: &mut Found) -> Result<(), Error> {
    let path = error.path().unwrap_or(root);
    let is_data = path.file_name().is_none_or(|name| !is_passed_over(name, Path::new("")));
    match error.io_error().map(std::io::Error::kind) {
        None => {}
        Some(_) if !is_data => {}
        Some(kind)
            if kind != ErrorKind::PermissionDenied && path.is_symlink() && !path.exists() =>
        {
            found.passed_over.push(path.to_owned())
        }
        Some(ErrorKind::NotFound) => {}
        Some(_) => return Err(Error::in_file(root, error, "mend the permissions")),
    }
    Ok(())
}

pub(super) fn listed(path: PathBuf, about: &Metadata) -> ListedFile {
    ListedFile {
        bytes: about.len(),
        version: xdl_storage::local_version(about),
        identity: Identity::Inode {
            device: about.dev(),
            inode: about.ino(),
            bytes: about.len(),
            modified_seconds: about.mtime(),
            modified_nanoseconds: about.mtime_nsec(),
        },
        ..ListedFile::at(path)
    }
}

fn matches(pattern: &Path) -> Result<Vec<PathBuf>, Error> {
    // The part that exists is taken literally, even if a folder has `[` in its name.
    let base = pattern.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(""));
    let rest = pattern.strip_prefix(base).expect("an ancestor");
    let escaped = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(rest);
    let invalid = |error: &dyn std::error::Error| Error::in_file(pattern, error, GLOB_HELP);
    let found = glob::glob(&escaped.to_string_lossy()).map_err(|error| invalid(&error))?;
    let mut found = found.collect::<Result<Vec<_>, _>>().map_err(|error| invalid(&error))?;
    found.retain(|path| path.iter().all(|name| !is_passed_over(name, pattern)));
    if found.is_empty() {
        let help = "a path in a model file starts at that file, and one on the command line at the working directory";
        return Err(Error::no_files(pattern, "no such file or folder", help));
    }
    Ok(found)
}
