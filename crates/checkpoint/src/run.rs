//! A run's folder: its generations, and the publishing and pruning of its checkpoints.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use crate::checkpoint::folder_name;
use crate::manifest::MANIFEST;
use crate::side_tables::{SideTableCopy, remove_other_tables};
use crate::{Checked, Checkpoint, Error, Folder, Lock, Manifest, Part};

/// The file that is written when a run ends, and removed when it goes on.
pub const SUMMARY: &str = "summary.json";

#[derive(Clone, Debug)]
pub struct RunFolder {
    pub root: Folder,
    checkpoints: Folder,
    generations: Folder,
}

/// Whether a file's name holds a later generation.
fn is_after(name: &str, generation: u64) -> bool {
    let own = name.rsplit_once("-g").and_then(|(_, rest)| rest.split_once("-a")?.0.parse().ok());
    own.is_some_and(|own: u64| own > generation)
}

impl RunFolder {
    pub fn new(root: Folder) -> RunFolder {
        RunFolder {
            checkpoints: root.inner("checkpoints"),
            generations: root.inner("generations"),
            root,
        }
    }

    /// Takes the lock of the one job that may write to the run. `address` is that of its server 0.
    pub fn lock(&self, address: Option<&str>) -> Result<Lock, Error> {
        self.root.lock(address)?.ok_or_else(|| Error::InUse { path: self.root.to_string() })
    }

    /// The highest generation that has been claimed, or 0.
    pub fn generation(&self) -> Result<u64, Error> {
        let (files, _) = self.generations.list()?;
        Ok(files.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0))
    }

    /// Claims a generation, and stores `record` with it. Of all who try for one, one succeeds.
    pub fn claim(&self, generation: u64, record: Vec<u8>) -> Result<(), Error> {
        if !self.generations.write_new(&generation.to_string(), record)? {
            return Err(Error::InUse { path: self.root.to_string() });
        }
        Ok(())
    }

    /// The record that a generation was claimed with.
    pub fn claim_record(&self, generation: u64) -> Result<Option<bytes::Bytes>, Error> {
        Ok(self.generations.read(&generation.to_string())?)
    }

    /// Whether this is the first time that the server of these partitions joins the generation. A
    /// server that has restarted must not join it again, since it has lost the steps in between.
    pub fn join(&self, generation: u64, partitions: &Range<usize>) -> Result<bool, Error> {
        let name = format!("{generation}-joined-{:03}", partitions.start);
        Ok(self.generations.write_new(&name, xdl_storage::nonce())?)
    }

    /// Whether any server has begun the generation.
    pub fn was_joined(&self, generation: u64) -> Result<bool, Error> {
        let (files, _) = self.generations.list()?;
        let prefix = format!("{generation}-joined");
        Ok(files.iter().any(|name| name.starts_with(&prefix)))
    }

    /// The steps that have a folder, rising. Not all need have a manifest.
    pub fn steps(&self) -> Result<Vec<u64>, Error> {
        let step = |name: &String| {
            name.strip_prefix("step-")?.parse().ok().filter(|&step| folder_name(step) == *name)
        };
        let (_, folders) = self.checkpoints.list()?;
        let mut steps: Vec<u64> = folders.iter().filter_map(step).collect();
        steps.sort_unstable();
        Ok(steps)
    }

    /// A checkpoint's folder within the run's.
    pub fn step_path(step: u64) -> PathBuf {
        PathBuf::from("checkpoints").join(folder_name(step))
    }

    pub fn step_folder(&self, step: u64) -> Folder {
        self.checkpoints.inner(&folder_name(step))
    }

    pub fn checkpoint(&self, step: u64) -> Result<Option<Checkpoint>, Error> {
        Checkpoint::open(self.step_folder(step))
    }

    /// The newest checkpoint, whether or not it has passed the gate.
    pub fn newest(&self) -> Result<Option<Checkpoint>, Error> {
        let mut newest_first = self.steps()?.into_iter().rev();
        newest_first.find_map(|step| self.checkpoint(step).transpose()).transpose()
    }

    /// Makes the checkpoint cease to exist. The next sweep removes its files.
    pub fn unpublish(&self, step: u64) -> Result<(), Error> {
        Ok(self.step_folder(step).remove(MANIFEST)?)
    }

    /// A checkpoint that something else refers to.
    pub fn required(&self, step: u64) -> Result<Checkpoint, Error> {
        self.checkpoint(step)?
            .ok_or_else(|| self.step_folder(step).damaged(MANIFEST, "the file is missing"))
    }

    /// Makes the checkpoint exist, and removes what other attempts at its step left behind.
    pub fn publish(&self, manifest: &Manifest) -> Result<(), Error> {
        let folder = self.step_folder(manifest.step);
        let wanted: HashSet<String> = manifest.files.iter().map(Part::path).collect();
        let stored: HashSet<String> = folder.walk()?.into_iter().map(|(name, _)| name).collect();
        // A network file system may list a new file later than it finds it by name.
        if let Some(absent) = wanted.difference(&stored).find(|name| !folder.path(name).exists()) {
            let why = "a server has written it elsewhere; all must share the run's folder";
            return Err(folder.failed("find", absent, &std::io::Error::other(why)).into());
        }
        let links: HashSet<String> = manifest.copies().map(SideTableCopy::path).collect();
        for table in manifest.copies() {
            table.link(&self.root, &folder);
        }
        // This job may have been replaced since it last looked, and its successor have come to this step.
        if !folder.write_new(MANIFEST, manifest.to_json())? {
            if let Ok(Some(other)) = Manifest::read(&folder)
                && other.generation > manifest.generation
            {
                return Err(Error::InUse { path: self.root.to_string() });
            }
            manifest.write(&folder)?;
        }
        let is_kept = |name: &str| {
            let is_listed = name == MANIFEST || wanted.contains(name) || links.contains(name);
            is_listed || is_after(name, manifest.generation)
        };
        Ok(folder.sweep(is_kept)?)
    }

    /// Removes the folders that have no manifest, and returns the steps of the others.
    pub fn sweep(&self, generation: u64) -> Result<Vec<u64>, Error> {
        let mut published = Vec::new();
        for step in self.steps()? {
            if !self.sweep_step(step, generation)? {
                published.push(step);
            }
        }
        Ok(published)
    }

    /// Removes a step's folder if it has no manifest, and returns whether that was so. What a
    /// generation after `generation` has written stays, since that may be a save under way.
    pub(crate) fn sweep_step(&self, step: u64, generation: u64) -> Result<bool, Error> {
        let folder = self.step_folder(step);
        let (files, _) = folder.list()?;
        if files.iter().any(|name| name == MANIFEST) {
            return Ok(false);
        }
        folder.sweep(|name| name == MANIFEST || is_after(name, generation))?;
        Ok(true)
    }

    /// Removes the side tables that are neither `current` nor any checkpoint's.
    pub fn sweep_side_tables<'a>(
        &self,
        current: impl Iterator<Item = &'a SideTableCopy>,
    ) -> Result<(), Error> {
        let mut wanted: Vec<_> = current.cloned().collect();
        for step in self.steps()? {
            // A manifest that does not read today may name any of them.
            let Ok(checkpoint) = self.checkpoint(step) else { return Ok(()) };
            wanted.extend(checkpoint.iter().flat_map(|own| own.manifest.copies()).cloned());
        }
        remove_other_tables(&self.root, wanted.iter())
    }

    /// Fails if the run's summary tells of a last checkpoint that has no manifest. Unlike a crash,
    /// which leaves no summary, that has lost steps.
    pub fn check_last(&self) -> Result<(), Error> {
        let summary = self.root.read(SUMMARY)?.unwrap_or_default();
        let summary: serde_json::Value = serde_json::from_slice(&summary).unwrap_or_default();
        let Some(last) = summary["steps"].as_u64() else { return Ok(()) };
        if summary["checkpoint"].is_null() {
            return Ok(());
        }
        let has_later = || Ok::<_, Error>(self.steps()?.last().is_some_and(|&step| step > last));
        if self.step_folder(last).read(MANIFEST)?.is_some() || has_later()? {
            return Ok(());
        }
        Err(Error::LastMissing {
            path: self.step_folder(last).path(MANIFEST).display().to_string(),
        })
    }

    /// Quarantines a damaged checkpoint, and returns its new folder. Nothing of it is deleted.
    pub fn quarantine(&self, step: u64, generation: u64) -> Result<Folder, Error> {
        let quarantine = self.root.inner(&format!("damaged/{}-g{generation}", folder_name(step)));
        self.step_folder(step).rename(&quarantine)?;
        Ok(quarantine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_chain_leaves_an_earlier_full_checkpoint_to_go_back_to() {
        let folder = tempfile::tempdir().unwrap();
        let run = RunFolder::new(Folder::create(folder.path()).unwrap());
        let mut retention = crate::Retention::default();
        for step in 0..8 {
            let parent = (step % 4 > 0).then(|| crate::Parent {
                step: step - 1,
                fingerprint: String::new(),
                increments: step % 4,
            });
            let manifest =
                Manifest { format_version: 1, step, generation: 1, parent, ..Manifest::default() };
            run.publish(&manifest).and_then(|()| retention.prune(&run, 2, &manifest)).unwrap();
        }
        assert_eq!(run.sweep(1).unwrap(), [0, 4, 5, 6, 7]);
    }

    #[test]
    fn a_job_that_remembers_its_pruning_leaves_the_folders_of_one_that_looks_anew() {
        for (keep, full_every) in [(1, 1), (1, 7), (2, 7), (3, 2), (3, 9)] {
            let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let [run, reference] =
                folders.each_ref().map(|own| RunFolder::new(Folder::create(own.path()).unwrap()));
            let mut retention = crate::Retention::default();
            let mut readers = Vec::new();
            for step in 0..40 {
                let increments = step % full_every;
                let parent = (increments > 0).then(|| crate::Parent {
                    step: step - 1,
                    fingerprint: String::new(),
                    increments,
                });
                let best_step = [33, 12, 2].into_iter().find(|&best| best <= step);
                let manifest = Manifest {
                    format_version: 1,
                    step,
                    generation: 1,
                    parent,
                    best_step,
                    ..Manifest::default()
                };
                for run in [&run, &reference] {
                    run.publish(&manifest).unwrap();
                    run.step_folder(step).write("rows", "rows").unwrap();
                    if step == 4 {
                        readers.push(run.required(step).unwrap().mark_as_read().unwrap());
                    }
                }
                if step == 25 {
                    readers.clear();
                }
                retention.prune(&run, keep, &manifest).unwrap();
                crate::Retention::default().prune(&reference, keep, &manifest).unwrap();
                let [stored, wanted] = [&run, &reference].map(|run| {
                    let has_manifest = |step| run.checkpoint(step).unwrap().is_some();
                    let steps = run.steps().unwrap().into_iter();
                    steps.map(|step| (step, has_manifest(step))).collect::<Vec<_>>()
                });
                assert_eq!(stored, wanted, "keep {keep}, full every {full_every}, step {step}");
            }
        }
    }

    #[test]
    fn a_job_that_has_been_replaced_harms_nothing_of_its_successors() {
        let folder = tempfile::tempdir().unwrap();
        let run = RunFolder::new(Folder::create(folder.path()).unwrap());
        let save = |step, generation| {
            let part = Part { partitions: 0..256, generation, attempt: 1, ..Part::default() };
            let files = vec![part.write(&run.step_folder(step), vec![1]).unwrap()];
            Manifest { format_version: 1, step, generation, files, ..Manifest::default() }
        };
        let is_whole = |step| {
            let checkpoint = run.required(step).unwrap();
            checkpoint.manifest.generation == 2
                && checkpoint.read(&checkpoint.manifest.files[0]).is_ok()
        };
        let (old, new, next) = (save(5, 1), save(5, 2), save(6, 2));
        run.publish(&old).and_then(|()| crate::Retention::default().prune(&run, 3, &old)).unwrap();
        run.publish(&new).and_then(|()| run.publish(&next)).unwrap();
        assert!(matches!(run.publish(&save(6, 1)), Err(Error::InUse { .. })));
        assert!(is_whole(5) && is_whole(6));
    }
}
