//! Whether a followed run that has finished has more to learn when it is started again.

use xdl_checkpoint::{Checkpoint, Manifest};
use xdl_data::{Listing, finished_rows};
use xdl_spec::Model;

use super::listing::{first_line, is_serious, new_files};
use super::position::{knows_only_paths, stored_ledger};
use crate::error::Error;

/// A key of the model file that keeps the run from learning any more.
#[derive(Clone, Copy)]
struct Limit {
    key: &'static str,
    what: &'static str,
    help: &'static str,
}

fn reached_limit(model: &Model, manifest: &Manifest) -> Option<Limit> {
    if manifest.stopped_early {
        return Some(Limit {
            key: "train.early_stopping",
            what: "has stopped the run",
            help: "raise its `patience`, or go on with --init-from",
        });
    }
    let first_step = manifest.origin.as_ref().map_or(0, |origin| origin.step);
    let last_step = first_step.saturating_add(model.train.max_steps?);
    (manifest.step >= last_step).then_some(Limit {
        key: "train.max_steps",
        what: "has been reached",
        help: "raise it, or leave it out",
    })
}

/// Why the run is not to go on: `None` if it has files to learn, or is to wait for some. It fails if
/// files wait that it will never learn.
pub(super) fn why_no_news(model: &Model, last: &Checkpoint) -> Result<Option<String>, Error> {
    let limit = reached_limit(model, &last.manifest);
    // A run of checkpoint format 1 goes on so as to store what its files hold now.
    if limit.is_none() && (model.train.max_idle.is_none() || knows_only_paths(last)) {
        return Ok(None);
    }
    let Listing { new, problems, passed_over } = new_files(model, &mut stored_ledger(last)?);
    if let Some(problem) = problems.iter().find(|problem| is_serious(problem)) {
        return Err(problem.clone().into());
    }
    let mut unfinished = Vec::new();
    for file in &new {
        match finished_rows(file) {
            Ok(0) => {}
            Ok(_) => {
                let Some(Limit { key, what, help }) = limit else { return Ok(None) };
                let message = format!("{what}, and {} waits to be learnt", file.path.display());
                return Err(model.error(key, message).help(help).into());
            }
            Err(error @ xdl_data::Error::Storage(_)) => return Err(error.into()),
            Err(error) => unfinished.push(error),
        }
    }
    for why in unfinished.iter().map(ToString::to_string).chain(passed_over) {
        tracing::warn!("passed over for now: {why}");
    }
    Ok(Some(if !unfinished.is_empty() {
        format!("{} new file(s) cannot be read yet", unfinished.len())
    } else if let Some(empty) = problems.first() {
        format!("there is no new file ({})", first_line(&empty.to_string()))
    } else {
        "there is no new file".into()
    }))
}
