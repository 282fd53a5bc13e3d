//! The tables that `xdl sequences` has left beside its output, as lookups for scoring.

use std::path::Path;

use xdl_data::ListedFile;
use xdl_spec::{HISTORY_PREFIX, Lookup};

use super::split::absolute;
use crate::Error;
use crate::latest_state::{AS_OF, LATEST_FOLDER, LatestState, LatestTable};

pub(super) struct Latest {
    pub state: LatestState,
    /// Each lists all the columns of its table that the data has.
    pub lookups: Vec<Lookup>,
    /// Its columns are the items that a user has met, and their times.
    pub seen: Option<Lookup>,
}

/// Whether data with these columns may be what `xdl sequences` wrote with this state.
fn fits(state: &LatestState, names: &[String]) -> bool {
    let has_history = |column: &String| names.contains(&format!("{HISTORY_PREFIX}{column}"));
    names.contains(&state.by)
        && names.contains(&state.time)
        && state.columns.iter().any(has_history)
}

impl Latest {
    /// The state that lies beside all the training `files`, whose columns are `names`.
    pub fn find(files: &[ListedFile], names: &[String]) -> Result<Option<Latest>, Error> {
        let Some(parent) = files.first().and_then(|file| file.path.parent()) else {
            return Ok(None);
        };
        let are_together = files.iter().all(|file| file.path.parent() == Some(parent));
        let has_histories = names.iter().any(|name| name.starts_with(HISTORY_PREFIX));
        if !are_together || !has_histories {
            return Ok(None);
        }
        let folder = parent.join(LATEST_FOLDER);
        let Some(state) = LatestState::read(&folder)?.filter(|state| fits(state, names)) else {
            return Ok(None);
        };
        let lookups = lookups(&state, &folder, names);
        let seen = state.seen.as_ref().map(|table| Lookup {
            name: "seen".into(),
            files: files_of(table, &folder),
            key: table.key.clone(),
            on: table.key.clone(),
            columns: Some(table.columns.clone()),
            ..Lookup::default()
        });
        Ok(Some(Latest { state, lookups, seen }))
    }
}

fn files_of(table: &LatestTable, folder: &Path) -> Vec<String> {
    vec![absolute(&folder.join(&table.file).to_string_lossy().into_owned())]
}

fn lookups(state: &LatestState, folder: &Path, names: &[String]) -> Vec<Lookup> {
    let in_data = |columns: &[String]| -> Vec<String> {
        columns.iter().filter(|column| names.contains(column)).cloned().collect()
    };
    let mut lookups = Vec::new();
    for table in state.tables.iter().filter(|table| in_data(&table.key) == table.key) {
        lookups.push(Lookup {
            name: table.name.clone(),
            files: files_of(table, folder),
            key: table.key.clone(),
            on: table.key.clone(),
            columns: Some(in_data(&table.columns)),
            zero_if_absent: in_data(&table.counts),
            time: Some(state.time.clone()),
            as_of: Some(AS_OF.into()),
            scoring_only: true,
            ..Lookup::default()
        });
    }
    lookups
}
