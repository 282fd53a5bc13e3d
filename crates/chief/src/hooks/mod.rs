//! The hooks that the model file asks for.

mod checkpoint;
mod early_stopping;
mod evaluation;
mod metrics_log;
mod thinning;

use xdl_checkpoint::{EVALUATION_DUE, RunFolder};
use xdl_job::{Error, Job};

use crate::hook::Hook;

/// A hook's state is stored under its name, so no two may have the same.
pub fn check_hook_names(extra: &[Box<dyn Hook>]) -> Result<(), Error> {
    let mut taken = vec![
        metrics_log::NAME,
        checkpoint::NAME,
        evaluation::NAME,
        early_stopping::NAME,
        EVALUATION_DUE,
    ];
    for name in extra.iter().map(|hook| hook.name()) {
        if taken.contains(&name) {
            return Err(Error::Usage(format!(
                "there is already a hook named \"{name}\"\n  help: rename yours"
            )));
        }
        taken.push(name);
    }
    Ok(())
}

pub(crate) fn standard_hooks(job: &Job, run: &RunFolder) -> Vec<Box<dyn Hook>> {
    let model = job.model();
    let mut hooks: Vec<Box<dyn Hook>> = vec![
        Box::new(metrics_log::MetricsLog::new(job, run.root.clone())),
        Box::new(checkpoint::CheckpointHook::new(&model.checkpoint)),
    ];
    if model.data.evaluates() {
        hooks.push(Box::new(evaluation::EvaluationHook::new(job)));
    }
    if let Some(settings) = &model.train.early_stopping {
        hooks.push(Box::new(early_stopping::EarlyStopping::new(settings.clone())));
    }
    hooks
}
