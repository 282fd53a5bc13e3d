//! Whether a followed run that has finished has more to learn when it is started again.

use xdl_checkpoint::Checkpoint;
use xdl_data::{Listing, finished_rows};
use xdl_spec::Model;

use super::listing::{first_line, is_serious, new_files};
use super::position::{knows_only_paths, stored_ledger};
use crate::error::Error;
use crate::source::limit::reached_limit;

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
                let Some(limit) = limit else { return Ok(None) };
                return Err(limit.refusal(model, &file.path.display().to_string()));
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
