//! Which rows are trained on, which are evaluated on, and which are kept for the test. None is two of these.

use std::path::Path;
use std::sync::Arc;

use xdl_checkpoint::Portion;
use xdl_data::{DeltaTable, ListedFile, Plan, Purpose, list_versions, without_files};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::error::Error;
use crate::gating::places_left_out;
use crate::source::SourceSample;

fn no_row_is_left(model: &Model, file: &Path) -> Error {
    let message = format!(
        "every training file is also an evaluation file, such as {}, so no row is left to train on",
        file.display()
    );
    let help = "name other files, or set `data.eval = []` and `data.holdout = 0.1`";
    model.error("data.eval", message).help(help).into()
}

fn say_left_out(files: usize, key: &str, other_key: &str) {
    tracing::info!("{files} file(s) of {key} are in {other_key} too, and count only there");
}

/// The evaluation files. A file that is in the training `sample` too is taken out of that, unless the
/// evaluation files include all the training files: then it is no evaluation file.
pub(crate) fn list_eval(
    model: &Model,
    sample: &mut SourceSample,
    pinned: &[Arc<DeltaTable>],
) -> Result<Vec<ListedFile>, Error> {
    let mut no_files = Vec::new();
    let train = match sample {
        SourceSample::Files(files) => files,
        SourceSample::Rows(_) | SourceSample::Messages(_) => &mut no_files,
    };
    // Two parts of one table are read at one version.
    let mut pinned = pinned.to_vec();
    pinned.extend(train.iter().filter_map(ListedFile::table).cloned());
    let eval = list_versions(&model.data.eval, &pinned)
        .map_err(|error| Error::at_key(model, "data.eval", error))?;

    let only_train = without_files(train, &eval);
    if only_train.len() == train.len() {
        return Ok(eval);
    }
    if !only_train.is_empty() {
        say_left_out(train.len() - only_train.len(), "data.train", "data.eval");
        *train = only_train;
        return Ok(eval);
    }
    let only_eval = without_files(&eval, train);
    if only_eval.is_empty() {
        return Err(no_row_is_left(model, &train[0].path));
    }
    say_left_out(train.len(), "data.eval", "data.train");
    Ok(only_eval)
}

/// The places in `plan` of the files that have the rows of one of `other`'s.
pub(crate) fn copies_in(plan: &Plan, other: &Plan, model: &Model) -> Vec<usize> {
    plan.copies_of(other, model).into_iter().map(|(own, _)| own).collect()
}

/// Takes the copies of evaluation files out of the training plan.
pub(crate) fn remove_eval_copies(
    model: &Model,
    train: &mut Plan,
    eval: &Plan,
) -> Result<(), Error> {
    let copies = copies_in(train, eval, model);
    let Some(&first) = copies.first() else { return Ok(()) };
    let path = train.files[first].path.clone();
    train.remove_files(&copies);
    if train.rows() == 0 {
        return Err(no_row_is_left(model, &path));
    }
    say_left_out(copies.len(), "data.train", "data.eval");
    Ok(())
}

/// Takes what `xdl rollback` has left out of the run out of the training plan.
pub(crate) fn remove_left_out(
    model: &Model,
    train: &mut Plan,
    left_out: &[Portion],
) -> Result<(), Error> {
    let places = places_left_out(train, left_out);
    if places.is_empty() {
        return Ok(());
    }
    train.remove_files(&places);
    if train.rows() == 0 {
        let error = model.error("data.train", "`xdl rollback` has left out all of its files");
        return Err(error.help("mend them, or name others").into());
    }
    tracing::info!("{} file(s) of data.train are left out, as `xdl rollback` asked", places.len());
    Ok(())
}

/// The plan of `data.test`. Its files, and their copies, are taken out of the other plans.
pub(crate) fn plan_test(
    network: &Network,
    pool: &Pool,
    train: &mut Plan,
    eval: Option<&mut Plan>,
) -> Result<Option<Plan>, Error> {
    let model = &*network.model;
    if model.data.test.is_empty() {
        return Ok(None);
    }
    let files = list_versions(&model.data.test, &train.tables)
        .map_err(|error| Error::at_key(model, "data.test", error))?;
    let test = network.plan(pool, &files, Purpose::Evaluate)?;
    remove_test_copies(model, "data.train", train, &test)?;
    if let Some(eval) = eval {
        remove_test_copies(model, "data.eval", eval, &test)?;
    }
    Ok(Some(test))
}

fn remove_test_copies(model: &Model, key: &str, plan: &mut Plan, test: &Plan) -> Result<(), Error> {
    let copies = copies_in(plan, test, model);
    let Some(&first) = copies.first() else { return Ok(()) };
    let path = plan.files[first].path.clone();
    plan.remove_files(&copies);
    if plan.rows() == 0 {
        let message = format!(
            "every file of `{key}` is a test file too, such as {}, and nothing may be learnt or chosen on those",
            path.display()
        );
        let help = "name other files, or set `data.test = []`; `data.holdout = 0.1` evaluates on training rows";
        return Err(model.error("data.test", message).help(help).into());
    }
    say_left_out(copies.len(), key, "data.test");
    Ok(())
}

/// Takes this `share` of the rows out of `train`, and returns their plan.
pub(crate) fn hold_out(model: &Model, train: &mut Plan, share: f64) -> Result<Plan, Error> {
    let rows = train.rows();
    let [kept, held] = train.hold_out(share, model.data.holdout_parts);
    if rows > 0 && (kept.rows() == 0 || kept.rows() == rows) {
        let message =
            format!("{share} of {rows} rows leaves none to train on or none to evaluate on");
        return Err(model
            .error("data.holdout", message)
            .help("change it, or bring more rows")
            .into());
    }
    *train = kept;
    Ok(held)
}
