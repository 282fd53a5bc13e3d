//! Looks for the files that have not been learnt.

use std::path::Path;
use std::time::Duration;

use xdl_data::{
    Error, Ledger, ListedFile, Listing, Plan, Purpose, finished_rows, list_files, stored_files,
    without_files,
};
use xdl_inference::Network;
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;

/// The most files in a round. So a backlog is learnt in the order of its names, and planning a round
/// takes little time.
pub(super) const ROUND_FILES: usize = 64;
const FOLDER_PAUSE: Duration = Duration::from_millis(200);
const BUCKET_PAUSE: Duration = Duration::from_secs(1);

/// The least time between two looks.
pub(super) fn pause(model: &Model) -> Duration {
    let has_bucket = model.data.train.iter().any(|path| xdl_storage::is_url(path.as_ref()));
    if has_bucket { BUCKET_PAUSE } else { FOLDER_PAUSE }
}

/// The files that the ledger lacks, without the evaluation files.
pub(super) fn new_files(model: &Model, ledger: &mut Ledger) -> Listing {
    let mut listing = ledger.look(&model.data.train);
    if listing.new.is_empty() {
        return listing;
    }
    let has_table = listing.new.iter().any(|file| file.table().is_some());
    for path in &model.data.eval {
        let mut eval = list_files(std::slice::from_ref(path));
        // A table's commits also give the files that have since been compacted into the evaluation files.
        if has_table && eval.as_ref().is_ok_and(|eval| eval[0].table().is_some()) {
            eval = stored_files(path);
        }
        match eval {
            Ok(eval) => listing.new = without_files(&listing.new, &eval),
            Err(Error::NoFiles(_)) => {}
            Err(error) => {
                listing.new.clear();
                listing.problems.push(error);
            }
        }
    }
    listing
}

/// A folder that is empty, or not made yet, is no problem.
pub(super) fn is_serious(problem: &Error) -> bool {
    !matches!(problem, Error::NoFiles(_))
}

pub(super) fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// The coordinator plans on its own thread, and leaves the pool to training.
pub(super) fn one_thread() -> Pool {
    Pool::new(1, Isa::best()).expect("it starts no thread")
}

pub(super) fn plan_files(
    network: &Network,
    files: &[ListedFile],
) -> Result<Plan, crate::error::Error> {
    network.plan(&one_thread(), files, Purpose::Train).map_err(crate::error::Error::Data)
}

/// The last few finished files, which show the columns' types and widths.
pub(super) fn sample_files(model: &Model) -> Result<Vec<ListedFile>, Error> {
    refuse_inside_eval(model)?;
    let Listing { new, mut problems, .. } = new_files(model, &mut Ledger::for_listing());
    problems.sort_by_key(is_serious);
    let mut sample = Vec::new();
    for file in new.into_iter().rev() {
        match finished_rows(&file) {
            Ok(0) => {}
            Ok(_) => sample.push(file),
            Err(error) => problems.push(error),
        }
        if sample.len() == ROUND_FILES {
            break;
        }
    }
    if sample.is_empty() {
        return Err(problems.pop().unwrap_or(Error::Data("the files hold no rows".into())));
    }
    Ok(sample)
}

/// Refuses a model for which every file that came would be an evaluation file.
fn refuse_inside_eval(model: &Model) -> Result<(), xdl_spec::Error> {
    let real = |path: &String| Path::new(path).canonicalize().unwrap_or(path.into());
    let is_inside = |train| model.data.eval.iter().any(|eval| real(train).starts_with(real(eval)));
    if !model.data.train.iter().all(is_inside) {
        return Ok(());
    }
    let error =
        model.error("data.eval", "holds all that is followed, so no row is left to train on");
    Err(error.help("name the evaluation files alone"))
}
