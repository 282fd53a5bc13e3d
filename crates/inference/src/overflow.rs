//! Finite inputs can still overflow in the network. No such score is handed out.

use xdl_batch::Dense;
use xdl_data::{BadRequest, Plan};
use xdl_spec::Model;

use crate::Error;

fn overflowing_row(scores: &[f32], width: usize) -> Option<usize> {
    scores.iter().position(|score| !score.is_finite()).map(|at| at / width)
}

fn message(row: u64, task: &str) -> String {
    format!("the numbers of row {row} are so large that \"{task}\" overflows")
}

/// `scores` has `width` numbers for each row from `first_row` on.
pub fn check_scores(
    task: &str,
    scores: &[f32],
    width: usize,
    first_row: usize,
) -> Result<(), BadRequest> {
    let Some(row) = overflowing_row(scores, width) else { return Ok(()) };
    Err(BadRequest(message((first_row + row) as u64, task)))
}

/// `outputs` has each task's, for the plan's rows from `first_row` on.
pub(crate) fn check_in_files(
    model: &Model,
    outputs: &[Dense],
    plan: &Plan,
    first_row: u64,
) -> Result<(), Error> {
    for (task, own) in model.tasks.iter().zip(outputs) {
        if let Some(row) = overflowing_row(&own.values, own.width) {
            let (file, row) = plan.locate(first_row + row as u64);
            return Err(Error::Other(format!(
                "{}: {}\n  help: mend that row's dense values, or its ids' weights",
                file.display(),
                message(row, &task.name)
            )));
        }
    }
    Ok(())
}
