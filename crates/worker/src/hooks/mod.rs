//! The hooks that the model file asks for.

mod early_stopping;
mod metrics_log;
mod schedules;

pub(crate) use metrics_log::{METRICS, stored_points};
use xdl_checkpoint::RunFolder;

use crate::chief::EVALUATION_DUE;
use crate::{Error, Hook, Job};

/// A hook's state is stored under its name, so no two may have the same.
pub fn check_hook_names(extra: &[Box<dyn Hook>]) -> Result<(), Error> {
    let mut taken =
        vec!["metrics_log", "checkpoint", "evaluation", "early_stopping", EVALUATION_DUE];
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

pub(crate) fn standard(job: &Job, run: &RunFolder) -> Vec<Box<dyn Hook>> {
    let model = job.model();
    let mut hooks: Vec<Box<dyn Hook>> = vec![
        Box::new(metrics_log::MetricsLog::new(job, run.root.clone())),
        Box::new(schedules::CheckpointHook::new(&model.checkpoint)),
    ];
    if model.data.evaluates() {
        hooks.push(Box::new(schedules::EvaluationHook {
            every_steps: model.train.eval_every_steps,
            has_epochs: !model.data.follow,
        }));
    }
    if let Some(settings) = &model.train.early_stopping {
        hooks.push(Box::new(early_stopping::EarlyStopping::new(settings.clone())));
    }
    hooks
}
