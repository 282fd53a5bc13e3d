//! Recognizes the folder of a Delta, Iceberg or Hudi table.

use std::path::{Path, PathBuf};

use xdl_storage::{Error, Folder, is_url};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Delta,
    Iceberg,
    Hudi,
}

/// The folder in a table's root that shows its format.
const MARKERS: [(&str, Format); 3] =
    [("_delta_log", Format::Delta), (".hoodie", Format::Hudi), ("metadata", Format::Iceberg)];

fn is_iceberg_metadata(name: &str) -> bool {
    name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")
}

/// The root and the format of the table whose log `object` is part of, if it is.
pub(super) fn marker(object: &Path) -> Option<(PathBuf, Format)> {
    let folder = object.parent()?;
    let (_, format) = MARKERS.into_iter().find(|(name, _)| folder.ends_with(name))?;
    let is_log = format != Format::Iceberg || is_iceberg_metadata(object.to_str()?);
    is_log.then_some((folder.parent()?.to_owned(), format))
}

/// Credentials often reach only the data's own prefix, so a refusal means no names. An outage does not.
fn unless_refused(listing: Result<Vec<String>, Error>) -> Result<Vec<String>, Error> {
    match listing {
        Err(error) if !error.is_transient() => Ok(Vec::new()),
        listing => listing,
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>, Error> {
    unless_refused(Folder::open(folder).and_then(|folder| folder.list()).map(|(names, _)| names))
}

/// Asks storage whether a folder is a table.
pub(super) fn stored_format(folder: &Path) -> Result<Option<Format>, Error> {
    for (name, format) in MARKERS {
        let log = folder.join(name);
        let is_table = match format {
            _ if !is_url(&log) && !log.is_dir() => false,
            Format::Iceberg => names_in(&log)?.iter().any(|name| is_iceberg_metadata(name)),
            Format::Delta | Format::Hudi => !is_url(&log) || !names_in(&log)?.is_empty(),
        };
        if is_table {
            return Ok(Some(format));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_does_not_show_that_a_folder_is_no_table() {
        let failure = |is_transient| Error::Failed {
            action: "list",
            path: "s3://lab/table/_delta_log".into(),
            reason: String::new(),
            help: "",
            is_transient,
        };
        assert!(unless_refused(Err(failure(false))).unwrap().is_empty());
        assert!(unless_refused(Err(failure(true))).is_err());
    }
}
