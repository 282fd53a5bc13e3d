//! Warnings of what is allowed, and likely a mistake.

use std::collections::BTreeMap;

use xdl_checkpoint::FeatureStats;
use xdl_spec::{LayerKind, Loss, Model, Task};

/// Takes each task's loss from the first weights, which is near 0.7 when all is well.
pub fn warn_of_large_losses(tasks: &[Task], losses: &[f64]) {
    for (task, loss) in tasks.iter().zip(losses).filter(|(task, loss)| {
        task.loss == Loss::Logistic && **loss * f64::from(task.loss_weight) > 10.0
    }) {
        let mend = match &task.weight_column {
            Some(column) => format!(
                "sample weights are not normalised, so offset those in \"{column}\" with a `loss_weight` of 1 over their mean"
            ),
            None => "give dense features with large values a `transform` or a `scale`".into(),
        };
        tracing::warn!(
            "the first loss of {} is {loss:.1}, where about 0.7 is usual; {mend}",
            task.name
        );
    }
}

pub fn warn_of_likely_mistakes(model: &Model) {
    // Keras users end `units` in the outputs, which here go through the activation.
    for task in model.tasks.iter().filter(|task| task.candidate.is_none()) {
        let layer = &model.layers[task.input];
        let LayerKind::Mlp(mlp) = &layer.kind else { continue };
        if mlp.l2_normalize || (mlp.output_units.is_none() && !mlp.units.is_empty()) {
            tracing::warn!(
                "the outputs of `{}` go through an activation or `l2_normalize`, so {} cannot take every value; end the layer in `output_units` alone",
                layer.name,
                task.name
            );
        }
    }
}

pub fn warn_of_empty_tables(tables: &BTreeMap<String, xdl_checkpoint::TableSize>) {
    for (name, _) in tables.iter().filter(|(_, size)| size.rows == 0) {
        tracing::warn!(
            "the table `{name}` has no rows, so all of its ids read as zeros; lower its `admit_after`, raise its `expire_after_steps`, or check its column"
        );
    }
}

pub fn warn_of_idle_features(features: &BTreeMap<String, FeatureStats>) {
    for (name, stats) in features {
        if let Some(warning) = stats.warning() {
            tracing::warn!("`{name}` {warning}");
        }
    }
}
