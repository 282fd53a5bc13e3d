//! Generations, steps and held pushes, around the weights.

use std::ops::Range;
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use dashmap::DashMap;
use xdl_checkpoint::{Part, RunFolder, TableSize};
use xdl_coordinator::{Batches, Merge, Round, Version};
use xdl_graph::ServerSide;
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_table::{Contents, Table};

use crate::cache::{Counts, ForwardCache};
use crate::memory::MemoryWatch;
use crate::merge::Merger;
use crate::save::Saving;
use crate::staleness::dense_rate_factor;
use crate::{
    Absent, Contribution, Error, Parameters, Pull, Push, Save, Saved, Store, Supplies,
    server_tower_span, squared_norms,
};

const POISONED: &str = "a panic in another thread";
/// How long a caller waits for a save before it is told to ask again.
const SAVE_PATIENCE: Duration = Duration::from_millis(200);

pub struct Shard {
    model: Arc<Model>,
    server_side: ServerSide,
    pool: Arc<Pool>,
    run: RunFolder,
    partitions: Range<usize>,
    /// Whether several workers may ask for an id in one step.
    is_shared: bool,
    dense_rate_factor: f32,
    state: Arc<RwLock<State>>,
    pub forward: Counts,
    pub backward: Counts,
    pub supplies: Supplies,
}

#[derive(Default)]
struct State {
    generation: u64,
    step: u64,
    total_steps: u64,
    /// None before the first restore, and after one or an update that failed halfway.
    parameters: Option<Parameters>,
    /// What made it fail.
    failure: Option<Error>,
    /// Sync: this step's pushes, by batch.
    held: DashMap<u64, Arc<Push>>,
    cache: ForwardCache,
    /// Async: the batches that have not been applied in this generation.
    unapplied: Batches,
    merger: Mutex<Merger>,
    /// Workers' own dense weights, by round and worker; and the last round that was merged.
    contributions: DashMap<(u64, usize), Contribution>,
    merged: u64,
    merged_step: u64,
    /// The saves that have been begun in this generation, and the last of them.
    attempts: u64,
    saving: Option<Arc<Saving>>,
    /// The step since which the tables know their changes.
    marked: Option<u64>,
    memory: MemoryWatch,
    /// Why no more batches may be begun.
    shortage: Option<String>,
}

fn ids(tables: &[xdl_batch::Distinct]) -> usize {
    tables.iter().map(|table| table.ids.len()).sum()
}

impl State {
    fn parameters(&self) -> &Parameters {
        self.parameters.as_ref().expect("checked with the generation")
    }

    fn check_generation(&self, generation: u64) -> Result<(), Error> {
        match self.parameters {
            _ if generation < self.generation => Err(Error::Late),
            Some(_) if generation == self.generation => Ok(()),
            _ => Err(self
                .failure
                .clone()
                .filter(|_| generation == self.generation)
                .unwrap_or(Error::Lost("it has restarted, and holds no weights".into()))),
        }
    }

    /// Makes the dense weights the average that `merge` names, unless that has been done.
    fn merge(&mut self, Merge { round, shares }: &Merge) -> Result<(), Error> {
        if *round <= self.merged {
            return Ok(());
        }
        let (mut sum, mut with_state) = (Vec::new(), false);
        for &(worker, share) in shares {
            let found = self
                .contributions
                .get(&(*round, worker))
                .filter(|found| sum.is_empty() || found.with_state == with_state);
            let found = found.ok_or_else(|| Error::Lost("it lacks a worker's weights".into()))?;
            with_state = found.with_state;
            sum.resize(found.values.len(), 0.0);
            sum.iter_mut().zip(&found.values).for_each(|(sum, value)| *sum += share * value);
        }
        let dense = &mut self.parameters.as_mut().expect("checked with the generation").dense;
        dense.import(with_state, &sum);
        dense.move_average(self.merged_step..self.step);
        self.merged_step = self.step;
        self.contributions.retain(|(other, _), _| other > round);
        self.merged = *round;
        Ok(())
    }

    fn pushes(&self, batches: &[u64]) -> Result<Vec<Arc<Push>>, Error> {
        let pushes: Option<Vec<_>> =
            batches.iter().map(|batch| self.held.get(batch).map(|push| push.clone())).collect();
        pushes
            .filter(|pushes| !pushes.is_empty())
            .ok_or_else(|| Error::Lost("it lacks a gradient of the step".into()))
    }
}

impl Shard {
    /// It holds nothing until it is restored.
    pub fn new(
        model: Arc<Model>,
        server_side: ServerSide,
        pool: Arc<Pool>,
        run: RunFolder,
        partitions: Range<usize>,
        workers: usize,
        supplies: Supplies,
    ) -> Shard {
        let (state, forward, backward) = Default::default();
        let dense_rate_factor = dense_rate_factor(model.train.mode, workers);
        Shard {
            model,
            server_side,
            pool,
            run,
            partitions,
            is_shared: workers > 1,
            dense_rate_factor,
            state,
            forward,
            backward,
            supplies,
        }
    }

    /// Each table's name and size. There are none while the shard is empty or being restored.
    pub fn table_sizes(&self) -> Vec<(String, TableSize)> {
        let state = self.state.read().expect(POISONED);
        let sizes = state.parameters.iter().flat_map(Parameters::table_sizes);
        let all = self.model.tables.iter().zip(sizes).filter(|(table, _)| table.tower.is_none());
        all.map(|(table, size)| (table.name.clone(), size)).collect()
    }

    pub fn tower_names(&self) -> impl Iterator<Item = &str> {
        self.model.server_towers.iter().map(|tower| tower.name.as_str())
    }

    fn dims(&self) -> Vec<usize> {
        self.model.tables.iter().map(xdl_spec::Table::gradient_dim).collect()
    }

    /// The state for an update, once a save that is far behind has caught up.
    fn to_update(&self) -> RwLockWriteGuard<'_, State> {
        loop {
            let state = self.state.write().expect(POISONED);
            let tables = state.parameters.iter().flat_map(|parameters| &parameters.tables);
            let set_aside: usize = tables.map(Table::set_aside_bytes).sum();
            if !state
                .saving
                .as_ref()
                .is_some_and(|saving| set_aside > saving.most_set_aside && saving.is_under_way())
            {
                return state;
            }
            drop(state);
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Writes the files of a cut: a small one's at once, and otherwise on threads of their own.
    fn write(&self, generation: u64, saving: Arc<Saving>) {
        let state = Arc::downgrade(&self.state);
        let read = move |table: usize, partition: usize, out: &mut Contents| {
            let shared = state.upgrade().ok_or(Error::Late)?;
            let state = shared.read().expect(POISONED);
            state.check_generation(generation)?;
            Ok(state.parameters().tables[table].read_cut(partition, out))
        };
        let spawn = |_: &usize| {
            let (saving, read) = (saving.clone(), read.clone());
            std::thread::Builder::new()
                .name("xdl-save".into())
                .spawn(move || saving.work(read))
                .is_ok()
        };
        if (0..saving.writers).filter(spawn).count() == 0 {
            self.pool.map(0..self.pool.threads(), |_| saving.work(&read));
        }
    }

    fn apply(&self, state: &mut State, pushes: &[Arc<Push>], scale: f32) -> Result<(), Error> {
        let mut parameters = state.parameters.take().expect("checked with the generation");
        let merged =
            state.merger.get_mut().expect(POISONED).merge(&self.pool, pushes, &self.dims());
        self.backward.add(
            pushes.iter().map(|push| ids(&push.unique.tables)).sum(),
            ids(&merged.unique.tables),
        );
        parameters
            .update(
                &self.pool,
                merged,
                [state.step, state.total_steps],
                scale,
                self.dense_rate_factor,
            )
            .inspect_err(|error| state.failure = Some(error.clone()))?;
        state.shortage = state.memory.check(&parameters, merged).or(state.shortage.take());
        (state.parameters, state.step) = (Some(parameters), state.step + 1);
        state.held.clear();
        state.cache.clear();
        Ok(())
    }

    /// The weights of `version` or, in the asynchronous modes, the newest.
    fn now(&self, version: &Version) -> Result<RwLockReadGuard<'_, State>, Error> {
        self.at(version, self.model.train.mode.is_async())
    }

    /// The weights of `version`, after applying the commit that it carries if that is still due.
    ///
    /// A shard is never more than that one step behind, since a step is committed only with
    /// batches that every shard has been pulled and pushed for. With `any_step`, as asynchronous
    /// training has it, only the generation must be right.
    fn at(&self, version: &Version, any_step: bool) -> Result<RwLockReadGuard<'_, State>, Error> {
        loop {
            let state = self.state.read().expect(POISONED);
            state.check_generation(version.generation)?;
            if let Some(merge) = version.merge.as_ref().filter(|merge| merge.round > state.merged) {
                drop(state);
                let mut state = self.state.write().expect(POISONED);
                state.check_generation(version.generation).and_then(|()| state.merge(merge))?;
                continue;
            }
            let commit = match &version.commit {
                _ if any_step || state.step == version.step => return Ok(state),
                _ if state.step > version.step => return Err(Error::Late),
                Some(commit) if state.step + 1 == version.step => commit,
                _ => {
                    return Err(Error::Lost(format!(
                        "it is at step {}, and the run at {}",
                        state.step, version.step
                    )));
                }
            };
            drop(state);
            let mut state = self.to_update();
            if state.check_generation(version.generation).is_ok() && state.step + 1 == version.step
            {
                let pushes = state.pushes(&commit.batches)?;
                self.apply(&mut state, &pushes, commit.scale)?;
            }
        }
    }
}

/// A server's side of [`Store::exchange`]. Each sums its own partitions of every server's gradient,
/// and then gathers the others' sums.
impl Shard {
    pub fn tower_gradient(
        &self,
        version: &Version,
        round: &Round,
        partitions: Range<usize>,
    ) -> Result<Vec<f32>, Error> {
        let span = server_tower_span(&self.model, &self.server_side.server_towers, partitions);
        Ok(self.now(version)?.parameters().towers().sealed(round)?[span].to_vec())
    }

    /// This server's part of the sum, which `computed` sets if it is not there yet.
    pub fn tower_sum(
        &self,
        version: &Version,
        round: &Round,
        computed: Option<Vec<f32>>,
    ) -> Result<Vec<f32>, Error> {
        let state = self.now(version)?;
        let mut towers = state.parameters().towers();
        towers.sealed(round)?;
        towers.summed = towers.summed.take().or(computed);
        towers.summed.clone().ok_or_else(|| Error::Lost("it lacks its towers' sum".into()))
    }

    pub fn apply_tower_sum(
        &self,
        version: &Version,
        round: &Round,
        sum: Option<&[f32]>,
    ) -> Result<(), Error> {
        let state = self.now(version)?;
        state.parameters().towers().apply(&self.pool, round, state.total_steps, sum)
    }
}

impl Store for Shard {
    fn restore(&self, generation: u64, step: u64, total_steps: u64) -> Result<(), Error> {
        let mut state = self.state.write().expect(POISONED);
        if generation <= state.generation {
            return state.check_generation(generation);
        }
        if self.run.claim_record(generation)?.is_none() {
            return Err(Error::Failed(format!(
                "it finds no generation {generation} in {}; all processes must share that folder",
                self.run.root
            )));
        }
        if !self.run.join(generation, &self.partitions)? {
            return Err(Error::Lost("it has restarted since it joined this generation".into()));
        }
        // The old weights go first, so that there are never two copies.
        *state = State {
            generation,
            step,
            merged_step: step,
            total_steps,
            unapplied: Batches::below(u64::MAX),
            cache: ForwardCache::new(self.model.tables.len()),
            ..State::default()
        };
        let mut parameters = Parameters::new(
            self.model.clone(),
            &self.server_side,
            self.partitions.clone(),
            &self.supplies.towers,
        );
        let is_own = parameters.restore(&self.pool, &self.run, step, &self.supplies);
        state.marked =
            is_own.inspect_err(|error| state.failure = Some(error.clone()))?.then_some(step);
        state.parameters = Some(parameters);
        Ok(())
    }

    fn pull(
        &self,
        version: &Version,
        Pull { ids: wanted, absent, rows, dense }: Pull,
    ) -> Result<(), Error> {
        let (state, received, pull) =
            (self.now(version)?, ids(wanted), Pull { ids: wanted, absent, rows, dense });
        if let Some(shortage) = state.shortage.clone().filter(|_| absent == Absent::Initial) {
            return Err(Error::Shortage(shortage));
        }
        let resolved = if self.is_shared && absent == Absent::Initial {
            state.cache.read(&self.pool, state.parameters(), pull)
        } else {
            state.parameters().read(&self.pool, pull);
            received
        };
        self.forward.add(received, resolved);
        state.parameters().run_towers(&self.pool, wanted, absent, rows)
    }

    fn exchange(&self, version: &Version, round: &Round) -> Result<(), Error> {
        self.apply_tower_sum(version, round, None)
    }

    fn fetch(&self, version: &Version, with_state: bool) -> Result<Vec<f32>, Error> {
        let mut values = Vec::new();
        self.now(version)?.parameters().dense.export(with_state, &mut values);
        Ok(values)
    }

    fn contribute(&self, version: &Version, contribution: Contribution) -> Result<(), Error> {
        let state = self.now(version)?;
        if contribution.round <= state.merged {
            return Err(Error::Late);
        }
        state
            .contributions
            .entry((contribution.round, contribution.worker))
            .or_insert(contribution);
        Ok(())
    }

    fn push(&self, version: &Version, push: Arc<Push>) -> Result<(), Error> {
        let Some(scale) = push.apply_now else {
            self.at(version, false)?.held.entry(push.batch).or_insert(push);
            return Ok(());
        };
        let mut state = self.to_update();
        state.check_generation(version.generation)?;
        if state.unapplied.contains(push.batch) {
            state.unapplied.remove(push.batch);
            self.apply(&mut state, &[push], scale)?;
        }
        Ok(())
    }

    fn measure(&self, version: &Version, batches: &[u64]) -> Result<Vec<f64>, Error> {
        let state = self.at(version, false)?;
        let (pushes, mut merger) = (state.pushes(batches)?, state.merger.lock().expect(POISONED));
        Ok(squared_norms(
            &self.pool,
            &self.server_side.layout,
            self.partitions.clone(),
            merger.merge(&self.pool, &pushes, &self.dims()),
        ))
    }

    fn count_rows(&self, version: &Version) -> Result<Vec<u64>, Error> {
        Ok(self
            .now(version)?
            .parameters()
            .tables
            .iter()
            .map(|table| table.rows_in(self.partitions.clone()) as u64)
            .collect())
    }

    fn begin_save(&self, version: &Version, parent: Option<u64>) -> Result<bool, Error> {
        let save = Save { step: version.step, parent };
        loop {
            let earlier = self.at(version, false)?.saving.clone();
            match &earlier {
                Some(earlier) if earlier.is_to_repeat() => {}
                Some(earlier) if earlier.save == save => return Ok(true),
                // One that its chief did not live to report, or that has failed on another server.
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
            if state.step != save.step
                || state.saving.as_ref().map(Arc::as_ptr) != earlier.as_ref().map(Arc::as_ptr)
            {
                continue;
            } else if parent.is_some() && parent != state.marked {
                return Ok(false);
            }
            state.attempts += 1;
            let like =
                Part { generation: state.generation, attempt: state.attempts, ..Part::default() };
            let parameters = state.parameters.as_mut().expect("checked with the generation");
            let saving = Arc::new(parameters.cut(
                save,
                self.run.step_folder(save.step),
                like,
                self.pool.threads(),
            )?);
            (state.saving, state.marked) = (Some(saving.clone()), Some(save.step));
            drop(guard);
            self.write(version.generation, saving);
            return Ok(true);
        }
    }

    fn finish_save(
        &self,
        generation: u64,
        save: Save,
        waits: bool,
    ) -> Result<Option<Saved>, Error> {
        let state = self.state.read().expect(POISONED);
        state.check_generation(generation)?;
        let saving = match state.saving.clone() {
            Some(saving) if saving.save == save => saving,
            Some(saving) if saving.save.step > save.step => return Err(Error::Late),
            _ => return Err(Error::Lost("it has not begun the save".into())),
        };
        drop(state);
        saving.outcome(if waits { SAVE_PATIENCE } else { Duration::ZERO })
    }
}
