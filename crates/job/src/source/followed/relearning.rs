//! Whether a followed Delta table's log still leads on from the checkpoint that a rollback goes back to.

use xdl_spec::Model;

use super::listing::{first_line, is_serious, new_files};
use super::position::stored_ledger;
use crate::error::Error;
use crate::source::relearning::Undone;

pub(super) fn check_logs(model: &Model, undone: &Undone) -> Result<(), Error> {
    let Some(target) = undone.target else { return Ok(()) };
    let mut ledger = stored_ledger(target)?;
    if ledger.versions.is_empty() {
        return Ok(());
    }
    ledger.left_out = undone.left_out.iter().filter_map(|own| Some(own.path()?.into())).collect();
    let problems = new_files(model, &mut ledger).problems;
    let Some(problem) = problems.iter().find(|problem| is_serious(problem)) else { return Ok(()) };
    Err(Error::Usage(format!(
        "the run could not go on from step {}: {}\n  help: begin a new run with --init-from {}",
        target.manifest.step,
        first_line(&problem.to_string()),
        target.folder
    )))
}
