//! Which side tables a checkpoint scores with: its own copies, or newer files.

use std::path::PathBuf;
use std::sync::Arc;

use xdl_batch::id;
use xdl_checkpoint::{Checkpoint, Folder, SideTableCopy};
use xdl_data::{Joins, ListedFile, TableSource, TableSources};
use xdl_spec::{Lookup, Model};

use crate::Error;

/// A side table that is read from files, in place of the checkpoint's copy.
#[derive(Clone, Debug, PartialEq)]
pub struct LookupFiles {
    pub name: String,
    /// If there are none, those at the lookup's own `path`.
    pub files: Vec<String>,
}

/// Why a stored copy cannot be read.
pub(crate) fn as_data_error(error: xdl_checkpoint::Error) -> xdl_data::Error {
    match error {
        xdl_checkpoint::Error::Storage(error) => xdl_data::Error::Storage(error),
        error => xdl_data::Error::Data(error.to_string()),
    }
}

/// A stored copy, whose checksum is verified when it is first needed.
pub fn stored_source(
    table: &SideTableCopy,
    find: impl Fn(&SideTableCopy) -> Result<PathBuf, xdl_checkpoint::Error> + Send + Sync + 'static,
) -> TableSource {
    let table = table.clone();
    TableSource::deferred(table.digest.clone(), move || {
        Ok(vec![ListedFile::at(find(&table).map_err(as_data_error)?)])
    })
}

/// The checkpoint's own copies.
pub fn stored_sources(checkpoint: &Checkpoint) -> TableSources {
    let shared = Arc::new(checkpoint.clone());
    let source = |(name, table): (&String, &SideTableCopy)| {
        let checkpoint = shared.clone();
        (name.clone(), stored_source(table, move |table| checkpoint.side_table(table)))
    };
    checkpoint.manifest.lookups.iter().map(source).collect()
}

/// The files at the lookup's `path` while there are any, and otherwise `stored`.
fn newest_source(lookup: Lookup, stored: TableSource) -> TableSource {
    let digest = format!("{:016x}", id::of_bytes(format!("after {}", stored.digest).as_bytes()));
    TableSource::deferred(digest, move || {
        let entry = lookup.entry();
        match TableSource::listed(&lookup) {
            Err(xdl_data::Error::NoFiles(_)) => {
                tracing::info!(
                    "{entry}: {} is not there, so the checkpoint's copy is used",
                    lookup.files[0]
                );
                stored.files()
            }
            // The copy may be old, so it does not stand in for files that merely cannot be reached.
            Err(xdl_data::Error::Storage(error)) => {
                let copy = stored.files()?.remove(0).path;
                Err(xdl_data::Error::Data(format!(
                    "{entry}: {error}\n  note: to use the checkpoint's own copy, pass --lookup {}={}",
                    lookup.name,
                    copy.display()
                )))
            }
            listed => listed?.in_place_of(&stored, &lookup).files(),
        }
    })
}

/// Gives the model's lookups the `chosen` files, and returns the source of each table. A run's tables
/// for scoring only are those at their `path`, since they are meant to be the latest.
pub(crate) fn choose_sources(
    model: &mut Model,
    checkpoint: &Checkpoint,
    chosen: &[LookupFiles],
) -> Result<TableSources, Error> {
    let stored = stored_sources(checkpoint);
    let mut sources = stored.clone();
    let is_run = checkpoint.manifest.export.is_none();
    let is_latest = |lookup: &&Lookup| lookup.scoring_only || lookup.lists_seen_items();
    for lookup in model.lookups.iter().filter(is_latest).filter(|_| is_run) {
        if let Some(source) = sources.get_mut(&lookup.name) {
            *source = newest_source(lookup.clone(), source.clone());
        }
    }
    for LookupFiles { name, files } in chosen {
        let at = model.lookups.iter().position(|lookup| lookup.name == *name);
        let Some(at) = at.filter(|_| sources.contains_key(name)) else {
            let names: Vec<_> = sources.keys().collect();
            return Err(Error::Usage(format!(
                "the model has no lookup \"{name}\"\n  help: its lookups are {names:?}"
            )));
        };
        if !files.is_empty() {
            model.set_lookup_files(at, files.iter().map(|path| absolute(path)).collect());
        }
        let lookup = &model.lookups[at];
        let listed = TableSource::listed(lookup).map_err(Error::Data)?;
        sources.insert(name.clone(), listed.in_place_of(&stored[name], lookup));
    }
    Ok(sources)
}

fn absolute(path: &str) -> String {
    if path.contains("://") {
        return path.to_owned();
    }
    std::path::absolute(path).map_or(path.to_owned(), |path| path.to_string_lossy().into_owned())
}

/// Writes the columns of `source` that the lookup reads into a run's or an export's folder.
pub fn store_table(
    folder: &Folder,
    lookup: &Lookup,
    source: &TableSource,
) -> Result<SideTableCopy, Error> {
    SideTableCopy::write(folder, &source.digest, |path| {
        source.copy(lookup, &path).map_err(Error::Data)
    })
}

/// Logs what the lookups of `joins` have met since they were made.
pub fn report_lookups(joins: &Joins, rows: &str) {
    for (lookup, counts) in joins.counts() {
        let entry = lookup.entry();
        let Some(share) = counts.absent_share() else { continue };
        let message =
            format!("{entry}: {:.1}% of the keys in {rows} are not in the table", 100.0 * share);
        if xdl_checkpoint::is_nearly_all(share) && lookup.zero_if_absent.is_empty() {
            tracing::warn!(
                "{message}; check that both spell them alike, and that `on` names the right column"
            );
        } else {
            tracing::info!("{message}");
        }
    }
}
