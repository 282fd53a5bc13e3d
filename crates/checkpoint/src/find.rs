//! From a path that a user gives, which may be a checkpoint's or a run's, to a checkpoint.

use std::path::Path;

use crate::manifest::MANIFEST;
use crate::{Checkpoint, Error, Folder, Manifest, RunFolder};

/// How often a load begins again at the newest checkpoint, because its run has pruned the one that
/// was being read.
const MOST_RESTARTS: usize = 20;

impl Checkpoint {
    /// What `path` may stand for, best first: a checkpoint itself; of a run, its best one after
    /// early stopping, and otherwise each from the newest on. Only manifests are read.
    pub fn candidates(
        path: &Path,
    ) -> Result<impl Iterator<Item = Result<Checkpoint, Error>> + use<>, Error> {
        let folder = Folder::open(path)?;
        let itself = Checkpoint::open(folder.clone())?;
        let run = RunFolder::new(folder);
        let mut steps = Vec::new();
        let mut newest = None;
        if itself.is_none() {
            run.check_last()?;
            steps = run.steps()?;
            newest = steps.last().copied();
        }
        let of_run = std::iter::from_fn(move || {
            loop {
                // A fast run may have pruned all that were listed before one was opened.
                if steps.is_empty() && newest.is_some() {
                    steps = run.steps().ok()?;
                    steps.retain(|&step| Some(step) > newest);
                    newest = steps.last().copied();
                }
                match run.checkpoint(steps.pop()?).transpose() {
                    None => {}
                    Some(Ok(Checkpoint {
                        manifest: Manifest { finished: true, best_step: Some(best), .. },
                        ..
                    })) => {
                        steps.clear();
                        newest = None;
                        return Some(run.required(best));
                    }
                    found => return found,
                }
            }
        });
        Ok(itself.map(Ok).into_iter().chain(of_run))
    }

    /// Loads the first of the [`Checkpoint::candidates`] that is whole.
    ///
    /// `is_damage` tells which of `load`'s errors make an earlier checkpoint worth trying.
    pub fn load<T, E: From<Error> + std::fmt::Display>(
        path: &Path,
        load: impl Fn(Checkpoint) -> Result<T, E>,
        is_damage: impl Fn(&E) -> bool,
    ) -> Result<T, E> {
        let mut damage = Vec::new();
        let mut candidates = Checkpoint::candidates(path)?;
        let mut restarts = 0;
        while let Some(candidate) = candidates.next() {
            let folder = candidate.as_ref().ok().map(|found| found.folder.clone());
            let step = candidate.as_ref().map_or(0, |found| found.manifest.step);
            match candidate.map_err(E::from).and_then(&load) {
                Err(error) if is_damage(&error) => {
                    let is_pruned =
                        folder.is_some_and(|folder| matches!(folder.read(MANIFEST), Ok(None)));
                    if is_pruned && restarts < MOST_RESTARTS {
                        restarts += 1;
                        candidates = Checkpoint::candidates(path)?;
                    } else {
                        damage.push(error);
                    }
                }
                Err(error) => return Err(error),
                Ok(loaded) => {
                    for error in damage {
                        tracing::warn!(
                            "using the earlier checkpoint of step {step}, because {error}"
                        );
                    }
                    return Ok(loaded);
                }
            }
        }
        let none = || Error::NoCheckpoint { path: path.display().to_string() }.into();
        Err(damage.into_iter().next().unwrap_or_else(none))
    }

    /// The checkpoint of `step` that `path` is, or holds.
    pub fn at(path: &Path, step: u64) -> Result<Checkpoint, Error> {
        let folder = Folder::open(path)?;
        match Checkpoint::open(folder.clone())? {
            Some(itself) if itself.manifest.step == step => Ok(itself),
            _ => RunFolder::new(folder).required(step),
        }
    }
}
