//! The job of a run that has a folder.

use std::path::Path;
use std::sync::Arc;

use xdl_backend::trace_modules;
use xdl_checkpoint::{Folder, RunFolder, SideTableCopy};
use xdl_data::{DeltaTable, Purpose, inherit_classes, inherit_list_forms, inherit_positions};
use xdl_inference::{Network, run_catalogue};
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::error::Error;
use crate::job::Job;
use crate::run_files::{PLANS, Plans, stored_model_file, stored_plans};
use crate::run_tables::{LoadedTables, digests};
use crate::side_tables::{KeptTables, find_sources, only, store_tables};
use crate::source::{SourceSample, source_of};
use crate::split::list_eval;
use crate::summary::stored_summary;

impl Job {
    /// What is wrong with the folder is reported later, once it has been locked.
    pub(crate) fn for_run(model: Model, pool: &Pool, run: &RunFolder) -> Result<Job, Error> {
        if keeps_its_sample(&model, run) {
            return Job::stored(model, run)?.with_current_files(pool, run);
        }
        if !source_of(&model).has_sample(&model) && run.root.read(PLANS)?.is_some() {
            return Job::stored(model, run);
        }
        let pinned = pinned_tables(run).unwrap_or_default();
        let has_begun = run.steps().is_ok_and(|steps| !steps.is_empty());
        let resumed = if has_begun { stored_model_file(run).ok() } else { None };
        let tables = stored_plans(run).map(|plans| plans.lookups).unwrap_or_default();
        let kept = resumed.as_ref().map(|model| KeptTables { run, tables: &tables, model });
        Job::plan(model, pool, &pinned, resumed.as_ref(), kept, &run.left_out()?)
    }

    /// The job that the coordinator has stored in `run`, so that no other process lists the data.
    pub fn stored(mut model: Model, run: &RunFolder) -> Result<Job, Error> {
        let stored = stored_model_file(run)?;
        complete_from_stored(&mut model, &stored);
        let Plans { train, eval, origin, features, lookups, catalogue } = stored_plans(run)?;
        model.set_spellings(&train.spellings);
        // A trace that was stored has no first weights.
        trace_modules(&mut model)?;
        let kept = KeptTables { run, tables: &lookups, model: &stored };
        let side_tables = kept.sources(&model);
        let for_training = only(&side_tables, &model, false);
        let share_of = |(name, table): (&String, &SideTableCopy)| {
            Some((name.clone(), table.stats.absent_share?))
        };
        Ok(Job {
            source: source_of(&model),
            network: Network::compile(model)?
                .with_side_tables(&for_training)
                .with_catalogue(run_catalogue(&run.root, catalogue.as_ref())),
            side_tables,
            absent_shares: lookups.iter().filter_map(share_of).collect(),
            stored_tables: lookups,
            stored_catalogue: catalogue,
            loaded_tables: LoadedTables::default(),
            train: Arc::new(train),
            eval: eval.map(Arc::new),
            test: None,
            origin,
            features,
            new_id_shares: Vec::new(),
        })
    }

    /// The same job with the evaluation files and the side tables that its model names now.
    fn with_current_files(self, pool: &Pool, run: &RunFolder) -> Result<Job, Error> {
        let model = self.network.model.clone();
        let stored = stored_model_file(run)?;
        let kept = KeptTables { run, tables: &self.stored_tables, model: &stored };
        let side_tables = find_sources(&model, Some(kept))?;
        let network = self.network.with_side_tables(&only(&side_tables, &model, false));
        let pinned = pinned_tables(run).unwrap_or_default();
        let files = list_eval(&model, &mut SourceSample::Files(Vec::new()), &pinned)?;
        let mut eval = None;
        if !files.is_empty() {
            eval = Some(Arc::new(network.plan(pool, &files, Purpose::Evaluate)?));
        }
        Ok(Job { network, side_tables, eval, ..self })
    }

    /// Loads the side tables that training joins, so that one that does not fit fails before any step.
    pub fn load_side_tables(&self) -> Result<(), Error> {
        Ok(self.network.encoder(Purpose::Evaluate).load_side_tables()?)
    }

    /// The same job with the side tables that the run has now, if those are other ones. Each new
    /// generation asks.
    pub fn with_newer_side_tables(&self, run: &RunFolder) -> Result<Option<Job>, Error> {
        let joined = self.network.joins.sources();
        if joined.is_empty() {
            return Ok(None);
        }
        let tables = stored_plans(run)?.lookups;
        let network = self.loaded_tables.load_copies(&self.network, run, &tables)?;
        if digests(&network.joins.sources()) == digests(&joined) {
            return Ok(None);
        }
        let side_tables =
            KeptTables { run, tables: &tables, model: self.model() }.sources(self.model());
        Ok(Some(Job { network, side_tables, stored_tables: tables, ..self.clone() }))
    }

    /// The network that the run evaluates with now. Only an online run changes its side tables within
    /// a generation.
    pub fn current_network(&self, run: &RunFolder) -> Result<Network, Error> {
        if !self.source.is_online() {
            return Ok(self.network.clone());
        }
        self.loaded_tables.current(&self.network, run)
    }

    /// Copies the side tables into the run's folder, and removes copies that nothing needs any more.
    pub(crate) fn store_side_tables(&mut self, run: &RunFolder) -> Result<(), Error> {
        let earlier = stored_plans(run).map(|plans| plans.lookups).unwrap_or_default();
        if self.side_tables.is_empty() && earlier.is_empty() {
            return Ok(());
        }
        self.stored_tables = store_tables(self.model(), &self.side_tables, run, &earlier)?;
        for (name, table) in &mut self.stored_tables {
            table.stats.absent_share = self.absent_shares.get(name).copied();
        }
        // Workers that outlive this process may still be reading the earlier ones.
        let needed =
            self.stored_tables.values().chain(earlier.values()).chain(&self.stored_catalogue);
        Ok(run.sweep_side_tables(needed)?)
    }

    /// The same job under the defaults that the run of `stored` began with.
    pub(crate) fn with_defaults_of(&self, stored: &Model) -> Result<Job, Error> {
        let mut model = self.model().clone();
        model.keep_defaults_of(stored);
        let Network { model, graph, .. } = Network::compile(model)?;
        let network = Network { model, graph, ..self.network.clone() };
        Ok(Job { network, ..self.clone() })
    }
}

fn keeps_its_sample(model: &Model, run: &RunFolder) -> bool {
    let has_checkpoint = |&step: &u64| matches!(run.checkpoint(step), Ok(Some(_)));
    source_of(model).keeps_first_sample()
        && run.steps().is_ok_and(|all| all.iter().any(has_checkpoint))
}

/// Waits for the source's first rows, unless the run at `output` can do without.
pub(crate) fn wait_for_sample(model: &mut Model, output: Option<&Path>) {
    let run = output.and_then(|output| Folder::open(output).ok()).map(RunFolder::new);
    if !run.is_some_and(|run| keeps_its_sample(model, &run)) {
        source_of(model).wait_for_rows(model);
    }
}

/// The Delta tables that a run has begun with, unless it has failed with nothing to go on from.
fn pinned_tables(run: &RunFolder) -> Result<Vec<Arc<DeltaTable>>, Error> {
    if run.steps()?.is_empty() && stored_summary(run)?.is_some() {
        return Ok(Vec::new());
    }
    let Plans { train, eval, .. } = stored_plans(run)?;
    Ok([train].into_iter().chain(eval).flat_map(|plan| plan.tables).collect())
}

/// Gives the model the defaults of `stored`, the widths, lists and classes that its data showed, and
/// its modules' traces.
pub(crate) fn complete_from_stored(model: &mut Model, stored: &Model) {
    model.inherit_joins(stored);
    inherit_list_forms(model, stored);
    inherit_classes(model, stored);
    inherit_positions(model, stored);
    for dense in stored.vectors() {
        if model.vectors().any(|own| own.key == dense.key && own.width.is_none()) {
            model.set_dense_width(&dense.key, dense.width.unwrap_or(1));
        }
    }
    for (layer, module) in stored.modules() {
        if let Some(trace) = &module.trace {
            model.set_trace(layer, trace.clone());
        }
    }
    for (at, task) in stored.tasks.iter().enumerate() {
        let has_function = model.tasks.get(at).is_some_and(|own| own.loss_function.is_some());
        if let Some(probe) = task.loss_probe.clone().filter(|_| has_function) {
            model.set_loss_probe(at, probe);
        }
    }
    model.keep_defaults_of(stored);
}
