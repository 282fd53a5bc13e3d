//! From a path that a user gives, which may be a checkpoint's or a run's, to a checkpoint.

use std::path::Path;

use crate::manifest::MANIFEST;
use crate::{Checkpoint, Error, Folder, Judgement, Manifest, Origin, RunFolder};

/// How often a load begins again at the newest checkpoint, because its run has pruned the one that
/// was being read.
const MOST_RESTARTS: usize = 20;

/// The checkpoints that a run may stand for, best first.
struct OfRun {
    run: RunFolder,
    /// The steps that are still to be looked at, rising.
    steps: Vec<u64>,
    /// The newest step that has been listed.
    newest: Option<u64>,
    /// Whether any of the steps has had a manifest.
    has_found: bool,
}

impl OfRun {
    fn new(run: RunFolder) -> Result<OfRun, Error> {
        run.check_last()?;
        let steps = run.steps()?;
        Ok(OfRun { newest: steps.last().copied(), steps, run, has_found: false })
    }

    fn next_step(&mut self) -> Option<u64> {
        // A fast run may have pruned all that were listed before one was opened.
        if self.steps.is_empty() && self.newest.is_some() {
            self.steps = self.run.steps().ok()?;
            self.steps.retain(|&step| Some(step) > self.newest);
            self.newest = self.steps.last().copied();
        }
        self.steps.pop()
    }

    fn last(&mut self, found: Result<Checkpoint, Error>) -> Option<Result<Checkpoint, Error>> {
        self.steps.clear();
        self.newest = None;
        Some(found)
    }

    /// What stands in for a run none of whose checkpoints has passed.
    fn origin_of(&self, held: &Manifest, judgement: &Judgement) -> Result<Checkpoint, Error> {
        let mut notice = judgement.notice(&self.run.root.to_string());
        if let Some(Origin { checkpoint, .. }) = &held.origin {
            notice +=
                &format!("\n  note: it began with {checkpoint}, which has gone or been replaced");
        }
        find_origin(held.origin.as_ref())?.ok_or(Error::HeldBack { notice })
    }

    /// What stands in for a run that a rollback has left with no checkpoint.
    fn stand_in(&mut self) -> Result<Option<Checkpoint>, Error> {
        if std::mem::replace(&mut self.has_found, true) {
            return Ok(None);
        }
        find_origin(self.run.stand_in()?.as_ref())
    }
}

impl Iterator for OfRun {
    type Item = Result<Checkpoint, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some(step) = self.next_step() else { return self.stand_in().transpose() };
            let Some(opened) = self.run.checkpoint(step).transpose() else { continue };
            self.has_found = true;
            let Ok(found) = opened else { return Some(opened) };
            let manifest = &found.manifest;
            if let Some(best) = manifest.best_step.filter(|_| manifest.finished) {
                let best = self.run.required(best);
                if !best.as_ref().is_ok_and(|best| best.manifest.is_held()) {
                    return self.last(best);
                }
            }
            let Some(judgement) = manifest.held_back() else { return Some(Ok(found)) };
            match judgement.passed_step {
                Some(passed) => self.steps.retain(|&step| step <= passed),
                None => return self.last(self.origin_of(manifest, judgement)),
            }
        }
    }
}

/// The checkpoint that a run began with, if it had one and that is still there.
#[doc(hidden)]
pub fn find_origin(origin: Option<&Origin>) -> Result<Option<Checkpoint>, Error> {
    let Some(origin) = origin else { return Ok(None) };
    let Ok(folder) = Folder::open(origin.checkpoint.as_ref()) else { return Ok(None) };
    Ok(Checkpoint::open(folder)?.filter(|found| origin.is(&found.manifest)))
}

impl RunFolder {
    fn own_or_origin(&self, step: u64) -> Result<Checkpoint, Error> {
        if let Some(own) = self.checkpoint(step)? {
            return Ok(own);
        }
        let origin = match self.newest() {
            Ok(Some(newest)) => newest.manifest.origin,
            _ => self.stand_in()?,
        };
        let origin = origin.filter(|origin| origin.step == step);
        find_origin(origin.as_ref())?.map_or_else(|| self.required(step), Ok)
    }
}

impl Checkpoint {
    /// What `path` may stand for, best first: a checkpoint itself; of a run, its best one after
    /// early stopping, and otherwise each from the newest on. Those that the gate holds back are
    /// left out, and a warm start that has no other stands for its origin. Only manifests are read.
    pub fn candidates(
        path: &Path,
    ) -> Result<impl Iterator<Item = Result<Checkpoint, Error>> + use<>, Error> {
        let folder = Folder::open(path)?;
        let itself = Checkpoint::open(folder.clone())?;
        let of_run = match itself {
            Some(_) => None,
            None => Some(OfRun::new(RunFolder::new(folder))?),
        };
        Ok(itself.map(Ok).into_iter().chain(of_run.into_iter().flatten()))
    }

    /// The gate's judgement, if it holds back the checkpoint that `path` is, or its run's newest.
    pub fn held_back_at(path: &Path) -> Result<Option<Judgement>, Error> {
        let folder = Folder::open(path)?;
        let found = match Checkpoint::open(folder.clone())? {
            None => RunFolder::new(folder).newest()?,
            itself => itself,
        };
        Ok(found.and_then(|found| found.manifest.held_back().cloned()))
    }

    /// Tells whoever is about to use this checkpoint for `path` what the gate has held back there.
    pub fn log_what_is_held_back(&self, path: &Path) {
        let Ok(Some(held)) = Checkpoint::held_back_at(path) else { return };
        tracing::info!(
            "using {}; the gate holds back the checkpoint of step {}\n{}",
            self.folder,
            held.step,
            held.grounds()
        );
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

    /// The checkpoint of `step` that `path` is, holds, or began with.
    pub fn at(path: &Path, step: u64) -> Result<Checkpoint, Error> {
        let folder = Folder::open(path)?;
        match Checkpoint::open(folder.clone())? {
            Some(itself) if itself.manifest.step == step => Ok(itself),
            _ => RunFolder::new(folder).own_or_origin(step),
        }
    }
}
