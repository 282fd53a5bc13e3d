//! A model with its data, checked against each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use xdl_batch::id::Spelling;
use xdl_checkpoint::{FeatureStats, Manifest, Origin, RunFolder, SideTableCopies, SideTableCopy};
use xdl_data::{Plan, PreparedBatch, TableSources};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_protocol::EpochShape;
use xdl_spec::{Mode, Model};

use crate::error::Error;
use crate::run_tables::LoadedTables;
use crate::source::{BatchReader, Planner, PlannerStart, Source, TrainingData};

/// It is cheap to clone.
#[derive(Clone)]
pub struct Job {
    pub network: Network,
    pub source: Arc<dyn Source>,
    /// The training files and their rows. Where the source has no fixed rows, it is only a sample.
    pub train: Arc<Plan>,
    pub eval: Option<Arc<Plan>>,
    /// Only the process that has listed the data has the test rows' plan.
    pub test: Option<Arc<Plan>>,
    /// The checkpoint that a warm start begins with.
    pub origin: Option<Origin>,
    /// Each feature's statistics on a sample of the training rows.
    pub features: BTreeMap<String, FeatureStats>,
    /// For the gate: each sparse feature's share of new ids late in that sample, where that is known.
    pub(crate) new_id_shares: Vec<f64>,
    /// Every side table, also those for scoring only, which the network here does not join.
    pub side_tables: TableSources,
    /// By lookup, the share of the keys in that sample that its table lacks.
    pub absent_shares: BTreeMap<String, f64>,
    /// The run's copies of the side tables, once it has been opened.
    pub stored_tables: SideTableCopies,
    /// The same for its catalogue.
    pub stored_catalogue: Option<SideTableCopy>,
    pub loaded_tables: LoadedTables,
}

/// A column of this job, and its name in the run of a checkpoint.
pub(crate) struct StoredColumn<'a> {
    pub name: &'a String,
    pub stored_name: &'a String,
}

impl Job {
    pub fn model(&self) -> &Model {
        &self.network.model
    }

    /// The step that the run begins at.
    pub fn first_step(&self) -> u64 {
        self.origin.as_ref().map_or(0, |origin| origin.step)
    }

    /// A step of so many batches has its full weight from half of their rows on, or half of an
    /// epoch's where those are fewer.
    pub fn least_samples(&self, batches: u64) -> u64 {
        let epoch_rows = if self.source.has_fixed_rows() { self.train.rows() } else { u64::MAX };
        epoch_rows.min(batches * self.model().data.batch_size as u64) / 2
    }

    /// The rows of one of the `parts` that an evaluation is cut into.
    pub fn eval_part(&self, part: usize, parts: usize) -> Option<Arc<Plan>> {
        let plan = self.eval.as_ref()?;
        let rows = plan.rows().div_ceil(parts as u64);
        let first = part as u64 * rows;
        Some(Arc::new(plan.slice(first..first + rows)))
    }

    /// Refuses a number of workers that could never complete a step, or never overlap.
    pub(crate) fn check_workers(&self, workers: usize) -> Result<(), Error> {
        let model = self.model();
        match model.train.mode {
            Mode::Sync { replicas_to_aggregate: Some(replicas) } if replicas > workers => {
                let message = format!("is {replicas}, and there are {workers} workers");
                let error = model.error("train.replicas_to_aggregate", message);
                Err(error.help("lower it, or raise --workers").into())
            }
            Mode::Async { max_staleness: Some(steps), overlaps: true, .. }
                if steps < 2 * workers as u64 =>
            {
                let least = 2 * workers;
                let message =
                    format!("is {steps}, and {workers} workers that overlap need {least}");
                let error = model.error("train.max_staleness", message);
                Err(error.help("raise it, or remove `train.overlap`").into())
            }
            _ => Ok(()),
        }
    }

    fn training_data(&self) -> TrainingData {
        TrainingData {
            network: self.network.clone(),
            train: self.train.clone(),
            eval: self.eval.clone(),
            origin: self.origin.clone(),
            stored_tables: self.stored_tables.clone(),
            loaded_tables: self.loaded_tables.clone(),
        }
    }

    pub fn epoch_shape(&self, workers: usize) -> EpochShape {
        self.source.epoch_shape(&self.training_data(), workers)
    }

    /// The coordinator's side of the source, for one generation.
    pub fn planner(&self, start: PlannerStart) -> Result<Box<dyn Planner>, Error> {
        self.source.planner(self.training_data(), start)
    }

    /// A worker's side of the source.
    pub fn reader(
        &self,
        run: &RunFolder,
        pool: &Arc<Pool>,
        workers: usize,
    ) -> Box<dyn BatchReader> {
        self.source.reader(self.training_data(), run, pool, workers)
    }

    /// One real batch, read with no run.
    pub fn first_batch(&self, pool: &Arc<Pool>) -> Result<PreparedBatch, Error> {
        self.source.first_batch(&self.training_data(), pool)
    }

    /// Has the network read ids as the training plan spells them.
    pub(crate) fn with_plan_spellings(mut self) -> Job {
        Arc::make_mut(&mut self.network.model).set_spellings(&self.train.spellings);
        self.network = self.network.with_joins_rebuilt();
        self
    }

    /// Has `columns` give their ids as they did to the checkpoint's tables.
    pub(crate) fn with_spellings_of<'a>(
        mut self,
        manifest: &Manifest,
        columns: impl Iterator<Item = StoredColumn<'a>>,
    ) -> Job {
        let plan = Arc::make_mut(&mut self.train);
        for StoredColumn { name, stored_name } in columns {
            let stored_type = manifest.inputs.get(stored_name);
            let Some(&spelling) = manifest.spellings.get(stored_name) else {
                // Its partition folders have given numbers, whatever the new files hold.
                if stored_type.is_some() && plan.spellings.get(name) == Some(&Spelling::Text) {
                    plan.spellings.remove(name);
                }
                continue;
            };
            let before = plan.spellings.insert(name.clone(), spelling);
            if let Some(stored_type) = stored_type
                && before != Some(spelling)
            {
                plan.columns.insert(name.clone(), stored_type.clone());
            }
        }
        self.with_plan_spellings()
    }
}
