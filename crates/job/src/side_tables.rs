//! The side tables of a run: which files they are, and the run's copies of them.
//!
//! A run keeps the tables that it began with, so that a resume gives the same weights whatever has
//! become of their files. Only a run that follows its data takes the newest, as it starts and between
//! its rounds.

use xdl_checkpoint::{RunFolder, SideTableCopies};
use xdl_data::{Joins, TableSource, TableSources, TrainingRows};
use xdl_inference::{store_table, stored_source};
use xdl_spec::{Lookup, Model};

use crate::error::Error;

/// The side tables that a run has stored.
#[derive(Clone, Copy)]
pub(crate) struct KeptTables<'a> {
    pub run: &'a RunFolder,
    pub tables: &'a SideTableCopies,
    /// The model that they were stored for.
    pub model: &'a Model,
}

impl KeptTables<'_> {
    /// `None` if the run has no copy with the columns that the lookup reads.
    fn source(&self, lookup: &Lookup) -> Option<TableSource> {
        let stored = self.model.lookups.iter().find(|stored| stored.name == lookup.name)?;
        if stored.table_columns() != lookup.table_columns() {
            return None;
        }
        let folder = self.run.root.clone();
        Some(stored_source(self.tables.get(&lookup.name)?, move |table| table.find_in(&folder)))
    }

    pub fn sources(&self, model: &Model) -> TableSources {
        let source = |lookup: &Lookup| Some((lookup.name.clone(), self.source(lookup)?));
        model.lookups.iter().filter_map(source).collect()
    }
}

/// The source of each lookup that the model uses. `kept` are those of a run that goes on.
pub(crate) fn find_sources(model: &Model, kept: Option<KeptTables>) -> Result<TableSources, Error> {
    let mut sources = TableSources::new();
    for lookup in model.lookups.iter().filter(|lookup| !lookup.is_unused()) {
        let now = TableSource::at_path(lookup);
        let source = match kept.and_then(|kept| kept.source(lookup)) {
            None => now.map_err(|error| {
                Error::at_key(model, &format!("{}.path", lookup.entry()), error)
            })?,
            Some(stored) => match now {
                Ok(now) if now.digest == stored.digest => now,
                Ok(now) if model.data.follow => now.in_place_of(&stored, lookup),
                _ => {
                    say_kept(lookup);
                    stored
                }
            },
        };
        sources.insert(lookup.name.clone(), source);
    }
    Ok(sources)
}

fn say_kept(lookup: &Lookup) {
    if !lookup.scoring_only {
        tracing::warn!(
            "{}: {} is not the table that the run began with, and the run keeps its own copy; to train on the new one, choose a new --output",
            lookup.entry(),
            lookup.files.join(", ")
        );
    }
}

/// The sources of the lookups that are, or are not, for scoring only.
pub(crate) fn only(sources: &TableSources, model: &Model, scoring_only: bool) -> TableSources {
    let lookups = model.lookups.iter().filter(|lookup| lookup.scoring_only == scoring_only);
    lookups
        .filter_map(|lookup| Some((lookup.name.clone(), sources.get(&lookup.name)?.clone())))
        .collect()
}

/// Finds a value that scoring could not read, and a latest state that does not go with the training
/// rows. Training never holds these tables in memory.
pub(crate) fn check_scoring_tables(
    model: &Model,
    sources: &TableSources,
    rows: TrainingRows,
) -> Result<(), Error> {
    let sources = only(sources, model, true);
    if let TrainingRows::Files(files) = rows {
        for lookup in &model.lookups {
            let Some(source) = sources.get(&lookup.name) else { continue };
            for file in files.first().into_iter().chain(files.last()) {
                source.check_state_of(lookup, file)?;
            }
        }
    }
    Ok(Joins::new(model).with_tables(&sources, &Joins::default()).check_values()?)
}

/// Copies the tables into the run's folder, but for those that it holds whole among `earlier`.
pub(crate) fn store_tables(
    model: &Model,
    sources: &TableSources,
    run: &RunFolder,
    earlier: &SideTableCopies,
) -> Result<SideTableCopies, Error> {
    let mut tables = SideTableCopies::new();
    for lookup in &model.lookups {
        let Some(source) = sources.get(&lookup.name) else { continue };
        let known =
            tables.values().chain(earlier.values()).find(|table| table.digest == source.digest);
        let table = match known.filter(|table| table.find_in(&run.root).is_ok()) {
            Some(table) => table.clone(),
            None => store_table(&run.root, lookup, source)?,
        };
        tables.insert(lookup.name.clone(), table);
    }
    Ok(tables)
}
