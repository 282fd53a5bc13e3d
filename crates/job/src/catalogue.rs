//! The catalogue of a run: it is made of the training rows as the run begins, and then kept.

use std::sync::Arc;

use xdl_checkpoint::{Origin, RunFolder, find_origin};
use xdl_data::{Catalogue, CatalogueSource, Columns, Items, Plan, list_files};
use xdl_inference::{run_catalogue, store_catalogue, stored_items};
use xdl_spec::Model;

use crate::error::Error;
use crate::job::Job;
use crate::run_files::stored_plans;
use crate::stored_origin::open_origin;

/// Past this many rows, training does not wait for a catalogue that only `xdl recommend` would use.
const MOST_ROWS_FOR_UNNEEDED: u64 = 1 << 28;

/// The items of a warm start's checkpoint, so that a new day loses none. They go with their rows.
fn earlier_items(
    model: &Model,
    origin: &Origin,
    has_checkpoint: bool,
) -> Result<Option<Items>, Error> {
    let item = model.recommending().and_then(|task| task.item_feature());
    let table = item.map(|item| &model.tables[model.sparse[item].table].name);
    if table.is_some_and(|name| origin.added.contains(&format!("table {name}"))) {
        return Ok(None);
    }
    // A run that has a checkpoint goes on even if its origin has gone.
    let found =
        if has_checkpoint { find_origin(Some(origin))? } else { Some(open_origin(origin)?) };
    let Some(checkpoint) = found else { return Ok(None) };
    Ok(stored_items(&checkpoint, model)?)
}

fn make_catalogue(
    model: &Model,
    train: &Plan,
    earlier: Option<Items>,
) -> Result<Catalogue, xdl_data::Error> {
    let task = model.recommending().expect("only a retrieval task has items");
    let mut parts = Vec::from_iter(earlier);
    parts.push(Items::of_training_rows(model, train)?);
    let mut table_files = Vec::new();
    if let Some(table) = &task.candidate.items {
        let in_table = Items::of_table(table, &task.item_column(), &task.key("items"))?;
        if !parts.iter().any(|part| part.overlaps(&in_table)) {
            let error = model.error(&task.key("items"), "has none of the training rows' items");
            return Err(error.help("check its `key`, and that both spell the items alike").into());
        }
        parts.push(in_table);
        table_files = list_files(&table.files)?;
    }
    let catalogue = Catalogue::new(model, Items::combine(&parts)?)?;
    let train_files = train.all_listed();
    let has = |files: &[_], column: &str| {
        !files.is_empty() && Columns::named(&files[..1], &[column.to_owned()], "").is_ok()
    };
    catalogue.check_features(model, |own| has(&table_files, own), |own| has(&train_files, own))?;
    Ok(catalogue)
}

fn gets_catalogue(model: &Model, train: &Plan, has_fixed_rows: bool) -> bool {
    let is_quick = has_fixed_rows && train.rows() <= MOST_ROWS_FOR_UNNEEDED;
    model.recommending().is_some_and(|task| task.needs_catalogue() || is_quick)
}

/// The catalogue that a new run on these rows has, if any.
pub(crate) fn new_catalogue(
    model: &Model,
    train: &Arc<Plan>,
    has_fixed_rows: bool,
    earlier: Option<Items>,
) -> CatalogueSource {
    if !gets_catalogue(model, train, has_fixed_rows) {
        return CatalogueSource::default();
    }
    let train = train.clone();
    CatalogueSource::new(move |model| make_catalogue(model, &train, earlier.clone()))
}

impl Job {
    /// Has a run that goes on keep its catalogue, and writes a new run's into its folder.
    pub(crate) fn store_catalogue(&mut self, run: &RunFolder) -> Result<(), Error> {
        let earlier = stored_plans(run).ok().and_then(|plans| plans.catalogue);
        let has_checkpoint = !run.steps()?.is_empty();
        if earlier.is_some() && has_checkpoint {
            self.network.catalogue = run_catalogue(&run.root, earlier.as_ref());
            self.network.catalogue.get(&self.network.model)?;
            self.stored_catalogue = earlier;
            return Ok(());
        }
        let model = self.network.model.clone();
        let has_fixed_rows = self.source.has_fixed_rows();
        if !gets_catalogue(&model, &self.train, has_fixed_rows) {
            return Ok(());
        }
        let items_of = |origin| earlier_items(&model, origin, has_checkpoint);
        let inherited = self.origin.as_ref().map(items_of).transpose()?.flatten();
        let source = new_catalogue(&model, &self.train, has_fixed_rows, inherited);
        let is_needed = model.recommending().is_some_and(|task| task.needs_catalogue());
        match source.get(&model) {
            Ok(catalogue) => self.stored_catalogue = Some(store_catalogue(&run.root, catalogue)?),
            Err(error) if is_needed => return Err(error.into()),
            Err(error) => tracing::info!("`xdl recommend` will need --items: {error}"),
        }
        // The stored copy is what every other process reads.
        self.network.catalogue = run_catalogue(&run.root, self.stored_catalogue.as_ref());
        Ok(())
    }
}
