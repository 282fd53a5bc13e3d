//! `xdl export`: which checkpoint is copied, and where to.

use std::path::Path;

use xdl_batch::Precision;
use xdl_checkpoint::{Checkpoint, Folder};
use xdl_kernels::Pool;

use crate::export_files::write_export;
use crate::{Error, Network};

/// Copies the weights of the checkpoint that `path` stands for, and returns that and the copy.
/// `content` has more for the server towers. A failure leaves `output` empty.
pub fn export(
    path: &Path,
    output: &Path,
    precision: Precision,
    content: &[String],
    pool: &Pool,
) -> Result<[Checkpoint; 2], Error> {
    let copy = |from: Checkpoint| {
        let _reading = from.mark_as_read();
        let network = Network::stored(&from)?;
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
        match write_export(&network, pool, &from, &folder, precision, towers) {
            Ok(manifest) => Ok([from, Checkpoint { folder, manifest }]),
            Err(error) => {
                // The first failure is the one to report.
                let _ = folder.sweep(|_| false);
                Err(error.into())
            }
        }
    };
    Checkpoint::load(path, copy, Error::is_damage)
}
