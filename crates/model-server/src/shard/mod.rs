//! Generations, steps and held pushes, around the weights.

mod commit;
mod replicas;
mod saves;
mod server_towers;
mod state;

use std::ops::Range;
use std::sync::{Arc, RwLock};

use xdl_checkpoint::{RunFolder, TableSize};
use xdl_graph::ServerSide;
use xdl_kernels::Pool;
use xdl_protocol::{EpochShape, Version};
use xdl_spec::Model;
use xdl_weights::SideInputs;

use self::state::{POISONED, State};
use crate::forward_cache::{CacheCounts, count_ids};
use crate::staleness::dense_rate_factor;
use crate::{Error, Parameters, Pull, PullPurpose, Push, Save, Saved, Store, squared_norms};

/// A push from this many rounds ago counts as one that has been applied.
const REMEMBERED_ROUNDS: u64 = 1024;

pub struct ShardConfig {
    pub model: Arc<Model>,
    pub graph: ServerSide,
    pub pool: Arc<Pool>,
    pub run: RunFolder,
    /// The partitions that this shard holds.
    pub partitions: Range<usize>,
    /// How many workers the run has.
    pub workers: usize,
    /// Whether each of them computes a batch while its last push travels.
    pub overlaps: bool,
    pub side_inputs: SideInputs,
}

/// One model server's part of a run's weights.
pub struct Shard {
    model: Arc<Model>,
    graph: ServerSide,
    pool: Arc<Pool>,
    run: RunFolder,
    partitions: Range<usize>,
    /// Whether several workers may ask for an id between two updates.
    is_shared: bool,
    dense_rate_factor: f32,
    state: Arc<RwLock<State>>,
    pub forward: CacheCounts,
    pub backward: CacheCounts,
    pub side_inputs: SideInputs,
}

impl Shard {
    /// It holds nothing until it is restored.
    pub fn new(config: ShardConfig) -> Shard {
        let ShardConfig { model, graph, pool, run, partitions, workers, overlaps, side_inputs } =
            config;
        let under_way = if overlaps { 2 * workers } else { workers };
        Shard {
            is_shared: workers > 1 && !model.train.mode.is_async(),
            dense_rate_factor: dense_rate_factor(model.train.mode, under_way),
            state: Arc::default(),
            forward: CacheCounts::default(),
            backward: CacheCounts::default(),
            model,
            graph,
            pool,
            run,
            partitions,
            side_inputs,
        }
    }

    /// Each table's name and size. There are none while the shard is empty or being restored.
    pub fn table_sizes(&self) -> Vec<(String, TableSize)> {
        let state = self.state.read().expect(POISONED);
        let sizes = state.parameters.iter().flat_map(Parameters::table_sizes);
        let all = self.model.tables.iter().zip(sizes).filter(|(table, _)| table.tower.is_none());
        all.map(|(table, size)| (table.name.clone(), size)).collect()
    }

    /// The steps that its weights have taken.
    pub fn step(&self) -> u64 {
        self.state.read().expect(POISONED).step
    }

    /// Reads the weights that follow a push for `version`, and returns their step. There are none
    /// while a synchronous step is still to be made.
    pub fn pull_ahead(&self, version: &Version, pull: Pull) -> Result<Option<u64>, Error> {
        let state = self.merged_state(version)?;
        if !self.model.train.mode.is_async() {
            match state.step.saturating_sub(version.step) {
                0 => return Ok(None),
                1 => {}
                _ => return Err(Error::Late),
            }
        }
        self.read(&state, pull)?;
        Ok(Some(state.step))
    }

    fn read(&self, state: &State, pull: Pull) -> Result<(), Error> {
        let Pull { ids, purpose, rows, dense } = pull;
        let is_training = purpose == PullPurpose::Training;
        if is_training && let Some(shortage) = &state.shortage {
            return Err(Error::Shortage(shortage.clone()));
        }
        let received = count_ids(ids);
        let pull = Pull { ids, purpose, rows, dense };
        let looked_up = if self.is_shared && is_training {
            state.forward_cache.read(&self.pool, state.parameters(), pull)
        } else {
            state.parameters().read(&self.pool, pull);
            received
        };
        self.forward.add(received, looked_up);
        state.parameters().run_towers(&self.pool, ids, purpose, rows)
    }

    fn gradient_dims(&self) -> Vec<usize> {
        self.model.tables.iter().map(xdl_spec::Table::gradient_dim).collect()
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
        *state = State::new(generation, step, total_steps, self.model.tables.len());
        let mut parameters = Parameters::new(
            self.model.clone(),
            &self.graph,
            self.partitions.clone(),
            &self.side_inputs.towers,
        );
        let restored = parameters.restore(&self.pool, &self.run, step, &self.side_inputs);
        let is_own_checkpoint = restored.map_err(|error| state.fail(error.into()))?;
        state.snapshot_step = is_own_checkpoint.then_some(step);
        state.parameters = Some(parameters);
        Ok(())
    }

    fn pull(&self, version: &Version, pull: Pull) -> Result<(), Error> {
        let state = self.caught_up_state(version)?;
        self.read(&state, pull)
    }

    fn push(&self, version: &Version, push: Arc<Push>) -> Result<(), Error> {
        let Some(scale) = push.apply_now else { return self.hold_push(version, push) };
        let mut state = self.state_to_update();
        state.check_generation(version.generation)?;
        if state.unapplied.contains(push.batch) {
            state.unapplied.remove(push.batch);
            // Each round leaves the rest of its numbers unused. A followed run has no end of rounds.
            if self.model.data.follow {
                let remembered = REMEMBERED_ROUNDS * EpochShape::Rounds.batch_numbers();
                state.unapplied.remove_runs_before(push.batch.saturating_sub(remembered));
            }
            self.apply_commit(&mut state, &[push], scale)?;
        }
        Ok(())
    }

    fn measure(&self, version: &Version, batches: &[u64]) -> Result<Vec<f64>, Error> {
        let state = self.catch_up_to(version)?;
        let pushes = state.pushes_of(batches)?;
        let mut cache = state.backward_cache.lock().expect(POISONED);
        let gradient = cache.average(&self.pool, &pushes, &self.gradient_dims(), &self.partitions);
        Ok(squared_norms(&self.pool, &self.graph.layout, self.partitions.clone(), gradient))
    }

    fn count_rows(&self, version: &Version) -> Result<Vec<u64>, Error> {
        let state = self.caught_up_state(version)?;
        let tables = state.parameters().tables.iter();
        Ok(tables.map(|table| table.rows_in(self.partitions.clone()) as u64).collect())
    }

    fn begin_save(&self, version: &Version, parent: Option<u64>) -> Result<bool, Error> {
        self.snapshot_and_write(version, parent)
    }

    fn finish_save(
        &self,
        generation: u64,
        save: Save,
        waits: bool,
    ) -> Result<Option<Saved>, Error> {
        self.save_outcome(generation, save, waits)
    }
}
