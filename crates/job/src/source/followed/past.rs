//! What a followed run takes to have been learnt when it is a warm start from another run.

use std::path::{Path, PathBuf};

use xdl_checkpoint::Checkpoint;
use xdl_data::{Ledger, ListedFile, without_files};
use xdl_inference::Network;
use xdl_spec::Model;

use super::listing::new_files;
use super::position::stored_ledger;
use crate::error::Error;
use crate::run_files::stored_plans;

pub(super) fn inherited_ledger(model: &Model, origin: &Checkpoint) -> Result<Ledger, Error> {
    let theirs = Network::stored_model(origin)?;
    let mut ledger = if theirs.data.follow {
        stored_ledger(origin)?
    } else {
        ledger_of_epochs(origin).unwrap_or_default()
    };
    if theirs.data.follow && origin.followed_part().is_none() {
        refuse_unknown_past(model, &theirs, origin, &ledger)?;
    }
    ledger.begin_new_run();
    Ok(ledger)
}

/// The training files of a run that has been through them, if its folder is there to name them.
fn ledger_of_epochs(origin: &Checkpoint) -> Option<Ledger> {
    if origin.manifest.cursor.epoch == 0 {
        return None;
    }
    Some(Ledger::of_plan(&stored_plans(&origin.run().ok()?).ok()?.train))
}

fn all_files(model: &Model) -> Vec<ListedFile> {
    new_files(model, &mut Ledger::for_listing()).new
}

/// Checkpoint format 1 knows files only by their paths, and its exports not at all.
fn refuse_unknown_past(
    model: &Model,
    theirs: &Model,
    origin: &Checkpoint,
    ledger: &Ledger,
) -> Result<(), Error> {
    let ours = all_files(model);
    let former_paths = |file: &ListedFile| -> Vec<PathBuf> {
        let folders = model.data.train.iter().zip(&theirs.data.train);
        let former = |(now, then): (&String, &String)| {
            Some(Path::new(then).join(file.path.strip_prefix(now).ok()?))
        };
        folders.filter_map(former).collect()
    };
    let help = if origin.manifest.followed.is_none() {
        let has_none_of_theirs = without_files(&ours, &all_files(theirs)).len() == ours.len();
        if has_none_of_theirs {
            return Ok(());
        }
        "start from its run, or export that again; or follow a folder of new files only".into()
    } else if ledger.has_only_path_of(ours.iter().flat_map(former_paths)) {
        let then = &theirs.data.train[0];
        format!("move them back to {then}; or if they are other files, make an empty folder there")
    } else {
        return Ok(());
    };
    let message = format!("{} does not show which of these files it has learnt", origin.folder);
    Err(model.error("train.init_from", message).help(help).into())
}
