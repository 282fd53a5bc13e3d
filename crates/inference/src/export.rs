//! `xdl export`: which checkpoint is copied, and where to.

use std::path::Path;
use std::sync::Arc;

use xdl_batch::Precision;
use xdl_checkpoint::{Checkpoint, Folder, Manifest};
use xdl_data::{Purpose, TableSources};
use xdl_kernels::Pool;

use crate::export_files::write_export;
use crate::side_tables::{LookupFiles, choose_sources, store_table};
use crate::stored_catalogue::{choose_catalogue, store_catalogue};
use crate::{Error, Network};

/// Copies the weights of the checkpoint that `path` stands for, and returns that and the copy.
/// `content` has more for the server towers, and `lookups` newer side tables. A failure leaves `output` empty.
pub fn export(
    path: &Path,
    output: &Path,
    precision: Precision,
    content: &[String],
    lookups: &[LookupFiles],
    pool: &Pool,
) -> Result<[Checkpoint; 2], Error> {
    let copy = |mut from: Checkpoint| {
        let _reading = from.mark_as_read();
        from.log_what_is_held_back(path);
        let mut network = Network::stored(&from)?;
        let sources = choose_sources(Arc::make_mut(&mut network.model), &from, lookups)?;
        let network = network.with_side_tables(&sources);
        if let Some(rounded) = from.manifest.export.filter(|&rounded| rounded != Precision::F32) {
            return Err(Error::Usage(format!(
                "{} has already been rounded to {}\n  help: export from the run's own checkpoint",
                from.folder,
                rounded.name()
            )));
        }
        let content = network.added_content(content)?;
        let folder = Folder::create(output)?;
        if folder.list()? != Default::default() {
            return Err(Error::Usage(format!(
                "{folder} is not empty\n  help: choose a new --output, or remove it"
            )));
        }
        let towers = network.tower_outputs(pool, &from, &content)?;
        let written = copy_side_tables(&network, &folder, &mut from.manifest)
            .and_then(|()| copy_catalogue(&network, &folder, &mut from))
            .and_then(|()| Ok(write_export(&network, pool, &from, &folder, precision, towers)?));
        match written {
            Ok(manifest) => Ok([from, Checkpoint { folder, manifest }]),
            Err(error) => {
                // The first failure is the one to report.
                let _ = folder.sweep(|_| false);
                Err(error)
            }
        }
    };
    Checkpoint::load(path, copy, Error::is_damage)
}

/// Copies the catalogue of `from` into `folder`, and names that copy in its manifest.
fn copy_catalogue(network: &Network, folder: &Folder, from: &mut Checkpoint) -> Result<(), Error> {
    let source = choose_catalogue(from, &[]);
    if source.exists() {
        let catalogue = source.get(&network.model).map_err(Error::Data)?;
        from.manifest.catalogue = Some(store_catalogue(folder, catalogue)?);
    }
    Ok(())
}

/// Copies the network's side tables into `folder`, and lists them in the `manifest` that the export
/// begins from. Each is loaded first, so that an export holds none that scoring would refuse.
fn copy_side_tables(
    network: &Network,
    folder: &Folder,
    manifest: &mut Manifest,
) -> Result<(), Error> {
    let sources = network.joins.sources();
    if sources.is_empty() {
        return Ok(());
    }
    // From here on they must stay the files that were checked.
    let mut pinned = TableSources::new();
    for (name, source) in sources {
        pinned.insert(name, source.pinned().map_err(Error::Data)?);
    }
    let network = network.clone().with_side_tables(&pinned);
    network.encoder(Purpose::Score).load_side_tables().map_err(Error::Data)?;
    for lookup in &network.model.lookups {
        let Some(source) = pinned.get(&lookup.name) else { continue };
        let mut table = store_table(folder, lookup, source)?;
        table.stats.absent_share = manifest.lookups[&lookup.name].stats.absent_share;
        manifest.lookups.insert(lookup.name.clone(), table);
    }
    manifest.model = network.model.to_toml();
    Ok(())
}
