//! What is stored under a URL, by the same rules as under a local path.

use std::path::{Path, PathBuf};

use xdl_storage::{File, Folder};

use super::formats::marker;
use super::found::Found;
use super::listed::{Identity, ListedFile};
use super::local::GLOB_HELP;
use super::names::{is_leftover, is_passed_over};
use crate::error::Error;

pub(super) fn find(url: &str) -> Result<Found, Error> {
    xdl_storage::refuse_signed(url)?;
    let base = match url.find(['*', '?', '[']) {
        Some(at) => url[..at].rsplit_once('/').map_or(url, |(base, _)| base),
        None => url,
    };
    // A glob in a bucket's name is refused here, like any other wrong name.
    let base = if base.ends_with(":/") { url } else { base };
    let pattern = url[base.len()..].trim_matches('/');
    let folder = Folder::open(base.as_ref())?;
    let glob = glob::Pattern::new(pattern)
        .map_err(|error| Error::in_file(url.as_ref(), error, GLOB_HELP))?;
    let by_folder =
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let matches = |within: &&Path| {
        *within == Path::new(pattern)
            || (!pattern.is_empty() && glob.matches_path_with(within, by_folder))
    };

    let mut found = Found { listed_folder: Some(base.into()), ..Found::default() };
    for (name, bytes, version) in folder.walk_versions()? {
        let path = folder.path(&name);
        if let Some((root, format)) = marker(&path) {
            found.markers.insert(root, format);
        }
        let within = Path::new(&name);
        let Some(root) = within.ancestors().filter(matches).last() else { continue };
        let is_hidden =
            |path: &Path| path.iter().any(|part| is_passed_over(part, pattern.as_ref()));
        let is_root_hidden = is_hidden(root);
        let root = Path::new(base).join(root);
        if !is_root_hidden && found.roots.last() != Some(&root) {
            found.roots.push(root);
        }
        // Some programs mark each folder with an empty object.
        let marks_folder = bytes == 0 && !name.ends_with(".parquet");
        if !marks_folder && !is_hidden(within) {
            found.files.push(listed(path, bytes, version));
        } else if !marks_folder && within.file_name().is_some_and(is_leftover) {
            found.passed_over.push(path);
        }
    }
    let may_be_object = !url.ends_with('/') && url.matches('/').count() > 2;
    if found.files.is_empty() && may_be_object && File::object_exists(url.as_ref())? {
        let file = File::open(url.as_ref())?;
        found.files.push(listed(url.into(), file.bytes, file.version));
    }
    Ok(found)
}

pub(super) fn listed(url: PathBuf, bytes: u64, version: String) -> ListedFile {
    let identity = Identity::Name(url.to_string_lossy().replacen("s3a:", "s3:", 1).into());
    ListedFile { bytes, version, identity, ..ListedFile::at(url) }
}
