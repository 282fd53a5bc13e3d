//! Writes a shard's files from a cut, a few partitions at a time, while training goes on.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use xdl_checkpoint::{Folder, Part, Tensor};
use xdl_table::Contents;

use crate::files::{Form, parts};
use crate::{Error, Parameters, Save, Saved};

/// Up to this a save is written on the spot.
const SMALL_BYTES: usize = 4 << 20;
/// The writers' buffers, and the rows that updates set aside, may each take this share of the
/// tables' memory, or else a fixed amount.
const MEMORY_SHARE: usize = 32;
const LEAST_MEMORY: usize = 16 << 20;

enum Job {
    Dense(Vec<Tensor>),
    Rows(usize, Range<usize>),
}

pub(crate) struct Saving {
    pub save: Save,
    /// How many threads are worth giving it in the background.
    pub writers: usize,
    /// Updates wait while they have set aside more.
    pub most_set_aside: usize,
    folder: Folder,
    like: Part,
    forms: Vec<Form>,
    progress: Mutex<Progress>,
    has_ended: Condvar,
}

struct Progress {
    jobs: Vec<Job>,
    unfinished: usize,
    saved: Result<Saved, Error>,
}

impl Parameters {
    /// Marks the weights as they are. `like` has the files' generation and attempt.
    pub(crate) fn cut(
        &mut self,
        save: Save,
        folder: Folder,
        like: Part,
        threads: usize,
    ) -> Result<Saving, Error> {
        let (mut tensors, mut towers) = (self.dense.tensors()?, Vec::new());
        for tower in self.towers().states() {
            // Every server has the same towers, and the first saves them.
            if self.partitions.start == 0 {
                tensors.extend(tower.dense.tensors()?);
            }
            towers.push(*tower.counts);
        }
        let (mut jobs, mut sizes, mut forms) = (Vec::new(), Vec::new(), Vec::new());
        let mut tables = self.table_sizes();
        for (index, (table, spec)) in self.tables.iter_mut().zip(&self.model.tables).enumerate() {
            forms.push(Form::of(&spec.name, table));
            // The rows are counted as they are read, without those that have expired.
            tables[index].rows = 0;
            if spec.tower.is_none() {
                for (partitions, bytes) in
                    parts(table, self.partitions.clone(), save.parent.is_none())
                {
                    jobs.push(Job::Rows(index, partitions));
                    sizes.push(bytes);
                }
                table.cut(save.parent.is_none());
            }
        }
        let dense_bytes: usize = tensors.iter().map(|tensor| size_of_val(&*tensor.values)).sum();
        jobs.push(Job::Dense(tensors));
        let memory = (tables.iter().map(|size| size.bytes as usize).sum::<usize>() / MEMORY_SHARE)
            .max(LEAST_MEMORY);
        // A writer holds a file's rows and its bytes. One more than the threads hides a wait for storage.
        let writers = (memory / (2 * sizes.iter().max().unwrap_or(&0) + 1)).clamp(1, threads + 1);
        let saved = Ok(Saved { files: Vec::new(), tables, towers });
        Ok(Saving {
            writers: if dense_bytes + sizes.iter().sum::<usize>() > SMALL_BYTES {
                writers
            } else {
                0
            },
            most_set_aside: memory,
            progress: Mutex::new(Progress { unfinished: jobs.len(), jobs, saved }),
            has_ended: Condvar::new(),
            like: Part { partitions: self.partitions.clone(), ..like },
            save,
            folder,
            forms,
        })
    }
}

fn as_unsaved(error: Error) -> Error {
    match error {
        Error::Checkpoint(xdl_checkpoint::Error::Storage(error)) if error.is_transient() => {
            Error::Unsaved(error.to_string())
        }
        other => other,
    }
}

impl Saving {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().expect("no panic under the lock")
    }

    /// Writes files until none is left. `read` is [`xdl_table::Table::read_cut`] on one of the tables.
    pub fn work(&self, read: impl Fn(usize, usize, &mut Contents) -> Result<bool, Error>) {
        let (mut contents, next) = (Contents::default(), || self.progress().jobs.pop());
        while let Some(job) = next() {
            contents.clear();
            let has_failed = self.progress().saved.is_err();
            let written = catch_unwind(AssertUnwindSafe(|| match &job {
                Job::Dense(_) if has_failed => Ok(Vec::new()),
                Job::Dense(tensors) => {
                    Ok(vec![self.like.clone().write(&self.folder, Tensor::encode(tensors))?])
                }
                Job::Rows(table, partitions) => {
                    // A table can be cut again only once all of this cut has been read.
                    for partition in partitions.clone() {
                        while !read(*table, partition, &mut contents)? {}
                    }
                    if has_failed {
                        return Ok(Vec::new());
                    }
                    let like = Part { partitions: partitions.clone(), ..self.like.clone() };
                    self.forms[*table].write(&self.folder, &like, &contents)
                }
            }));
            let written = written.unwrap_or(Err(Error::Failed("saving has panicked".into())));
            let mut progress = self.progress();
            let mut surplus = Vec::new();
            match (written.map_err(as_unsaved), &mut progress.saved) {
                (Ok(files), Ok(saved)) => {
                    saved.files.extend(files);
                    if let Job::Rows(table, _) = job {
                        saved.tables[table].rows += contents.live_rows as u64;
                    }
                }
                (Err(error), Ok(saved)) => {
                    surplus = std::mem::take(&mut saved.files);
                    progress.saved = Err(error);
                }
                (files, Err(_)) => surplus = files.unwrap_or_default(),
            }
            drop(progress);
            // On a full disk, the next attempt needs their room. What stays is swept later.
            for part in surplus.iter().filter(|_| self.folder.is_local()) {
                let _ = self.folder.remove(&part.path());
            }
            self.progress().unfinished -= 1;
            self.has_ended.notify_all();
        }
    }

    /// Whether it has ended with a failure that may pass.
    pub fn is_to_repeat(&self) -> bool {
        let progress = self.progress();
        progress.unfinished == 0 && matches!(progress.saved, Err(Error::Unsaved(_)))
    }

    pub fn is_under_way(&self) -> bool {
        self.progress().unfinished > 0
    }

    /// Its files, if they are all written within `patience`.
    pub fn outcome(&self, patience: Duration) -> Result<Option<Saved>, Error> {
        let waited =
            self.has_ended.wait_timeout_while(self.progress(), patience, |now| now.unfinished > 0);
        let (progress, _) = waited.expect("no panic under the lock");
        let mut saved = (progress.unfinished == 0).then(|| progress.saved.clone()).transpose()?;
        saved.iter_mut().for_each(|saved| saved.files.sort_by_cached_key(Part::path));
        Ok(saved)
    }
}
