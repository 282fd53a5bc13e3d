//! Which rows are trained on, which are evaluated on, and which are kept for the test. None is two of these.

use std::sync::Arc;

use xdl_data::{DeltaTable, Listed, Plan, Purpose, list_versions, without_files};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::Error;
use crate::follow::sample_files;

pub(crate) struct Split {
    /// Where the data is followed, only a sample of it.
    pub train: Vec<Listed>,
    pub eval: Vec<Listed>,
}

fn placed(model: &Model, key: &str, error: xdl_data::Error) -> Error {
    Error::Other(format!("{key}: {error}\n  --> {}", model.error(key, "").place))
}

fn same_rows(model: &Model, file: &std::path::Path) -> Error {
    let message = format!(
        "every training file is also an evaluation file, such as {}, so no row is left to train on",
        file.display()
    );
    let help = "name other files, or set `data.eval = []` and `data.holdout = 0.1`";
    model.error("data.eval", message).help(help).into()
}

fn say_left_out(files: usize, key: &str, other: &str) {
    tracing::info!("{files} file(s) of {key} are in {other} too, and count only there");
}

impl Split {
    /// A file that both name is an evaluation file, unless the evaluation files include all the
    /// training files.
    pub fn list(model: &Model, pinned: &[Arc<DeltaTable>]) -> Result<Split, Error> {
        let data = &model.data;
        let train = match data.follow {
            true => sample_files(model),
            false => list_versions(&data.train, pinned),
        };
        let train = train.map_err(|error| placed(model, "data.train", error))?;
        // Two parts of one table are read at one version.
        let mut pinned = pinned.to_vec();
        pinned.extend(train.iter().filter_map(Listed::table).cloned());
        let eval = list_versions(&data.eval, &pinned);
        let eval = eval.map_err(|error| placed(model, "data.eval", error))?;

        let only_train = without_files(&train, &eval);
        if only_train.len() == train.len() {
            return Ok(Split { train, eval });
        } else if !only_train.is_empty() {
            say_left_out(train.len() - only_train.len(), "data.train", "data.eval");
            return Ok(Split { train: only_train, eval });
        }
        let only_eval = without_files(&eval, &train);
        if only_eval.is_empty() {
            return Err(same_rows(model, &train[0].path));
        }
        say_left_out(train.len(), "data.eval", "data.train");
        Ok(Split { train, eval: only_eval })
    }
}

/// Takes the copies of evaluation files out of the training plan.
pub(crate) fn remove_copies(model: &Model, train: &mut Plan, eval: &Plan) -> Result<(), Error> {
    let copies: Vec<_> = train.copies_of(eval, model).into_iter().map(|(copy, _)| copy).collect();
    let Some(&first) = copies.first() else { return Ok(()) };
    let path = train.files[first].path.clone();
    train.remove_files(&copies);
    if train.rows() == 0 {
        return Err(same_rows(model, &path));
    }
    say_left_out(copies.len(), "data.train", "data.eval");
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
    let files = list_versions(&model.data.test, &train.tables);
    let files = files.map_err(|error| placed(model, "data.test", error))?;
    let test = network.plan(pool, &files, Purpose::Evaluate)?;
    for (key, plan) in [("data.train", Some(train)), ("data.eval", eval)] {
        let Some(plan) = plan else { continue };
        let copies: Vec<_> = plan.copies_of(&test, model).into_iter().map(|(own, _)| own).collect();
        let Some(&first) = copies.first() else { continue };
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
    }
    Ok(Some(test))
}

pub(crate) fn hold_out(model: &Model, all: &Plan, share: f64) -> Result<[Plan; 2], Error> {
    let [kept, held] = all.hold_out(share, model.data.holdout_parts);
    if all.rows() > 0 && [0, all.rows()].contains(&kept.rows()) {
        let message = format!(
            "{share} of {} rows leaves none to train on or none to evaluate on",
            all.rows()
        );
        let error = model.error("data.holdout", message);
        return Err(error.help("change it, or bring more rows").into());
    }
    Ok([kept, held])
}
