//! Which of a run's checkpoints stay, and whether an increment can build on them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::manifest::MANIFEST;
use crate::{Checked, Checkpoint, Error, Folder, Manifest, Parent, RunFolder};

/// A reader's mark is this, its last second and a nonce. One that was killed holds nothing for longer.
const READING: &str = ".reading-until-";
const READING_TIME: Duration = Duration::from_secs(3600);

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// While it lives, pruning leaves a checkpoint and all that it builds on.
pub struct ReadLease {
    folder: Folder,
    name: String,
}

impl Checkpoint {
    /// `None` if no run can be pruning it, or its folder cannot be written to.
    pub fn mark_as_read(&self) -> Option<ReadLease> {
        if self.manifest.export.is_some() || self.manifest.finished {
            return None;
        }
        let name =
            format!("{READING}{}-{}", (now() + READING_TIME).as_secs(), xdl_storage::nonce());
        self.folder.write(&name, "reading\n").ok()?;
        Some(ReadLease { folder: self.folder.clone(), name })
    }
}

impl Drop for ReadLease {
    fn drop(&mut self) {
        // A mark that stays runs out by itself.
        let _ = self.folder.remove(&self.name);
    }
}

fn is_being_read(folder: &Folder) -> Result<bool, Error> {
    let until = |name: &String| name.strip_prefix(READING)?.split('-').next()?.parse::<u64>().ok();
    let (files, _) = folder.list()?;
    Ok(files.iter().filter_map(until).any(|until| until > now().as_secs()))
}

/// What a job knows of its run's checkpoints, so that it reads each manifest only once.
#[derive(Default)]
pub struct Retention {
    /// For each step, the increments since a full checkpoint; `None` if its manifest does not read.
    published: BTreeMap<u64, Option<u64>>,
    /// Those that the gate has not held back, each with the best checkpoint of its time.
    passed: BTreeMap<u64, Option<u64>>,
    checks: usize,
    /// Whether the last pruning left nothing that is to go later.
    is_settled: bool,
    best_step: Option<u64>,
}

impl Retention {
    /// Takes in what is stored, and removes the folders that have no manifest.
    fn refresh(&mut self, run: &RunFolder, generation: u64) -> Result<(), Error> {
        let mut published = BTreeMap::new();
        for step in run.steps()? {
            let increments = match self.published.get(&step) {
                Some(known) => *known,
                None if run.sweep_step(step, generation)? => continue,
                None => match run.checkpoint(step) {
                    Err(Error::Damaged { .. } | Error::TooNew { .. }) => None,
                    found => found?.map(|found| self.note(&found.manifest)),
                },
            };
            published.insert(step, increments);
        }
        self.passed.retain(|step, _| published.contains_key(step));
        self.published = published;
        Ok(())
    }

    /// Notes whether a checkpoint has passed, and returns its increments since a full one.
    fn note(&mut self, manifest: &Manifest) -> u64 {
        if manifest.is_held() {
            self.passed.remove(&manifest.step);
        } else {
            self.passed.insert(manifest.step, manifest.best_step);
        }
        manifest.parent.as_ref().map_or(0, |own| own.increments)
    }

    /// What a run that has a gate may have to go back to.
    fn fallbacks(&self, keep: usize, last: &Manifest) -> Vec<u64> {
        let Some(judgement) = &last.gate else { return Vec::new() };
        let mut steps: Vec<u64> = self.passed.keys().rev().take(keep).copied().collect();
        steps.extend(judgement.clean_step);
        if judgement.is_held() {
            let best = steps.iter().filter_map(|step| *self.passed.get(step)?);
            steps.extend(best.collect::<Vec<_>>());
        }
        steps
    }

    /// A checkpoint and all that it builds on, newest first: what was published since its full one.
    fn line(&self, step: u64) -> impl Iterator<Item = u64> {
        let length = self.published.get(&step).map_or(0, |increments| increments.unwrap_or(0) + 1);
        self.published.range(..=step).rev().take(length as usize).map(|(&step, _)| step)
    }

    /// Keeps the newest `keep` checkpoints, as many that have passed the gate, the best, those being
    /// read, and all that those build on.
    /// The others lose their manifests now and their files at the next call, so that whoever is
    /// loading one can finish.
    pub fn prune(&mut self, run: &RunFolder, keep: usize, last: &Manifest) -> Result<(), Error> {
        let increments = self.note(last);
        self.published.insert(last.step, Some(increments));
        // Deep in a chain, the newest all build on the same checkpoints, so that none comes free.
        if self.is_settled && increments >= keep as u64 && last.best_step == self.best_step {
            return Ok(());
        }
        self.is_settled = false;
        self.best_step = last.best_step;
        self.refresh(run, last.generation)?;
        let mut kept = BTreeSet::new();
        let fallbacks = self.fallbacks(keep, last);
        let newest = self.published.keys().rev().take(keep);
        for &step in newest.chain(&last.best_step).chain(&fallbacks) {
            if !kept.contains(&step) {
                kept.extend(self.line(step));
            }
        }
        // One damaged file of a lone chain must not cost all that `keep` has asked for.
        if last.parent.is_some() {
            let full = self.published.iter().rev().filter(|(_, own)| **own == Some(0));
            kept.extend(full.take(keep.min(2)).map(|(step, _)| step));
        }
        let steps: Vec<u64> = self.published.keys().rev().copied().collect();
        let keeps_all = steps.iter().all(|step| kept.contains(step));
        for step in steps {
            if kept.contains(&step) {
                continue;
            }
            let folder = run.step_folder(step);
            if is_being_read(&folder)? {
                kept.extend(self.line(step));
            } else {
                run.unpublish(step)?;
                self.published.remove(&step);
                self.passed.remove(&step);
            }
        }
        self.is_settled = keeps_all;
        Ok(())
    }

    /// Fails if a checkpoint that an increment on `parent` needs has gone, as far as the last
    /// [`Retention::prune`] or a look at their manifests shows. Unless it `is_thorough`, it looks at
    /// the files of only three: the full one, the parent, and each of the others in turn.
    pub fn check_chain(
        &mut self,
        run: &RunFolder,
        parent: &Parent,
        is_thorough: bool,
    ) -> Result<(), Error> {
        let line: Vec<u64> = if self.published.is_empty() {
            run.required(parent.step)?.chain(None)?.iter().rev().map(step_of).collect()
        } else {
            self.line(parent.step).collect()
        };
        let has_base = line.last().is_some_and(|base| {
            self.published.get(base).is_none_or(|increments| *increments == Some(0))
        });
        if line.len() as u64 != parent.increments || !has_base {
            let reason = "a checkpoint that it builds on has gone";
            return Err(run.step_folder(parent.step).damaged(MANIFEST, reason));
        }
        self.checks += 1;
        let listed = if run.root.is_local() { Vec::new() } else { run.steps()? };
        for (at, &step) in line.iter().enumerate() {
            let seems_there = if run.root.is_local() {
                run.root.path("").join(RunFolder::step_path(step)).join(MANIFEST).exists()
            } else {
                listed.binary_search(&step).is_ok()
            };
            let is_due = [0, line.len() - 1, self.checks % line.len()].contains(&at);
            if is_thorough || is_due || !seems_there {
                check_sizes(&run.required(step)?)?;
            }
        }
        Ok(())
    }
}

fn step_of(checkpoint: &Checkpoint) -> u64 {
    checkpoint.manifest.step
}

fn check_sizes(Checkpoint { folder, manifest }: &Checkpoint) -> Result<(), Error> {
    let stored: HashMap<String, u64> = folder.walk()?.into_iter().collect();
    match manifest.files.iter().find(|part| stored.get(&part.path()) != Some(&part.bytes)) {
        Some(part) => Err(folder.damaged(&part.path(), "the file is missing or cut short")),
        None => Ok(()),
    }
}
