//! What a training process shows at `/metrics`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use xdl_coordinator::CoordinatorService;
use xdl_model_server::Shard;
use xdl_rpc::{MetricSource, Scrape};
use xdl_worker::{Stage, Stats};

/// The roles that a process has. A run in one process has all three.
#[derive(Default)]
pub struct ProcessMetrics {
    pub workers: Option<Arc<Stats>>,
    pub shard: Option<Arc<Shard>>,
    pub coordinator: Option<Arc<CoordinatorService>>,
}

impl MetricSource for ProcessMetrics {
    fn collect(&self, scrape: &mut Scrape) {
        if let Some(stats) = &self.workers {
            collect_workers(scrape, stats);
        }
        if let Some(shard) = &self.shard {
            collect_shard(scrape, shard);
        }
        if let Some(coordinator) = &self.coordinator {
            collect_coordinator(scrape, coordinator);
        }
    }
}

fn read(counter: &AtomicU64) -> f64 {
    counter.load(Ordering::Relaxed) as f64
}

fn collect_cache(scrape: &mut Scrape, cache: &str, received: &AtomicU64, distinct: &AtomicU64) {
    let mut add = |name, help, ids| scrape.add(name, help, &[("cache", cache)], read(ids));
    add("cache_ids_received_total", "Ids that a cache was given", received);
    add("cache_ids_distinct_total", "Distinct ids that a cache passed on", distinct);
}

fn collect_workers(scrape: &mut Scrape, stats: &Stats) {
    let mut add = |name, help, count| scrape.add(name, help, &[], read(count));
    add("worker_batches_total", "Batches that this process has pushed", &stats.batches);
    add(
        "worker_samples_total",
        "Samples in the batches that this process has pushed",
        &stats.samples,
    );
    collect_cache(scrape, "worker", &stats.ids, &stats.distinct_ids);
    for stage in Stage::ALL {
        let labels = [("stage", stage.name())];
        scrape.add("stage_seconds_total", "Workers' time by stage", &labels, stats.seconds(stage));
    }
}

fn collect_shard(scrape: &mut Scrape, shard: &Shard) {
    collect_cache(scrape, "forward", &shard.forward.received, &shard.forward.distinct);
    collect_cache(scrape, "backward", &shard.backward.received, &shard.backward.distinct);
    for (tower, loaded) in shard.tower_names().zip(&shard.side_inputs.towers) {
        let mut add = |name, help, value| scrape.add(name, help, &[("tower", tower)], value);
        let rows = loaded.content.rows() as f64;
        let counts = &loaded.counts;
        let ids_without_content = read(&counts.ids_without_content);
        add("tower_content_rows", "Ids whose content this process holds", rows);
        add("tower_ids_total", "Ids that were pulled from a server tower", read(&counts.ids));
        add("tower_runs_total", "Ids that went through a server tower", read(&counts.runs));
        add(
            "tower_ids_without_content_total",
            "Ids with no content for a server tower, which read as zeros",
            ids_without_content,
        );
    }
    for (table, size) in shard.table_sizes() {
        let labels = [("table", table.as_str())];
        scrape.add("table_rows", "Rows that this process holds", &labels, size.rows as f64);
        scrape.add("table_bytes", "Their memory", &labels, size.bytes as f64);
    }
}

fn collect_coordinator(scrape: &mut Scrape, coordinator: &CoordinatorService) {
    let status = coordinator.status();
    let staleness = status.staleness;
    let mut add = |name, help, value: u64| scrape.add(name, help, &[], value as f64);
    add("step", "Steps that the weights have taken", status.step);
    add("samples", "Rows that the weights have learnt from", status.samples);
    add("generation", "Starts and rollbacks of the run", status.generation);
    add("checkpoint_step", "The newest checkpoint's step", status.saved_step);
    if let Some(gate) = status.gate {
        add("gate_held_back", "1 while the newest checkpoint is held back", gate.is_holding.into());
        add(
            "gate_passed_step",
            "The step of the newest checkpoint that has passed",
            gate.passed_step,
        );
    }
    if let Some(lag) = status.lag {
        add("lag_messages", "The topic's messages that wait to be learnt", lag);
        add("skipped_rows", "Rows of bad messages that were skipped", status.skipped_rows);
    }
    add(
        "staleness_max",
        "The most steps that were applied while one batch was computed",
        staleness.max,
    );
    add(
        "staleness_total",
        "Staleness in steps, summed over this generation's batches",
        staleness.total,
    );
}
