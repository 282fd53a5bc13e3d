//! A shard's side of a save: it takes one snapshot at a time, and starts its writers.

use std::sync::Arc;
use std::time::Duration;

use xdl_checkpoint::Part;
use xdl_protocol::Version;
use xdl_table::SnapshotRows;

use super::state::POISONED;
use crate::save::SaveTask;
use crate::{Error, Save, Saved, Shard};

/// How long a caller waits for a save before it is told to ask again.
const SAVE_PATIENCE: Duration = Duration::from_millis(200);

impl Shard {
    /// Does what [`crate::Store::begin_save`] describes.
    pub(super) fn snapshot_and_write(
        &self,
        version: &Version,
        parent: Option<u64>,
    ) -> Result<bool, Error> {
        let save = Save { step: version.step, parent };
        loop {
            let earlier = self.catch_up_to(version)?.last_save.clone();
            match &earlier {
                Some(earlier) if earlier.is_to_repeat() => {}
                Some(earlier) if earlier.save == save => return Ok(true),
                // Its chief did not live to report it, or it has failed on another server.
                Some(earlier) => match earlier.outcome(SAVE_PATIENCE) {
                    Ok(None) => continue,
                    Ok(Some(_)) | Err(Error::Unsaved(_)) => {}
                    Err(error) => return Err(error),
                },
                None => {}
            }
            let mut guard = self.state.write().expect(POISONED);
            let state = &mut *guard;
            state.check_generation(version.generation)?;
            let has_another_begun =
                state.last_save.as_ref().map(Arc::as_ptr) != earlier.as_ref().map(Arc::as_ptr);
            if state.step != save.step || has_another_begun {
                continue;
            }
            if parent.is_some() && parent != state.snapshot_step {
                return Ok(false);
            }
            state.save_attempts += 1;
            let like = Part {
                generation: state.generation,
                attempt: state.save_attempts,
                ..Part::default()
            };
            let folder = self.run.step_folder(save.step);
            let parameters = state.parameters.as_mut().expect("checked with the generation");
            let task = Arc::new(parameters.snapshot(save, folder, like, self.pool.threads())?);
            state.last_save = Some(task.clone());
            state.snapshot_step = Some(save.step);
            drop(guard);
            self.write_files(version.generation, task);
            return Ok(true);
        }
    }

    /// Does what [`crate::Store::finish_save`] describes.
    pub(super) fn save_outcome(
        &self,
        generation: u64,
        save: Save,
        waits: bool,
    ) -> Result<Option<Saved>, Error> {
        let state = self.state.read().expect(POISONED);
        state.check_generation(generation)?;
        let task = match state.last_save.clone() {
            Some(task) if task.save == save => task,
            Some(task) if task.save.step > save.step => return Err(Error::Late),
            _ => return Err(Error::Lost("it has not begun the save".into())),
        };
        drop(state);
        task.outcome(if waits { SAVE_PATIENCE } else { Duration::ZERO })
    }

    /// Writes a snapshot's files: a small one's at once, and otherwise on threads of their own.
    fn write_files(&self, generation: u64, task: Arc<SaveTask>) {
        let state = Arc::downgrade(&self.state);
        let read = move |table: usize, partition: usize, out: &mut SnapshotRows| {
            let shared = state.upgrade().ok_or(Error::Late)?;
            let state = shared.read().expect(POISONED);
            state.check_generation(generation)?;
            Ok(state.parameters().tables[table].read_snapshot(partition, out))
        };
        let mut has_writer = false;
        for _ in 0..task.writers {
            let task = task.clone();
            let read = read.clone();
            let thread = std::thread::Builder::new().name("xdl-save".into());
            has_writer |= thread.spawn(move || task.work(read)).is_ok();
        }
        if !has_writer {
            self.pool.map(0..self.pool.threads(), |_| task.work(&read));
        }
    }
}
