//! Which files a list of paths means.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use walkdir::WalkDir;

use xdl_storage::{File, Folder, is_url};

use crate::Error;
use crate::reader::Footer;

const GLOB_HELP: &str = "a glob may hold `*`, `**`, `?` and `[a-z]`";

/// Each of `paths` is a file, a folder or a glob, local or a URL, whose files come in name order.
pub fn list_files(paths: &[String]) -> Result<Vec<PathBuf>, Error> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for text in paths {
        let path = Path::new(text);
        let found = if is_url(path) { objects(text)? } else { local_files(path)? };
        if found.is_empty() {
            return Err(Error::no_files(
                path,
                "holds no data files",
                "check its spelling; names that start with `_` or `.` are skipped",
            ));
        }
        files.extend(found.into_iter().filter(|file| seen.insert(file.clone())));
    }
    Ok(files)
}

/// The rows of a file whose writer has finished it, which shows in its footer. Otherwise, why it
/// seems unfinished.
pub fn finished_rows(path: &Path) -> Result<u64, Error> {
    // What copying programs call a file until they rename it.
    const INTERIM: [&str; 6] = ["tmp", "part", "partial", "inprogress", "crdownload", "_COPYING_"];
    if path
        .extension()
        .is_some_and(|ending| INTERIM.iter().any(|interim| ending.eq_ignore_ascii_case(interim)))
    {
        return Err(Error::in_file(path, "has the name of an unfinished copy", "rename it"));
    }
    Ok(Footer::open(path)?.rows())
}

/// What a URL means, by the same rules as a local path.
fn objects(url: &str) -> Result<Vec<PathBuf>, Error> {
    xdl_storage::refuse_signed(url)?;
    let base = match url.find(['*', '?', '[']) {
        Some(at) => url[..at].rsplit_once('/').map_or(url, |(base, _)| base),
        None => url,
    };
    // A glob in a bucket's name is refused here, like any other wrong name.
    let base = if base.ends_with(":/") { url } else { base };
    let pattern = url[base.len()..].trim_matches('/');
    let (folder, glob) = (Folder::open(base.as_ref())?, glob::Pattern::new(pattern));
    let glob = glob.map_err(|error| Error::in_file(url.as_ref(), error, GLOB_HELP))?;
    let by_folder =
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let is_wanted = |(name, bytes): &(String, u64)| {
        let (path, named) =
            (Path::new(name), |part: &OsStr| Path::new(pattern).iter().any(|own| own == part));
        // Some programs mark each folder with an empty object.
        let is_marker = *bytes == 0 && !name.ends_with(".parquet");
        let matches = |within: &Path| {
            within == Path::new(pattern)
                || (!pattern.is_empty() && glob.matches_path_with(within, by_folder))
        };
        !is_marker
            && path.ancestors().any(matches)
            && path.iter().all(|part| !is_hidden(part) || named(part))
    };
    let mut found: Vec<_> =
        folder.walk()?.into_iter().filter(is_wanted).map(|(name, _)| folder.path(&name)).collect();
    found.sort_unstable();
    if found.is_empty()
        && !url.ends_with('/')
        && url.matches('/').count() > 2
        && File::object_exists(url.as_ref())?
    {
        found.push(url.into());
    }
    Ok(found)
}

fn local_files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut found = Vec::new();
    for root in if path.exists() { vec![path.to_owned()] } else { matches(path)? } {
        let visible =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !is_hidden(entry.file_name());
        for entry in WalkDir::new(&root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(visible)
        {
            let entry = entry.map_err(|error| {
                Error::in_file(&root, error, "mend the link or the permissions")
            })?;
            if entry.file_type().is_file() {
                found.push(entry.into_path());
            } else if !entry.file_type().is_dir() {
                return Err(Error::in_file(
                    entry.path(),
                    "not a regular file",
                    "it is read more than once, so save it to a file first",
                ));
            }
        }
    }
    Ok(found)
}

fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'_' | b'.', ..])
}

fn matches(pattern: &Path) -> Result<Vec<PathBuf>, Error> {
    // The part that exists is taken literally, even if a folder has `[` in its name.
    let base = pattern.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(""));
    let rest = pattern.strip_prefix(base).expect("an ancestor");
    let escaped = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(rest);
    let invalid = |error: &dyn std::error::Error| Error::in_file(pattern, error, GLOB_HELP);
    let found = glob::glob(&escaped.to_string_lossy()).map_err(|error| invalid(&error))?;
    let mut found = found.collect::<Result<Vec<_>, _>>().map_err(|error| invalid(&error))?;
    let named = |name: &OsStr| pattern.iter().any(|part| part == name);
    found.retain(|path| path.iter().all(|name| !is_hidden(name) || named(name)));
    if found.is_empty() {
        let help = "a path in a model file starts at that file, and one on the command line at the working directory";
        return Err(Error::no_files(pattern, "no such file or folder", help));
    }
    Ok(found)
}

/// The columns that `key=value` folders give a file, innermost first. `None` is a null.
pub(crate) fn partition_values(file: &Path) -> impl Iterator<Item = (String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // However the path was typed, so that training and scoring find the same columns.
    let file =
        if is_url(file) { file.to_owned() } else { std::path::absolute(file).unwrap_or_default() };
    let folders = file.iter().rev().skip(1).filter_map(|name| name.to_str()?.split_once('='));
    folders
        .map(move |(key, value)| {
            (decode(key), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value)))
        })
        .collect::<Vec<_>>()
        .into_iter()
}
