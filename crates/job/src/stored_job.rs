//! The job of a run that has a folder.

use std::sync::Arc;

use xdl_backend::trace_modules;
use xdl_checkpoint::RunFolder;
use xdl_data::{DeltaTable, inherit_classes, inherit_list_forms};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::error::Error;
use crate::job::Job;
use crate::run_files::{PLANS, Plans, stored_model_file, stored_plans};
use crate::source::source_of;
use crate::summary::stored_summary;

impl Job {
    /// What is wrong with the folder is reported later, once it has been locked.
    pub(crate) fn for_run(model: Model, pool: &Pool, run: &RunFolder) -> Result<Job, Error> {
        if !source_of(&model).has_sample(&model) && run.root.read(PLANS)?.is_some() {
            return Job::stored(model, run);
        }
        let pinned = pinned_tables(run).unwrap_or_default();
        let has_begun = run.steps().is_ok_and(|steps| !steps.is_empty());
        let resumed = if has_begun { stored_model_file(run).ok() } else { None };
        Job::plan(model, pool, &pinned, resumed.as_ref())
    }

    /// The job that the coordinator has stored in `run`, so that no other process lists the data.
    pub fn stored(mut model: Model, run: &RunFolder) -> Result<Job, Error> {
        complete_from_stored(&mut model, &stored_model_file(run)?);
        let Plans { train, eval, origin, features } = stored_plans(run)?;
        model.set_spellings(&train.spellings);
        // A trace that was stored has no first weights.
        trace_modules(&mut model)?;
        Ok(Job {
            source: source_of(&model),
            network: Network::compile(model)?,
            train: Arc::new(train),
            eval: eval.map(Arc::new),
            test: None,
            origin,
            features,
        })
    }

    /// The same job under the defaults that the run of `stored` began with.
    pub(crate) fn with_defaults_of(&self, stored: &Model) -> Result<Job, Error> {
        let mut model = self.model().clone();
        model.keep_defaults_of(stored);
        Ok(Job { network: Network::compile(model)?, ..self.clone() })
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
    inherit_list_forms(model, stored);
    inherit_classes(model, stored);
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
