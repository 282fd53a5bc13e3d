//! `OUTPUT/_sequences/rows.json`: what the rows for next-item training beside it were made from.

use std::path::Path;

use serde::{Deserialize, Serialize};
use xdl_spec::SEQUENCES_DESCRIPTION;
use xdl_storage::Folder;

use crate::Error;

/// 1 in the rows that are targets, and 0 in negatives and in events that fail `--when`.
pub(crate) const TARGET_COLUMN: &str = "_is_target";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NextItemRows {
    pub by: String,
    pub time: String,
    pub columns: Vec<String>,
    pub max_length: usize,
    /// A column of 0 and 1, which is 0 only in rows that are no targets.
    pub weight_column: Option<String>,
}

impl NextItemRows {
    /// `folder` is `OUTPUT/_sequences`, as a path or a URL. `None` if it has no rows, or is not there.
    pub fn read(folder: &Path) -> Result<Option<NextItemRows>, Error> {
        if !xdl_storage::is_url(folder) && !folder.is_dir() {
            return Ok(None);
        }
        let folder = Folder::open(folder)?;
        let Some(bytes) = folder.read(SEQUENCES_DESCRIPTION)? else { return Ok(None) };
        serde_json::from_slice(&bytes).map(Some).map_err(|error| {
            Error::input(
                format!("{} is damaged: {error}", folder.path(SEQUENCES_DESCRIPTION).display()),
                "run `xdl sequences` again",
            )
        })
    }

    pub fn write(&self, folder: &Folder) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(self).expect("it holds plain values");
        Ok(folder.write(SEQUENCES_DESCRIPTION, text + "\n")?)
    }
}
