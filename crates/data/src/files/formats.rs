//! Recognizes the folder of a Delta, Iceberg or Hudi table.

use std::path::{Path, PathBuf};

use xdl_storage::{Folder, is_url};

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

/// Asks storage whether a folder is a table. One that may not be listed is taken to be none.
pub(super) fn stored_format(folder: &Path) -> Option<Format> {
    let has = |(name, format): &(&str, Format)| {
        let log = folder.join(name);
        if !is_url(&log) && (*format != Format::Iceberg || !log.is_dir()) {
            return log.is_dir();
        }
        let names = Folder::open(&log).and_then(|log| log.list()).unwrap_or_default().0;
        names.iter().any(|name| *format != Format::Iceberg || is_iceberg_metadata(name))
    };
    MARKERS.into_iter().find(has).map(|(_, format)| format)
}
