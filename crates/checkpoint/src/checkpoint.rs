//! One published checkpoint.

use std::path::PathBuf;

use bytes::Bytes;

use crate::checked::checksum;
use crate::manifest::MANIFEST;
use crate::{Checked, Error, Folder, Manifest, Part, PartKind, SideTableCopy};

/// The name of the folder of the checkpoint at `step`.
pub(crate) fn folder_name(step: u64) -> String {
    format!("step-{step:012}")
}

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

    /// The checkpoint that an increment builds on, which lies beside it.
    pub fn parent(&self) -> Result<Option<Checkpoint>, Error> {
        let Some(parent) = &self.manifest.parent else { return Ok(None) };
        let folder = self.folder.parent()?.inner(&folder_name(parent.step));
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
            && let Some(parent) = &last.manifest.parent
            && Some(parent.fingerprint.as_str()) != known
            && let Some(earlier) = last.parent()?
        {
            chain.push(earlier);
        }
        chain.reverse();
        Ok(chain)
    }

    /// Its list of the followed files that have been learnt, if it has one.
    pub fn followed_part(&self) -> Option<&Part> {
        self.manifest.files.iter().find(|part| part.kind == PartKind::Followed)
    }

    /// A file's bytes, once its size and checksum have been found right.
    pub fn read(&self, part: &Part) -> Result<Bytes, Error> {
        self.check(part, self.folder.read(&part.path())?)
    }

    /// Passes on what was `found` under a file's name, if that is what was written.
    pub(crate) fn check(&self, part: &Part, found: Option<Bytes>) -> Result<Bytes, Error> {
        let name = part.path();
        match found {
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

    /// The file of one of its side tables: its own, or else its run's.
    pub fn side_table(&self, table: &SideTableCopy) -> Result<PathBuf, Error> {
        let own = table.find_in(&self.folder);
        if own.is_ok() || self.manifest.export.is_some() {
            return own;
        }
        let run = self.folder.parent()?.parent()?;
        match table.find_in(&run) {
            Err(Error::Damaged { .. }) if self.folder.is_local() => own,
            found => found,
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
