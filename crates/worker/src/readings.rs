//! What the chief measures at a log point.

use xdl_coordinator::{Readings, StepRecord};
use xdl_model_server::sum_of_squares;
use xdl_protocol::Version;

use crate::context::WorkerContext;
use crate::pipeline::Pipeline;
use crate::stats::Stage;

pub(crate) fn is_log_point(context: &WorkerContext, record: &StepRecord, total_steps: u64) -> bool {
    let job = context.job;
    record.step.is_multiple_of(job.model().train.log_every_steps)
        || record.step == total_steps
        || record.running.is_some()
        // With streams, any epoch may turn out to hold the last step.
        || (record.ends_epoch && job.epoch_shape(context.workers).has_streams())
}

pub(crate) fn take_readings(
    context: &WorkerContext,
    pipeline: &Pipeline,
    version: &Version,
) -> Readings {
    let WorkerContext { job, stats, connections, .. } = context;
    let Pipeline { step, push, .. } = pipeline;
    let mut readings = Readings::default();
    if push.samples > 0 {
        let trained_floats = job.network.graph.layout.trained_floats();
        let dense = step.dense_sync.last_squared_norm(push, trained_floats);
        let tables: f64 = push.gradients.tables.iter().map(|table| sum_of_squares(table)).sum();
        readings.gradient_norm = Some((tables + dense).sqrt());
    }
    // What is wrong with a server shows in the next pull too.
    let rows =
        stats.time(Stage::Pull, || connections.store.count_rows(version)).unwrap_or_default();
    for (table, rows) in job.model().tables.iter().zip(rows) {
        if table.tower.is_none() {
            readings.table_rows.insert(table.name.clone(), rows);
        }
    }
    for stage in Stage::ALL {
        readings.stage_seconds.insert(stage.name().into(), stats.lap_seconds(stage));
    }
    readings.serial_seconds = stats.lap_serial_seconds();
    readings.multiply_adds = stats.lap_multiply_adds();
    readings
}
