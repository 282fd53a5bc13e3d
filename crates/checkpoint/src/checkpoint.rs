//! One published checkpoint.

use std::path::Path;

use bytes::Bytes;

use crate::manifest::checksum;
use crate::{Error, Folder, Manifest, Part, RunFolder};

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

    /// Loads the checkpoint that `path` stands for: itself or, of a run, the best after early
    /// stopping and otherwise the newest that is whole.
    ///
    /// `is_damage` tells which of `load`'s errors make an earlier checkpoint worth trying.
    pub fn load<T, E: From<Error> + std::fmt::Display>(
        path: &Path,
        load: impl Fn(Checkpoint) -> Result<T, E>,
        is_damage: impl Fn(&E) -> bool,
    ) -> Result<T, E> {
        let folder = Folder::open(path)?;
        if let Some(checkpoint) = Checkpoint::open(folder.clone())? {
            return load(checkpoint);
        }
        let (run, mut damage) = (RunFolder::new(folder), Vec::new());
        for step in run.steps()?.into_iter().rev() {
            let loaded = run.checkpoint(step).map_err(E::from).and_then(|found| match found {
                Some(Checkpoint {
                    manifest: Manifest { finished: true, best_step: Some(best), .. },
                    ..
                }) => Ok(Some(load(run.required(best)?))),
                Some(checkpoint) => load(checkpoint).map(|loaded| Some(Ok(loaded))),
                None => Ok(None),
            });
            match loaded {
                Ok(None) => {}
                Err(error) if is_damage(&error) => damage.push(error),
                Ok(Some(loaded)) => {
                    damage.iter().for_each(|error| {
                        tracing::warn!(
                            "using the earlier checkpoint of step {step}, because {error}"
                        )
                    });
                    return loaded;
                }
                Err(error) => return Err(error),
            }
        }
        Err(damage
            .into_iter()
            .next()
            .unwrap_or_else(|| Error::NoCheckpoint { path: path.display().to_string() }.into()))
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

    /// What is wrong with each of its files.
    pub fn verify(&self) -> Vec<Error> {
        self.manifest.files.iter().filter_map(|part| self.read(part).err()).collect()
    }
}
