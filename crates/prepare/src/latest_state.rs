//! `OUTPUT/_latest/state.json`: what `xdl sequences` was asked for, and the tables that it left there.

use std::path::Path;

use serde::{Deserialize, Serialize};
pub(crate) use xdl_spec::LATEST_FOLDER;
use xdl_storage::Folder;

use crate::Error;

pub(crate) const STATE_FILE: &str = "state.json";
/// The column of every table that holds the time of the newest event that each row has seen.
pub(crate) const AS_OF: &str = "as_of";
pub(crate) const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LatestState {
    pub format: u32,
    /// How many rows the log has had, those of updates included.
    pub log_rows: u64,
    pub by: String,
    pub time: String,
    pub columns: Vec<String>,
    pub when: Option<String>,
    pub max_length: usize,
    pub counts: bool,
    /// With `counts`, the window of popularity, as `--recent` spells it.
    pub recent: Option<String>,
    /// How many of the time column's units a second has, if that is known.
    pub per_second: Option<u32>,
    /// Whether the time column holds dates' digits, such as 20240301.
    pub has_digits: bool,
    /// If the first run drew negatives.
    pub negatives: Option<NegativeColumns>,
    pub tables: Vec<LatestTable>,
    /// The table of all that each user has met. It adds no column to the rows, and an older state has none.
    #[serde(default)]
    pub seen: Option<LatestTable>,
}

/// What a negative holds in the columns other than the user, the time and the item. One day has too few
/// events to find that out again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NegativeColumns {
    pub item: Vec<String>,
    pub context: Vec<String>,
    pub blank: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LatestTable {
    pub name: String,
    /// Its name within the folder.
    pub file: String,
    pub key: Vec<String>,
    /// All but the key and `as_of`.
    pub columns: Vec<String>,
    /// Those of `columns` that are 0 for an absent key. The others are null or empty.
    pub counts: Vec<String>,
}

/// What every format begins with.
#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl LatestState {
    /// `folder` is `OUTPUT/_latest`, as a path or a URL. `None` if it has no state, or is not there.
    pub fn read(folder: &Path) -> Result<Option<LatestState>, Error> {
        if !xdl_storage::is_url(folder) && !folder.is_dir() {
            return Ok(None);
        }
        let folder = Folder::open(folder)?;
        let Some(bytes) = folder.read(STATE_FILE)? else {
            return Ok(None);
        };
        let path = folder.path(STATE_FILE);
        let damaged = |error: serde_json::Error| {
            Error::input(
                format!("{} is damaged: {error}", path.display()),
                "run `xdl sequences` on the whole log again",
            )
        };
        let Header { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format > FORMAT {
            return Err(Error::input(
                format!(
                    "{} has format {format}, and this xdl reads formats up to {FORMAT}",
                    path.display()
                ),
                "upgrade xdl",
            ));
        }
        let state: LatestState = serde_json::from_slice(&bytes).map_err(damaged)?;
        if state.columns.is_empty() || state.tables.is_empty() || state.max_length == 0 {
            return Err(damaged(serde::de::Error::custom("it describes no histories")));
        }
        Ok(Some(state))
    }
}
