//! What the chief measures at a log point.

use xdl_coordinator::{Readings, StepRecord, Version};
use xdl_model_server::{Push, Store, sum_of_squares};
use xdl_spec::Model;

use crate::{Stage, Stats};

pub(crate) fn is_log_point(model: &Model, record: &StepRecord, total_steps: u64) -> bool {
    record.step.is_multiple_of(model.train.log_every_steps)
        || record.step == total_steps
        || record.running.is_some()
        // Any of a command's epochs may turn out to hold the last step.
        || (record.ends_epoch && model.data.command.is_some())
}

/// The last batch's gradient is `dense`, and the tables' in `push`.
pub(crate) fn take(
    model: &Model,
    (store, version): (&dyn Store, &Version),
    stats: &Stats,
    push: &Push,
    dense: &[f32],
) -> Readings {
    let mut readings = Readings::default();
    let parts = push.gradients.tables.iter().map(Vec::as_slice).chain([dense]);
    readings.gradient_norm =
        (push.samples > 0).then(|| parts.map(sum_of_squares).sum::<f64>().sqrt());
    // What is wrong with a server shows in the next pull too.
    let rows = stats.time(Stage::Pull, || store.count_rows(version)).unwrap_or_default();
    let tables = model.tables.iter().zip(rows).filter(|(table, _)| table.tower.is_none());
    readings.table_rows = tables.map(|(table, rows)| (table.name.clone(), rows)).collect();
    readings.stage_seconds =
        stats.lap().map(|(stage, seconds)| (format!("{stage:?}").to_lowercase(), seconds)).into();
    readings.serial_seconds = stats.serial_seconds();
    readings
}
