//! Writes a shard's files from a snapshot, a few partitions at a time, while training goes on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use xdl_checkpoint::{Folder, Part, Tensor};
use xdl_table::SnapshotRows;
use xdl_weights::{PlannedFile, RecordFormat, plan_files};

use crate::save_pace::longest_wait;
use crate::{Error, Parameters, Save, Saved};

/// Up to this a save is written on the spot.
const SMALL_BYTES: usize = 4 << 20;
/// The writers' buffers, and the rows that updates copy on write, may each take this share of the
/// tables' memory, or else a fixed amount.
const MEMORY_SHARE: usize = 32;
const LEAST_MEMORY: usize = 16 << 20;

/// What one writer writes at a time.
enum SaveItem {
    Dense(Vec<Tensor>),
    Rows { table: usize, file: PlannedFile },
}

/// A save that has been begun, which its writers share.
pub(crate) struct SaveTask {
    pub save: Save,
    /// How many threads are worth giving it in the background.
    pub writers: usize,
    /// The budget of the rows that updates copy on write.
    most_copied_bytes: usize,
    /// What all files of rows take.
    row_bytes: usize,
    folder: Folder,
    like: Part,
    formats: Vec<RecordFormat>,
    state: Mutex<SaveState>,
    has_ended: Condvar,
}

struct SaveState {
    items: Vec<SaveItem>,
    unfinished: usize,
    /// How much of `row_bytes` has been read out of the tables.
    read_bytes: usize,
    saved: Result<Saved, Error>,
}

impl Parameters {
    /// Takes a snapshot of the weights. `like` has the files' generation and attempt.
    pub(crate) fn snapshot(
        &mut self,
        save: Save,
        folder: Folder,
        like: Part,
        threads: usize,
    ) -> Result<SaveTask, Error> {
        let mut tensors = self.dense.tensors()?;
        let mut towers = Vec::new();
        for tower in self.towers().states() {
            // Every server has the same towers, and the first saves them.
            if self.partitions.start == 0 {
                tensors.extend(tower.dense.tensors()?);
            }
            towers.push(*tower.counts);
        }
        let mut items = Vec::new();
        let mut sizes = Vec::new();
        let mut formats = Vec::new();
        let mut tables = self.table_sizes();
        for (index, (table, spec)) in self.tables.iter_mut().zip(&self.model.tables).enumerate() {
            formats.push(RecordFormat::of(&spec.name, table));
            // The rows are counted as they are read, without those that have expired.
            tables[index].rows = 0;
            if spec.tower.is_none() {
                for file in plan_files(table, self.partitions.clone(), save.parent.is_none()) {
                    sizes.push(file.bytes);
                    items.push(SaveItem::Rows { table: index, file });
                }
                table.snapshot(save.parent.is_none());
            }
        }
        let dense_bytes: usize = tensors.iter().map(|tensor| size_of_val(&*tensor.values)).sum();
        items.push(SaveItem::Dense(tensors));
        let memory = (tables.iter().map(|size| size.bytes as usize).sum::<usize>() / MEMORY_SHARE)
            .max(LEAST_MEMORY);
        // A writer holds a file's rows and its bytes. One more than the threads hides a wait for
        // storage.
        let writers = (memory / (2 * sizes.iter().max().unwrap_or(&0) + 1)).clamp(1, threads + 1);
        let saved = Ok(Saved { files: Vec::new(), tables, towers });
        let row_bytes = sizes.iter().sum();
        Ok(SaveTask {
            writers: if dense_bytes + row_bytes > SMALL_BYTES { writers } else { 0 },
            most_copied_bytes: memory,
            row_bytes,
            state: Mutex::new(SaveState { unfinished: items.len(), read_bytes: 0, items, saved }),
            has_ended: Condvar::new(),
            like: Part { partitions: self.partitions.clone(), ..like },
            save,
            folder,
            formats,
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

impl SaveTask {
    fn state(&self) -> MutexGuard<'_, SaveState> {
        self.state.lock().expect("no panic under the lock")
    }

    /// Writes files until none is left. `read` is [`xdl_table::Table::read_snapshot`] on one of the
    /// tables.
    pub fn work(&self, read: impl Fn(usize, usize, &mut SnapshotRows) -> Result<bool, Error>) {
        let mut contents = SnapshotRows::default();
        let next = || self.state().items.pop();
        while let Some(item) = next() {
            contents.clear();
            let has_failed = self.state().saved.is_err();
            let written = catch_unwind(AssertUnwindSafe(|| match &item {
                SaveItem::Dense(_) if has_failed => Ok(Vec::new()),
                SaveItem::Dense(tensors) => {
                    Ok(vec![self.like.clone().write(&self.folder, Tensor::encode(tensors))?])
                }
                SaveItem::Rows { table, file: PlannedFile { partitions, bytes } } => {
                    // Growing would copy the rows again, and hold up updates meanwhile.
                    contents.rows.make_room(*bytes, self.formats[*table].words());
                    // The next snapshot can be taken only once all of this one has been read.
                    for partition in partitions.clone() {
                        while !read(*table, partition, &mut contents)? {}
                    }
                    self.state().read_bytes += bytes;
                    if has_failed {
                        return Ok(Vec::new());
                    }
                    let like = Part { partitions: partitions.clone(), ..self.like.clone() };
                    Ok(self.formats[*table].write(&self.folder, &like, &contents)?)
                }
            }));
            let written = written.unwrap_or(Err(Error::Failed("saving has panicked".into())));
            let mut state = self.state();
            let mut surplus = Vec::new();
            match (written.map_err(as_unsaved), &mut state.saved) {
                (Ok(files), Ok(saved)) => {
                    saved.files.extend(files);
                    if let SaveItem::Rows { table, .. } = item {
                        saved.tables[table].rows += contents.live_rows as u64;
                    }
                }
                (Err(error), Ok(saved)) => {
                    surplus = std::mem::take(&mut saved.files);
                    state.saved = Err(error);
                }
                (files, Err(_)) => surplus = files.unwrap_or_default(),
            }
            drop(state);
            // On a full disk, the next attempt needs their room. What stays is swept later.
            if self.folder.is_local() {
                for part in &surplus {
                    let _ = self.folder.remove(&part.path());
                }
            }
            self.state().unfinished -= 1;
            self.has_ended.notify_all();
        }
    }

    /// Whether it has ended with a failure that may pass.
    pub fn is_to_repeat(&self) -> bool {
        let state = self.state();
        state.unfinished == 0 && matches!(state.saved, Err(Error::Unsaved(_)))
    }

    /// How long an update waits at most, while the rows that were copied on write take this much.
    pub fn update_wait(&self, copied_bytes: usize) -> Duration {
        let state = self.state();
        if state.unfinished == 0 {
            return Duration::ZERO;
        }
        let progress = state.read_bytes as f64 / self.row_bytes.max(1) as f64;
        longest_wait(copied_bytes as f64 / self.most_copied_bytes as f64, progress)
    }

    /// Its files, if they are all written within `patience`.
    pub fn outcome(&self, patience: Duration) -> Result<Option<Saved>, Error> {
        let waited =
            self.has_ended.wait_timeout_while(self.state(), patience, |now| now.unfinished > 0);
        let (state, _) = waited.expect("no panic under the lock");
        if state.unfinished > 0 {
            return Ok(None);
        }
        let mut saved = state.saved.clone()?;
        saved.files.sort_by_cached_key(Part::path);
        Ok(Some(saved))
    }
}
