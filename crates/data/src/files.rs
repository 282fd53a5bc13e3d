//! Which files a list of paths means.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use walkdir::WalkDir;

use crate::Error;

/// Each of `paths` is a file, a folder or a glob, whose files come in name order.
pub fn list_files(paths: &[String]) -> Result<Vec<PathBuf>, Error> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for text in paths {
        let path = Path::new(text);
        if text.contains("://") {
            return Err(Error::new(
                format!("{text}: only local files can be read"),
                "copy the data to a local folder, or mount it",
            ));
        }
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
                        "Parquet is read from its end, so save it to a file first",
                    ));
                }
            }
        }
        if found.is_empty() {
            return Err(Error::in_file(
                path,
                "holds no data files",
                "names that start with `_` or `.` are skipped",
            ));
        }
        files.extend(found.into_iter().filter(|file| seen.insert(file.clone())));
    }
    Ok(files)
}

fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'_' | b'.', ..])
}

fn matches(pattern: &Path) -> Result<Vec<PathBuf>, Error> {
    // The part that exists is taken literally, even if a folder has `[` in its name.
    let base = pattern.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(""));
    let rest = pattern.strip_prefix(base).expect("an ancestor");
    let escaped = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(rest);
    let invalid = |error: &dyn std::error::Error| {
        Error::in_file(pattern, error, "a glob may hold `*`, `**`, `?` and `[a-z]`")
    };
    let found = glob::glob(&escaped.to_string_lossy()).map_err(|error| invalid(&error))?;
    let mut found = found.collect::<Result<Vec<_>, _>>().map_err(|error| invalid(&error))?;
    let named = |name: &OsStr| pattern.iter().any(|part| part == name);
    found.retain(|path| path.iter().all(|name| !is_hidden(name) || named(name)));
    if found.is_empty() {
        let help = "a path in a model file starts at that file, and one on the command line at the working directory";
        return Err(Error::in_file(pattern, "no such file or folder", help));
    }
    Ok(found)
}

/// The columns that `key=value` folders give a file, innermost first. `None` is a null.
pub(crate) fn partition_values(file: &Path) -> impl Iterator<Item = (String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // However the path was typed, so that training and scoring find the same columns.
    let file = std::path::absolute(file).unwrap_or_default();
    let folders = file.iter().rev().skip(1).filter_map(|name| name.to_str()?.split_once('='));
    folders
        .map(move |(key, value)| {
            (decode(key), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value)))
        })
        .collect::<Vec<_>>()
        .into_iter()
}
