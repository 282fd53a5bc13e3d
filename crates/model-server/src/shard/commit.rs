//! Brings a shard up to the version that a request names, by the commit that the version carries.

use std::sync::{Arc, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use xdl_protocol::Version;
use xdl_table::Table;
use xdl_weights::StepContext;

use super::state::{POISONED, State};
use crate::forward_cache::count_ids;
use crate::{Error, Push, Shard};

impl Shard {
    /// Takes one step, by the average gradient of `pushes` times `scale`.
    pub(super) fn apply_commit(
        &self,
        state: &mut State,
        pushes: &[Arc<Push>],
        scale: f32,
    ) -> Result<(), Error> {
        // They are taken out, so that an update which fails halfway leaves no weights.
        let mut parameters = state.parameters.take().expect("checked with the generation");
        let cache = state.backward_cache.get_mut().expect(POISONED);
        let gradient = cache.average(&self.pool, pushes, &self.gradient_dims(), &self.partitions);
        let received = pushes.iter().map(|push| count_ids(&push.unique.tables)).sum();
        self.backward.add(received, count_ids(&gradient.unique.tables));

        let moment = StepContext { step: state.step, total_steps: state.total_steps, scale };
        if let Err(error) = parameters.update(&self.pool, gradient, moment, self.dense_rate_factor)
        {
            return Err(state.fail(error));
        }
        if let Some(shortage) = state.memory.check(&parameters, gradient) {
            state.shortage = Some(shortage);
        }
        state.parameters = Some(parameters);
        state.step += 1;
        state.was_mandated = false;
        state.pushes.clear();
        state.forward_cache.clear(&self.partitions);
        Ok(())
    }

    /// Keeps a synchronous push until a request carries its commit or, with mandates, until the
    /// step's last push has come.
    pub(super) fn hold_push(&self, version: &Version, push: Arc<Push>) -> Result<(), Error> {
        let state = match self.catch_up_to(version) {
            // Another copy of this push is in the step. Its worker may have died before it reported.
            Err(Error::Late) if self.has_just_made_step(version) => return Ok(()),
            state => state?,
        };
        state.pushes.entry(push.batch).or_insert_with(|| push.clone());
        let commit = push.mandate.as_ref().and_then(|mandate| state.mandated_commit(mandate));
        let Some(commit) = commit else { return Ok(()) };
        drop(state);
        let mut state = self.state_to_update();
        // Another request may have applied the commit meanwhile.
        if state.check_generation(version.generation).is_ok() && state.step == version.step {
            let pushes = state.pushes_of(&commit.batches)?;
            // A failure is the next step's, whose requests are all answered with it.
            state.was_mandated = self.apply_commit(&mut state, &pushes, commit.scale).is_ok();
        }
        Ok(())
    }

    /// Whether the shard's last step was the one after `version`, and was made by a mandate.
    fn has_just_made_step(&self, version: &Version) -> bool {
        let state = self.state.read().expect(POISONED);
        state.generation == version.generation
            && state.was_mandated
            && state.step - 1 == version.step
    }

    /// The state for an update, after any wait for a save that has fallen behind.
    pub(super) fn state_to_update(&self) -> RwLockWriteGuard<'_, State> {
        let began = Instant::now();
        loop {
            let state = self.state.write().expect(POISONED);
            let tables = state.parameters.iter().flat_map(|parameters| &parameters.tables);
            let copied_bytes: usize = tables.map(Table::copy_on_write_bytes).sum();
            let save = state.last_save.as_ref();
            if save.is_none_or(|save| began.elapsed() >= save.update_wait(copied_bytes)) {
                return state;
            }
            drop(state);
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// The state at `version`, which may first need the last step's update. In the asynchronous modes it
    /// is the newest of its generation.
    pub(super) fn caught_up_state(
        &self,
        version: &Version,
    ) -> Result<RwLockReadGuard<'_, State>, Error> {
        if self.model.train.mode.is_async() {
            self.merged_state(version)
        } else {
            self.catch_up_to(version)
        }
    }

    /// The state at exactly `version`, after applying the commit that it carries if that is still due.
    ///
    /// A shard is never more than that one step behind, since a step is committed only with
    /// batches that every shard has been pulled and pushed for.
    pub(super) fn catch_up_to(
        &self,
        version: &Version,
    ) -> Result<RwLockReadGuard<'_, State>, Error> {
        loop {
            let state = self.merged_state(version)?;
            if state.step == version.step {
                return Ok(state);
            }
            if state.step > version.step {
                return Err(Error::Late);
            }
            let commit = match &version.commit {
                Some(commit) if state.step + 1 == version.step => commit,
                _ => {
                    let gap =
                        format!("it is at step {}, and the run at {}", state.step, version.step);
                    return Err(Error::Lost(gap));
                }
            };
            drop(state);
            let mut state = self.state_to_update();
            // Another request may have applied the commit meanwhile.
            if state.check_generation(version.generation).is_ok() && state.step + 1 == version.step
            {
                let pushes = state.pushes_of(&commit.batches)?;
                self.apply_commit(&mut state, &pushes, commit.scale)?;
            }
        }
    }

    /// The state of `version`'s generation, after applying its merge of replicas if that is still due.
    pub(super) fn merged_state(
        &self,
        version: &Version,
    ) -> Result<RwLockReadGuard<'_, State>, Error> {
        loop {
            let state = self.state.read().expect(POISONED);
            state.check_generation(version.generation)?;
            let due = version.merge.as_ref().filter(|merge| state.replicas.is_due(merge));
            let Some(merge) = due else { return Ok(state) };
            drop(state);
            let mut state = self.state.write().expect(POISONED);
            state.check_generation(version.generation)?;
            state.merge_replicas(merge)?;
        }
    }
}
