//! Takes a followed folder up at a checkpoint: the run's own, or the one that a warm start begins with.

use std::path::Path;

use xdl_data::{DataFile, Ledger, ListedFile, Listing, finished_rows};
use xdl_inference::Network;
use xdl_protocol::Batches;

use super::listing::{is_serious, new_files, plan_files};
use super::past::inherited_ledger;
use super::position::{HalfLearnt, stored_ledger, stored_round};
use super::round::{CurrentRound, Round};
use crate::error::Error;
use crate::source::round_files::RoundName;
use crate::source::traits::{PlannerStart, TrainingData};
use crate::summary::stored_summary;

#[derive(Default)]
pub(super) struct Resumed {
    pub ledger: Ledger,
    pub current: Option<CurrentRound>,
}

/// It sets the batches that remain, and stores their round for the workers.
pub(super) fn resume(data: &TrainingData, start: &mut PlannerStart) -> Result<Resumed, Error> {
    let model = &*data.network.model;
    start.progress.remaining = Batches::default();
    let origin = if start.checkpoint.is_none() { data.origin_checkpoint()? } else { None };
    let (checkpoint, mut ledger) = match (start.checkpoint, &origin) {
        (Some(own), _) => (own, stored_ledger(own)?),
        (None, Some(origin)) => (origin, inherited_ledger(model, origin)?),
        (None, None) => return Ok(Resumed::default()),
    };
    if let Some(path) = data.eval.as_ref().and_then(|eval| ledger.first_learnt(eval)) {
        let error = model.error("data.eval", format!("{} has been learnt", path.display()));
        return Err(error.help("evaluate on other files").into());
    }
    let Some(HalfLearnt { round, mut remaining, has_bad_row }) = stored_round(checkpoint)? else {
        return Ok(Resumed { ledger, current: None });
    };
    // In checkpoint format 1, only the summary tells of a bad row.
    let failed_on_data = stored_summary(start.run)?.is_some_and(|summary| summary.failed_on_data);
    let current = find_files(&data.network, &mut ledger, round, has_bad_row || failed_on_data)?;
    if current.files.contains(&None) {
        for batch in current.round.order.empty_batches(&current.round.plan) {
            remaining.remove(batch);
        }
    }
    if !remaining.is_empty() {
        let name = RoundName { generation: start.generation, epoch: start.progress.epoch };
        name.write(start.run, &current.round)?;
    }
    start.progress.remaining = remaining;
    Ok(Resumed { ledger, current: Some(current) })
}

/// Finds a half-learnt round's files where they are now, and marks the others as gone. A file that
/// `may_be_mended` keeps its place if it has as many rows.
fn find_files(
    network: &Network,
    ledger: &mut Ledger,
    mut round: Round,
    may_be_mended: bool,
) -> Result<CurrentRound, Error> {
    let Listing { mut new, problems, .. } = new_files(&network.model, ledger);
    // With a folder that is not mounted, every file would seem to have gone.
    let is_away = |path: &String| !xdl_storage::is_url(path.as_ref()) && !Path::new(path).exists();
    let are_all_away = new.is_empty() && network.model.data.train.iter().all(is_away);
    if let Some(problem) = problems.into_iter().find(|own| are_all_away || is_serious(own)) {
        return Err(problem.into());
    }
    let mut files = Vec::new();
    for at in 0..round.plan.files.len() {
        let planned = round.plan.files[at].clone();
        if planned.is_gone {
            files.push(None);
            continue;
        }
        let mut found = None;
        for candidate in candidates(&planned, &new) {
            let listed = &new[candidate];
            match finished_rows(listed) {
                Ok(rows) if rows == planned.rows => {}
                Err(error @ xdl_data::Error::Storage(_)) => return Err(error.into()),
                _ => continue,
            }
            let now = plan_files(network, std::slice::from_ref(listed))?;
            if now.files[0].has_rows_of(&planned) || (may_be_mended && listed.path == planned.path)
            {
                round.plan.replace_file(at, &now, 0);
                found = Some(new.remove(candidate));
                break;
            }
        }
        if found.is_none() {
            tracing::warn!(
                "{} has gone or changed while it was being learnt; the rest of its rows are left out, and a file that has its name now counts as new",
                planned.path.display()
            );
        }
        round.plan.files[at].is_gone = found.is_none();
        files.push(found);
    }
    Ok(CurrentRound { round, files })
}

/// The places of the files that may be `planned`, likeliest first: by its path, its name and its size.
fn candidates(planned: &DataFile, files: &[ListedFile]) -> Vec<usize> {
    let rank = |file: &ListedFile| {
        let has_size = file.bytes == planned.stamp.bytes;
        let has_name = has_size && file.path.file_name() == planned.path.file_name();
        [file.path == planned.path, has_name, has_size].iter().position(|fits| *fits)
    };
    let mut places: Vec<_> = (0..files.len()).filter(|&at| rank(&files[at]).is_some()).collect();
    places.sort_by_key(|&at| rank(&files[at]));
    places
}
