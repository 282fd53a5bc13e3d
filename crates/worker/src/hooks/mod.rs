//! The hooks that the model file asks for.

mod early_stopping;
mod metrics_log;
mod schedules;

use xdl_checkpoint::RunFolder;
use xdl_spec::Model;

use crate::Hook;

pub(crate) fn standard(model: &Model, run: &RunFolder) -> Vec<Box<dyn Hook>> {
    let mut hooks: Vec<Box<dyn Hook>> = vec![
        Box::new(metrics_log::MetricsLog::new(model, run.root.clone())),
        Box::new(schedules::CheckpointHook::new(&model.checkpoint)),
    ];
    if model.data.evaluates() {
        hooks.push(Box::new(schedules::EvaluationHook {
            every_steps: model.train.eval_every_steps,
        }));
    }
    if let Some(settings) = &model.train.early_stopping {
        hooks.push(Box::new(early_stopping::EarlyStopping::new(settings.clone())));
    }
    hooks
}
