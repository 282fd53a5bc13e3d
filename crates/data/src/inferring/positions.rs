//! Which positions a next-item model learns. In rows for each event, a history holds the items of
//! other rows: to learn those would repeat old events, and train on the ones that are held out.

use xdl_spec::{CONTINUES_COLUMN, Model, Positions, SEQUENCES_DESCRIPTION, SEQUENCES_FOLDER};
use xdl_storage::Folder;

use super::label_checks::TrainingRows;
use crate::error::Error;
use crate::files::ListedFile;
use crate::reading::Footer;

/// Whether `xdl sequences` has written the file with a row for each event.
fn is_of_events(file: &ListedFile) -> bool {
    let windows = file.path.with_file_name(SEQUENCES_FOLDER);
    let description = Folder::open(&windows).and_then(|folder| folder.read(SEQUENCES_DESCRIPTION));
    description.is_ok_and(|found| found.is_some())
}

pub fn inherit_positions(model: &mut Model, stored: &Model) {
    if let Some(positions) = stored.recommending().and_then(|task| task.candidate.positions) {
        model.settle_positions(positions);
    }
}

/// `resumed` is the model of the run that goes on, which has settled this.
pub fn infer_positions(
    model: &mut Model,
    data: TrainingRows,
    resumed: Option<&Model>,
) -> Result<(), Error> {
    if let Some(stored) = resumed {
        inherit_positions(model, stored);
    }
    let Some(task) = model.recommending() else { return Ok(()) };
    let TrainingRows::Files(files @ [first, ..]) = data else { return Ok(()) };
    if !task.predicts_next_item() || task.candidate.positions.is_some() {
        return Ok(());
    }
    let mut by_folder = files.chunk_by(|a, b| a.path.parent() == b.path.parent());
    if by_folder.any(|own| is_of_events(&own[0])) {
        tracing::info!(
            "these rows are single events, so only each one's own item is learnt; {SEQUENCES_FOLDER}/train.parquet beside them is quicker"
        );
        model.settle_positions(Positions::Last);
    } else if model.data.holdout.is_none() || Footer::open(first)?.has(CONTINUES_COLUMN) {
        model.settle_positions(Positions::All);
    } else {
        let message = "missing, and a held-out row's item may be in the history of a training row";
        let help = "set it to \"last\" if each event has a row, or to \"all\" if each user has one";
        return Err(model.error(&task.key("positions"), message).help(help).into());
    }
    Ok(())
}
