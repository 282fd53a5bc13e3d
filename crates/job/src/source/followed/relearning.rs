//! Whether a followed Delta table's log can still give just the rows that a rollback is to learn again.

use std::collections::HashSet;
use std::path::Path;

use xdl_checkpoint::Portion;
use xdl_data::{Ledger, ListedFile, Listing, list_files};
use xdl_spec::Model;

use super::listing::{first_line, is_serious, new_files};
use super::past::inherited_ledger;
use super::position::stored_ledger;
use crate::error::Error;
use crate::source::relearning::Undone;

fn paths_of(files: &[ListedFile]) -> HashSet<&Path> {
    files.iter().map(|file| file.path.as_path()).collect()
}

fn ledger_after(model: &Model, undone: &Undone) -> Result<Ledger, Error> {
    let mut ledger = match (undone.target, undone.origin) {
        (Some(target), _) => stored_ledger(target)?,
        (None, Some(origin)) => inherited_ledger(model, origin)?,
        (None, None) => Ledger::default(),
    };
    ledger.left_out = undone.left_out.iter().filter_map(|own| Some(own.path()?.into())).collect();
    Ok(ledger)
}

pub(super) fn check_logs(model: &Model, undone: &Undone) -> Result<(), Error> {
    let mut live = list_files(&model.data.train).unwrap_or_default();
    live.retain(|file| file.table().is_some());
    if live.is_empty() {
        return Ok(());
    }
    let mut ledger = ledger_after(model, undone)?;
    let begins_anew = ledger.versions.is_empty();
    let Listing { new, problems, .. } = new_files(model, &mut ledger);
    if let Some(target) = undone.target
        && let Some(problem) = problems.iter().find(|problem| is_serious(problem))
    {
        return Err(Error::Usage(format!(
            "the run could not go on from step {}: {}\n  help: begin a new run with --init-from {}",
            target.manifest.step,
            first_line(&problem.to_string()),
            target.folder
        )));
    }

    let offered = paths_of(&new);
    let live_paths = paths_of(&live);
    let is_compacted = |portion: &Portion| {
        portion.path().is_some_and(|path| live_paths.contains(path) && !offered.contains(path))
    };
    if let Some(first) = undone.named.first()
        && undone.named.iter().all(is_compacted)
    {
        return Err(Error::Usage(format!(
            "{first} was written by a compaction, and the run learns its rows from the files that were appended\n  help: name those, or pass --without-suspects"
        )));
    }

    let roots: HashSet<_> = live.iter().filter_map(|file| Some(&*file.table()?.root)).collect();
    let is_rewritten = |path: &&Path| {
        let is_in_table = roots.iter().any(|root| path.starts_with(root));
        is_in_table && !live_paths.contains(path) && !offered.contains(path)
    };
    let mut left_out = undone.left_out.iter().filter_map(Portion::path);
    match left_out.find(is_rewritten).filter(|_| begins_anew) {
        Some(path) => Err(Error::Usage(format!(
            "{} is to be left out, and its table has rewritten it, so its rows may now be in other files\n  help: delete the bad rows from the table, and begin a new run",
            path.display()
        ))),
        None => Ok(()),
    }
}
