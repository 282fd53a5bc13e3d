//! Prometheus metrics, read off the running parts at each scrape.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use xdl_model_server::Shard;
use xdl_worker::{Conductor, Stats};

use crate::{Call, Server};

/// The bytes of this process's messages, without the framing around them: between workers and
/// servers, and between two of a kind.
static TRAFFIC: [Traffic; 2] = [const { Traffic([const { AtomicU64::new(0) }; 2]) }; 2];

pub(crate) struct Traffic([AtomicU64; 2]);

impl Traffic {
    pub fn of(call: &Call) -> &'static Traffic {
        &TRAFFIC[usize::from(call.is_between_peers())]
    }

    pub fn add(&self, sent: usize, received: usize) {
        self.0[0].fetch_add(sent as u64, Ordering::Relaxed);
        self.0[1].fetch_add(received as u64, Ordering::Relaxed);
    }
}

/// The parts that a process has.
#[derive(Clone, Default)]
pub struct Sources {
    pub workers: Option<Arc<Stats>>,
    pub shard: Option<Arc<Shard>>,
    pub conductor: Option<Arc<Mutex<Conductor>>>,
}

type Labels = Vec<(&'static str, String)>;
type Series = (Labels, f64);

/// Each metric's help and its series, by name. A name that ends in `_total` is a counter's.
#[derive(Default)]
struct Readings(BTreeMap<&'static str, (&'static str, Vec<Series>)>);

impl Readings {
    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        label: Option<(&'static str, &str)>,
        value: f64,
    ) {
        let labels = label.into_iter().map(|(key, value)| (key, value.to_owned())).collect();
        self.0.entry(name).or_insert((help, Vec::new())).1.push((labels, value));
    }

    fn cache(&mut self, cache: &str, received: &AtomicU64, distinct: &AtomicU64) {
        self.add(
            "cache_ids_received_total",
            "Ids that a cache was given",
            Some(("cache", cache)),
            read(received),
        );
        self.add(
            "cache_ids_distinct_total",
            "Distinct ids that a cache passed on",
            Some(("cache", cache)),
            read(distinct),
        );
    }
}

fn read(counter: &AtomicU64) -> f64 {
    counter.load(Ordering::Relaxed) as f64
}

impl Sources {
    pub(crate) fn of_server(server: &Server) -> Sources {
        Sources {
            workers: None,
            shard: Some(server.shard.clone()),
            conductor: server.conductor.clone(),
        }
    }

    fn read(&self) -> Readings {
        let mut all = Readings::default();
        let kinds = [
            ("message_bytes_total", "Bytes of gRPC messages between workers and servers"),
            ("peer_bytes_total", "The same between servers, for their towers, or between workers"),
        ];
        for ((name, help), traffic) in kinds.into_iter().zip(&TRAFFIC) {
            for (direction, bytes) in ["sent", "received"].into_iter().zip(&traffic.0) {
                all.add(name, help, Some(("direction", direction)), read(bytes));
            }
        }
        if let Some(stats) = &self.workers {
            all.add(
                "worker_batches_total",
                "Batches that this process has pushed",
                None,
                read(&stats.batches),
            );
            all.add("worker_samples_total", "Rows in those batches", None, read(&stats.samples));
            all.cache("worker", &stats.ids, &stats.distinct_ids);
            for (stage, seconds) in stats.seconds() {
                all.add(
                    "stage_seconds_total",
                    "Workers' time by stage",
                    Some(("stage", &format!("{stage:?}").to_lowercase())),
                    seconds,
                );
            }
        }
        if let Some(shard) = &self.shard {
            all.cache("forward", &shard.forward.received, &shard.forward.distinct);
            all.cache("backward", &shard.backward.received, &shard.backward.distinct);
            for (tower, held) in shard.tower_names().zip(&shard.supplies.towers) {
                let [ids, runs, lacking] = held.counts.each_ref().map(read);
                for (name, help, value) in [
                    (
                        "tower_content_rows",
                        "Ids whose content this process holds",
                        held.content.rows() as f64,
                    ),
                    ("tower_ids_total", "Ids that were pulled from a server tower", ids),
                    ("tower_runs_total", "Ids that went through it", runs),
                    ("tower_ids_without_content_total", "Ids that read as zeros", lacking),
                ] {
                    all.add(name, help, Some(("tower", tower)), value);
                }
            }
            for (table, size) in shard.table_sizes() {
                all.add(
                    "table_rows",
                    "Rows that this process holds",
                    Some(("table", &table)),
                    size.rows as f64,
                );
                all.add("table_bytes", "Their memory", Some(("table", &table)), size.bytes as f64);
            }
        }
        if let Some(Ok(conductor)) = self.conductor.as_ref().map(|conductor| conductor.lock()) {
            let coordinator = conductor.coordinator();
            let (most, sum) = coordinator.staleness();
            let figures = [
                ("step", "Steps that the weights have taken", coordinator.progress().step),
                (
                    "samples",
                    "Rows that the weights have learnt from",
                    coordinator.progress().samples,
                ),
                (
                    "generation",
                    "Starts and rollbacks of the run",
                    coordinator.revision().generation,
                ),
                ("checkpoint_step", "The newest checkpoint's step", conductor.saved_step()),
                (
                    "staleness_max",
                    "The most steps that were applied while one batch was computed",
                    most,
                ),
                ("staleness_total", "The same, summed over this generation's batches", sum),
            ];
            figures
                .into_iter()
                .for_each(|(name, help, value)| all.add(name, help, None, value as f64));
        }
        all
    }

    pub(crate) fn render(&self) -> String {
        let mut registry = Registry::with_prefix("xdl");
        for (name, (help, series)) in self.read().0 {
            if let Some(name) = name.strip_suffix("_total") {
                let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
                series
                    .iter()
                    .for_each(|(labels, value)| _ = family.get_or_create(labels).inc_by(*value));
                registry.register(name, help, family);
            } else {
                let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
                series
                    .iter()
                    .for_each(|(labels, value)| _ = family.get_or_create(labels).set(*value));
                registry.register(name, help, family);
            }
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a string takes any text");
        text
    }
}
