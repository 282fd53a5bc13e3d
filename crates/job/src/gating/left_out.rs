//! The files and offsets that `xdl rollback` takes out of a run's data.

use std::path::{Path, PathBuf};

use xdl_checkpoint::{Folder, Portion, RunFolder};
use xdl_data::{DataFile, Plan, Stamp, list_files};

use crate::error::Error;
use crate::job::Job;
use crate::run_files::stored_model_file;
use crate::stored_origin::open_origin;

/// Has a followed warm start leave out what the run of its origin does, since it reads the same data.
pub(crate) fn inherit_left_out(job: &Job, run: &RunFolder) -> Result<(), Error> {
    let Some(origin) = job.origin.as_ref().filter(|_| job.source.is_online()) else {
        return Ok(());
    };
    let model = job.model();
    let checkpoint = open_origin(origin)?;
    let mut portions = Vec::new();
    if checkpoint.manifest.export.is_none() {
        let keeps_offsets = job.source.goes_on_from(model, &checkpoint)?;
        portions.extend(left_out_of(&checkpoint.run()?, keeps_offsets)?);
    }
    // The run that was named may stand for its own origin, and then leaves out more than that one.
    if let Some(path) = &model.train.init_from {
        let named = RunFolder::new(Folder::open(path.as_ref())?);
        if !named.left_out()?.is_empty() {
            let changes = model.changes_since(&stored_model_file(&named)?);
            let has_own_start = changes.iter().any(|change| change.is_within("data.train.start"));
            portions.extend(left_out_of(&named, !has_own_start)?);
        }
    }
    Ok(run.leave_out(&portions)?)
}

/// A file is known by its bytes wherever it is. Offsets mean nothing to a run that starts its topic anew.
fn left_out_of(run: &RunFolder, keeps_offsets: bool) -> Result<Vec<Portion>, Error> {
    let mut portions = run.left_out()?;
    portions.retain(|portion| keeps_offsets || portion.path().is_some());
    Ok(portions)
}

/// Whether `file` is the one of `portion`, which may have been moved or renamed. A copy is another file.
fn is_same_file(portion: &Portion, file: &DataFile) -> bool {
    let Portion::File { path, fingerprint } = portion else { return false };
    let has_left_its_path = || !Stamp::fingerprint_of(path).is_ok_and(|own| own == *fingerprint);
    portion.is_file(&file.path, &file.stamp.fingerprint)
        || (*fingerprint == file.stamp.fingerprint && has_left_its_path())
}

/// The places of the plan's files that are left out.
pub(crate) fn places_left_out(plan: &Plan, left_out: &[Portion]) -> Vec<usize> {
    let is_left_out = |&at: &usize| left_out.iter().any(|own| is_same_file(own, &plan.files[at]));
    (0..plan.files.len()).filter(is_left_out).collect()
}

fn absolute(name: &str) -> PathBuf {
    let path = Path::new(name);
    if xdl_storage::is_url(path) {
        return path.into();
    }
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into())
}

/// The files that the run's checkpoints tell of, newest first.
fn learnt_files(run: &RunFolder) -> Result<Vec<Portion>, Error> {
    let mut files = Vec::new();
    for step in run.steps()?.into_iter().rev() {
        let Some(judgement) = run.checkpoint(step)?.and_then(|found| found.manifest.gate) else {
            continue;
        };
        let all = judgement.suspects.into_iter().chain(judgement.learnt);
        files.extend(all.filter(|portion| portion.path().is_some()));
    }
    Ok(files)
}

/// Of the `learnt` files, those at or under `name`, or else the one whose path ends with it.
fn learnt_as(name: &str, learnt: &[Portion]) -> Result<Vec<Portion>, Error> {
    let matching = |fits: &dyn Fn(&Path) -> bool| {
        let mut found: Vec<Portion> = Vec::new();
        for portion in learnt.iter().filter(|portion| portion.path().is_some_and(fits)) {
            if found.iter().all(|own| own.path() != portion.path()) {
                found.push(portion.clone());
            }
        }
        found
    };
    let place = absolute(name);
    let within = matching(&|path| absolute(&path.to_string_lossy()).starts_with(&place));
    if !within.is_empty() {
        return Ok(within);
    }
    let by_name = matching(&|path| path.ends_with(name));
    if let [one, other, ..] = &by_name[..] {
        return Err(Error::Usage(format!(
            "--without {name} could be {one} or {other}\n  help: give its whole path"
        )));
    }
    Ok(by_name)
}

/// What `names` stand for: offsets, or files and folders. A file that has been learnt is meant as it
/// was then, so one that has been mended since is learnt anew.
pub fn portions_named(run: &RunFolder, names: &[String]) -> Result<Vec<Portion>, Error> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let learnt = learnt_files(run)?;
    let model = stored_model_file(run)?;
    let of_run = list_files(&model.data.train).unwrap_or_default();
    let mut portions = Vec::new();
    for name in names {
        if let Some(offsets) = Portion::parse_offsets(name) {
            portions.push(offsets);
            continue;
        }
        let mut named = learnt_as(name, &learnt)?;
        let place = absolute(name);
        for file in &of_run {
            let is_named = absolute(&file.path.to_string_lossy()).starts_with(&place);
            if is_named && named.iter().all(|own| own.path() != Some(&file.path)) {
                let fingerprint = Stamp::fingerprint_of(&file.path)?;
                named.push(Portion::File { path: file.path.clone(), fingerprint });
            }
        }
        if named.is_empty() {
            return Err(Error::Usage(format!(
                "--without {name} is no part of the run's data\n  help: name a file or a folder within `data.train`, or offsets as TOPIC/PARTITION:FIRST-LAST"
            )));
        }
        portions.extend(named);
    }
    Ok(portions)
}
