//! Which catalogue a checkpoint scores with: its own copy, or that with a newer table of items.

use std::path::PathBuf;

use xdl_checkpoint::{Checkpoint, Folder, SideTableCopy};
use xdl_data::{Catalogue, CatalogueSource, Columns, Items, list_files};
use xdl_spec::{ItemFiles, Model};

use crate::Error;
use crate::side_tables::as_data_error;

/// The items of a copy that has been sought.
fn read_copy(
    found: Result<PathBuf, xdl_checkpoint::Error>,
    model: &Model,
) -> Result<Items, xdl_data::Error> {
    let task = model.recommending().expect("only a retrieval task has items");
    Items::stored(&found.map_err(as_data_error)?, &task.item_column())
}

/// The items that a checkpoint has stored, as `model` spells them.
pub fn stored_items(
    checkpoint: &Checkpoint,
    model: &Model,
) -> Result<Option<Items>, xdl_data::Error> {
    let copy = checkpoint.manifest.catalogue.as_ref();
    copy.map(|copy| read_copy(checkpoint.side_table(copy), model)).transpose()
}

/// The copy in a run's folder.
pub fn run_catalogue(folder: &Folder, copy: Option<&SideTableCopy>) -> CatalogueSource {
    let Some(copy) = copy.cloned() else { return CatalogueSource::default() };
    let folder = folder.clone();
    CatalogueSource::new(move |model| {
        Catalogue::new(model, read_copy(copy.find_in(&folder), model)?)
    })
}

/// The checkpoint's own copy. With `offered` files, only their items are recommended.
pub(crate) fn choose_catalogue(checkpoint: &Checkpoint, offered: &[String]) -> CatalogueSource {
    if checkpoint.manifest.catalogue.is_none() && offered.is_empty() {
        return CatalogueSource::default();
    }
    let checkpoint = checkpoint.clone();
    let files = offered.to_vec();
    CatalogueSource::new(move |model| {
        let stored = stored_items(&checkpoint, model)?;
        if files.is_empty() {
            return Catalogue::new(model, stored.expect("the manifest names a copy"));
        }
        let task = model.recommending().expect("only a retrieval task has items");
        // The table may have the task's key, or else the data's name for the item.
        let listed = list_files(&files)?;
        let has = |key: &String| Columns::named(&listed, std::slice::from_ref(key), "").is_ok();
        let key = task.candidate.items.as_ref().and_then(|own| own.key.clone()).filter(has);
        let table = ItemFiles { files: files.clone(), key };
        Catalogue::offering(model, stored, Items::of_table(&table, &task.item_column(), "--items")?)
    })
}

/// Writes a catalogue into a run's or an export's folder.
pub fn store_catalogue(folder: &Folder, catalogue: &Catalogue) -> Result<SideTableCopy, Error> {
    let pairs = catalogue.ids().iter().zip(catalogue.counts());
    let digest = pairs.fold(0, |sum, (&id, &count)| xdl_batch::id::of_pair(sum ^ count, id));
    SideTableCopy::write(folder, &format!("{digest:016x}"), |path| {
        catalogue.items().write(&path).map_err(Error::Data)
    })
}
