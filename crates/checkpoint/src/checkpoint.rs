//! One published checkpoint.

use std::path::Path;

use bytes::Bytes;

use crate::manifest::{MANIFEST, checksum};
use crate::run::folder_name;
use crate::{Checked, Error, Folder, Manifest, Part, RunFolder};

/// How often a load begins again at the newest checkpoint, because its run has pruned the one that
/// was being read.
const MOST_RESTARTS: usize = 20;

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub folder: Folder,
    pub manifest: Manifest,
}

impl Checkpoint {
    /// `None` if the folder has no manifest.
    pub fn open(folder: Folder) -> Result<Option<Checkpoint>, Error> {
        let manifest = Manifest::read(&folder)?;
        Ok(manifest.map(|manifest| Checkpoint { folder, manifest }))
    }

    /// What `path` may stand for, best first: a checkpoint itself; of a run, its best one after
    /// early stopping, and otherwise each from the newest on. Only manifests are read.
    pub fn candidates(
        path: &Path,
    ) -> Result<impl Iterator<Item = Result<Checkpoint, Error>> + use<>, Error> {
        let folder = Folder::open(path)?;
        let (itself, run) = (Checkpoint::open(folder.clone())?, RunFolder::new(folder));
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
            let place =
                candidate.as_ref().ok().map(|found| (found.folder.clone(), found.manifest.step));
            match candidate.map_err(E::from).and_then(&load) {
                Err(error) if is_damage(&error) => {
                    let is_pruned =
                        |(folder, _): &(Folder, u64)| matches!(folder.read(MANIFEST), Ok(None));
                    if place.as_ref().is_some_and(is_pruned) && restarts < MOST_RESTARTS {
                        restarts += 1;
                        candidates = Checkpoint::candidates(path)?;
                    } else {
                        damage.push(error);
                    }
                }
                Err(error) => return Err(error),
                Ok(loaded) => {
                    let step = place.map_or(0, |(_, step)| step);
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

    /// The checkpoint that an increment builds on, which lies beside it.
    pub fn parent(&self) -> Result<Option<Checkpoint>, Error> {
        let Some(parent) = &self.manifest.parent else { return Ok(None) };
        let folder = self.folder.beside(&folder_name(parent.step))?;
        let is_it = |found: &Checkpoint| {
            parent.step < self.manifest.step
                && found.manifest.step == parent.step
                && found.manifest.fingerprint() == parent.fingerprint
        };
        let lacking =
            format!("it is an increment, and the checkpoint that it builds on is not in {folder}");
        let found = Checkpoint::open(folder)?.filter(is_it);
        found.map(Some).ok_or_else(|| self.folder.damaged(MANIFEST, lacking))
    }

    /// All that must be read for it, oldest first: from a full checkpoint on, or from after the one
    /// whose fingerprint is `known`.
    pub fn chain(&self, known: Option<&str>) -> Result<Vec<Checkpoint>, Error> {
        let mut chain = vec![self.clone()];
        while let last = &chain[chain.len() - 1]
            && last
                .manifest
                .parent
                .as_ref()
                .is_some_and(|parent| Some(&*parent.fingerprint) != known)
        {
            chain.extend(last.parent()?);
        }
        chain.reverse();
        Ok(chain)
    }

    /// The checkpoint of `step` that `path` is, or holds.
    pub fn at(path: &Path, step: u64) -> Result<Checkpoint, Error> {
        let folder = Folder::open(path)?;
        let itself = Checkpoint::open(folder.clone())?.filter(|found| found.manifest.step == step);
        itself.map_or_else(|| RunFolder::new(folder).required(step), Ok)
    }

    /// Its list of the followed files that have been learnt, if it has one.
    pub fn followed_part(&self) -> Option<&Part> {
        self.manifest.files.iter().find(|part| part.kind == crate::Kind::Followed)
    }

    /// A file's bytes, once its size and checksum have been found right.
    pub fn read(&self, part: &Part) -> Result<Bytes, Error> {
        let name = part.path();
        match self.folder.read(&name)? {
            None => Err(self.folder.damaged(&name, "the file is missing")),
            Some(bytes) if bytes.len() as u64 != part.bytes => Err(self.folder.damaged(
                &name,
                format!("it has {} bytes, and {} were written", bytes.len(), part.bytes),
            )),
            Some(bytes) if checksum(&bytes) != part.xxh3 => {
                Err(self.folder.damaged(&name, "its checksum is not the one that was written"))
            }
            Some(bytes) => Ok(bytes),
        }
    }

    /// What is wrong with each of its own files, or with the link to its parent.
    pub fn verify(&self) -> Vec<Error> {
        self.manifest
            .files
            .iter()
            .filter_map(|part| self.read(part).err())
            .chain(self.parent().err())
            .collect()
    }
}
