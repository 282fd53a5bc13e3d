//! `data.follow`: the files that have been learnt, and the next round of them.
//!
//! A round is an epoch over some new files. A checkpoint holds the files of all finished rounds and
//! what is left of the one under way, so each row is learnt once through any restart.

mod follower;
mod past;
mod round;
mod stored;

use std::path::Path;
use std::time::{Duration, Instant};

pub(crate) use follower::{Follower, Look};
pub(crate) use round::Round;
pub(crate) use stored::Stored;
use xdl_checkpoint::Checkpoint;
use xdl_data::{Ledger, Listed, Listing, finished_rows, list_files, without_files};
use xdl_spec::Model;

use crate::Error;

/// Batch `k` of round `r` has the number `r * ROUND_BATCHES + k`.
pub(crate) const ROUND_BATCHES: u64 = 1 << 32;
/// So a backlog is learnt in the order of its names, and planning a round takes little time.
const ROUND_FILES: usize = 64;
/// Between two looks at a folder, and at a bucket.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

fn pause(model: &Model) -> Duration {
    PAUSES[usize::from(model.data.train.iter().any(|path| xdl_storage::is_url(path.as_ref())))]
}

/// The files that the ledger lacks, without the evaluation files.
fn new_files(model: &Model, ledger: &mut Ledger) -> Listing {
    let mut look = ledger.look(&model.data.train);
    if look.new.is_empty() {
        return look;
    }
    for path in model.data.eval.chunks(1) {
        match list_files(path) {
            Ok(eval) => look.new = without_files(&look.new, &eval),
            Err(xdl_data::Error::NoFiles(_)) => {}
            Err(error) => {
                look.new.clear();
                look.problems.push(error);
            }
        }
    }
    look
}

/// A folder that is empty, or not made yet, is no problem.
fn is_serious(problem: &xdl_data::Error) -> bool {
    !matches!(problem, xdl_data::Error::NoFiles(_))
}

/// Every file that came would be an evaluation file.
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

/// The last few finished files, which show the columns' types and widths.
pub(crate) fn sample_files(model: &Model) -> Result<Vec<Listed>, xdl_data::Error> {
    refuse_inside_eval(model)?;
    let Listing { new, mut problems, .. } = new_files(model, &mut Ledger::default());
    problems.sort_by_key(is_serious);
    let mut has_rows = |file: &Listed| {
        finished_rows(file).map_err(|error| problems.push(error)).is_ok_and(|rows| rows > 0)
    };
    let found: Vec<_> = new.into_iter().rev().filter(&mut has_rows).take(ROUND_FILES).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    Err(problems.pop().unwrap_or(xdl_data::Error::Data("the files hold no rows".into())))
}

/// Returns once a model that follows its data has a first file, or has waited as long as it may.
pub fn wait_for_files(model: &Model) {
    let began = Instant::now();
    let mut said = String::new();
    while model.data.follow && model.train.max_idle.is_none_or(|most| began.elapsed() < most) {
        let Err(xdl_data::Error::Data(why) | xdl_data::Error::NoFiles(why)) = sample_files(model)
        else {
            return;
        };
        if said != why {
            tracing::info!("waiting for a first file: {}", first_line(&why));
        }
        said = why;
        std::thread::sleep(pause(model));
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// Why a finished run is not to go on: `None` if it has files to learn, or is to wait for some. It
/// fails if files wait that it will never learn.
pub(crate) fn why_no_news(model: &Model, last: &Checkpoint) -> Result<Option<String>, Error> {
    let manifest = &last.manifest;
    let first_step = manifest.origin.as_ref().map_or(0, |origin| origin.step);
    let is_spent = |most: u64| manifest.step >= first_step.saturating_add(most);
    let limit = if manifest.stopped_early {
        Some((
            "train.early_stopping",
            "has stopped the run",
            "raise its `patience`, or go on with --init-from",
        ))
    } else if model.train.max_steps.is_some_and(is_spent) {
        Some(("train.max_steps", "has been reached", "raise it, or leave it out"))
    } else {
        None
    };
    // One of checkpoint format 1 goes on so as to store what its files hold now.
    let has_only_paths = manifest.followed.as_ref().is_some_and(|own| !own.taken.is_empty());
    if limit.is_none() && (model.train.max_idle.is_none() || has_only_paths) {
        return Ok(None);
    }
    let Listing { new, problems, passed_over } = new_files(model, &mut stored::ledger(last)?);
    if let Some(problem) = problems.iter().find(|problem| is_serious(problem)) {
        return Err(problem.clone().into());
    }
    let mut unfinished = Vec::new();
    for file in &new {
        match (finished_rows(file), limit) {
            (Ok(0), _) => {}
            (Ok(_), None) => return Ok(None),
            (Ok(_), Some((key, what, help))) => {
                let message = format!("{what}, and {} waits to be learnt", file.path.display());
                return Err(model.error(key, message).help(help).into());
            }
            (Err(error @ xdl_data::Error::Storage(_)), _) => return Err(error.into()),
            (Err(error), _) => unfinished.push(error),
        }
    }
    for why in unfinished.iter().map(ToString::to_string).chain(passed_over) {
        tracing::warn!("passed over for now: {why}");
    }
    Ok(Some(match (unfinished.len(), problems.first()) {
        (0, None) => "there is no new file".into(),
        (0, Some(empty)) => format!("there is no new file ({})", first_line(&empty.to_string())),
        (files, _) => format!("{files} new file(s) cannot be read yet"),
    }))
}
