//! Prometheus metrics.

use std::sync::atomic::AtomicU64;
use std::time::Instant;

use axum::http::StatusCode;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use xdl_data::Joins;
use xdl_inference::{Recommender, ReplicaStatus, SearchMethod};

const PREFIX: &str = "xdl_serve";
const SECONDS: [f64; 16] = [
    1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 7.5e-3, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0,
    5.0,
];

/// A label's name and value, in the form that `prometheus_client` takes.
type Label<V> = [(&'static str, V); 1];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<(Label<&'static str>, Label<u16>), Counter>,
    request_seconds: Family<Label<&'static str>, Histogram, fn() -> Histogram>,
    pub queue_seconds: Histogram,
    pub batch_rows: Histogram,
    pub batch_requests: Histogram,
    pub loads: Counter,
    pub load_failures: Counter,
    pub held_back: Gauge,
    pub side_table_loads: Counter,
    pub recommended_rows: Counter,
    pub cold_rows: Counter,
    ids: Family<Label<String>, Counter>,
    unseen_ids: Family<Label<String>, Counter>,
}

/// The figures that are read off the server at each scrape.
pub(crate) struct Gauges<'a> {
    pub model_version: u64,
    pub is_ready: bool,
    pub queue_length: usize,
    pub body_bytes: usize,
    pub features: &'a [FeatureCounters],
    pub joins: Option<&'a Joins>,
    pub recommender: Option<&'a Recommender>,
    pub replicas: Vec<ReplicaStatus>,
}

/// Counts the ids that one sparse feature was given, and those of them that had no row.
pub(crate) struct FeatureCounters {
    label: Label<String>,
    ids: VersionCounter,
    unseen_ids: VersionCounter,
}

/// A counter that goes on across versions of the model, and knows the current version's share.
struct VersionCounter {
    total: Counter,
    total_at_load: u64,
}

impl VersionCounter {
    fn new(total: Counter) -> VersionCounter {
        VersionCounter { total_at_load: total.get(), total }
    }

    fn since_load(&self) -> f64 {
        (self.total.get() - self.total_at_load) as f64
    }
}

impl FeatureCounters {
    pub fn add(&self, ids: u64, unseen_ids: u64) {
        self.ids.total.inc_by(ids);
        self.unseen_ids.total.inc_by(unseen_ids);
    }

    fn unseen_ratio(&self) -> f64 {
        let ids = self.ids.since_load();
        self.unseen_ids.since_load() / ids.max(1.0)
    }
}

impl Metrics {
    pub fn new() -> Metrics {
        let powers_of_two = |count| Histogram::new(exponential_buckets(1.0, 2.0, count));
        let mut metrics = Metrics {
            registry: Registry::with_prefix(PREFIX),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            queue_seconds: Histogram::new(SECONDS),
            batch_rows: powers_of_two(15),
            batch_requests: powers_of_two(6),
            loads: Counter::default(),
            load_failures: Counter::default(),
            held_back: Gauge::default(),
            side_table_loads: Counter::default(),
            recommended_rows: Counter::default(),
            cold_rows: Counter::default(),
            ids: Family::default(),
            unseen_ids: Family::default(),
        };
        macro_rules! register {
            ($($name:literal $metric:expr, $help:literal;)*) => {
                $(metrics.registry.register($name, $help, $metric.clone());)*
            };
        }
        register! {
            "requests" metrics.requests, "Requests for scores or lists, by the HTTP status that they got";
            "request_duration_seconds" metrics.request_seconds, "From a request's headers to its scores";
            "queue_wait_seconds" metrics.queue_seconds, "Time spent waiting for a compute thread";
            "batch_rows" metrics.batch_rows, "Rows that went through the network together";
            "batch_requests" metrics.batch_requests, "Requests that went through the network together";
            "model_loads" metrics.loads, "Checkpoints that were loaded";
            "model_load_failures" metrics.load_failures, "Checkpoints that could not be loaded";
            "held_back" metrics.held_back, "Watched runs whose newest checkpoint the gate holds back";
            "side_table_loads" metrics.side_table_loads, "Times that refreshed side tables were taken up";
            "recommended_rows" metrics.recommended_rows, "Lists of items that were made";
            "cold_rows" metrics.cold_rows, "Those of them that had no known history, and got the popular items";
            "ids" metrics.ids, "Ids that were looked up";
            "unseen_ids" metrics.unseen_ids, "Ids that had no row, and read as zeros";
        }
        metrics
    }

    pub fn count_request(&self, route: &'static str, status: StatusCode, began: Instant) {
        let route = [("route", route)];
        let code = [("code", status.as_u16())];
        self.requests.get_or_create(&(route, code)).inc();
        if status.is_success() {
            self.request_seconds.get_or_create(&route).observe(began.elapsed().as_secs_f64());
        }
    }

    /// Returns a sparse feature's counters, for a version of the model that is about to be served.
    pub fn feature(&self, name: &str) -> FeatureCounters {
        let label = [("feature", name.to_owned())];
        let ids = VersionCounter::new(self.ids.get_or_create_owned(&label));
        let unseen_ids = VersionCounter::new(self.unseen_ids.get_or_create_owned(&label));
        FeatureCounters { label, ids, unseen_ids }
    }

    /// Writes all metrics in the OpenMetrics text format.
    pub fn render(&self, gauges: &Gauges) -> String {
        let mut out = String::new();
        text::encode_registry(&mut out, &self.registry).expect("a string takes any text");
        text::encode(&mut out, &gauges.registry()).expect("a string takes any text");
        out
    }
}

impl Gauges<'_> {
    fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix(PREFIX);
        let mut add = |name: &str, help: &str, value: u64| {
            let gauge = Gauge::<u64, AtomicU64>::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        };
        add("model_version", "The step of the checkpoint that is being served", self.model_version);
        add(
            "ready",
            "Whether a model is loaded and the server is not stopping",
            self.is_ready.into(),
        );
        add(
            "queue_length",
            "Requests that are waiting for a compute thread",
            self.queue_length as u64,
        );
        add("body_bytes", "The bodies of all requests in progress", self.body_bytes as u64);
        if let Some(recommender) = self.recommender {
            let offer = recommender.offer();
            let method = offer.search_method();
            add("items", "The items that can be recommended", offer.offered_items() as u64);
            let is_in_use = matches!(method, SearchMethod::Index { .. });
            add(
                "index_in_use",
                "Whether items are found by the approximate index",
                is_in_use.into(),
            );
            if let Some(ranking) = recommender.ranking() {
                let step = ranking.checkpoint.manifest.step;
                add("rank_version", "The step of the ranking model's checkpoint", step);
            }
            let recall = Gauge::<f64, AtomicU64>::default();
            recall.set(method.recall());
            let help = "The measured share of the exact top 100 that search finds";
            registry.register("search_recall", help, recall);
        }

        let ratios = Family::<Label<String>, Gauge<f64, AtomicU64>>::default();
        for feature in self.features {
            ratios.get_or_create(&feature.label).set(feature.unseen_ratio());
        }
        let help = "The share of ids with no row, since this version was loaded";
        registry.register("unseen_id_ratio", help, ratios);

        let ratios = Family::<Label<String>, Gauge<f64, AtomicU64>>::default();
        for (lookup, counts) in self.joins.into_iter().flat_map(Joins::counts) {
            let label = [("lookup", lookup.name.clone())];
            ratios.get_or_create(&label).set(counts.absent_share().unwrap_or(0.0));
        }
        let help = "The share of keys that a side table lacks, since it or this version was loaded";
        registry.register("absent_key_ratio", help, ratios);

        let times = Family::<Label<String>, Gauge<f64, AtomicU64>>::default();
        for (lookup, seconds) in self.joins.into_iter().flat_map(Joins::as_of_seconds) {
            times.get_or_create(&[("lookup", lookup.name.clone())]).set(seconds);
        }
        registry.register("as_of_seconds", "The newest event that a side table knows of", times);
        self.add_replicas(&mut registry);
        registry
    }

    fn add_replicas(&self, registry: &mut Registry) {
        type Labels = [(&'static str, String); 2];
        let up = Family::<Labels, Gauge>::default();
        let lookups = Family::<Labels, Counter>::default();
        let failovers = Family::<Labels, Counter>::default();
        for replica in &self.replicas {
            let labels =
                [("shard", replica.shard.to_string()), ("address", replica.address.clone())];
            up.get_or_create(&labels).set(replica.is_up.into());
            lookups.get_or_create(&labels).inc_by(replica.lookups);
            failovers.get_or_create(&labels).inc_by(replica.failovers);
        }
        let help = "Whether a table server answers, and holds the version that is served";
        registry.register("table_replica_up", help, up);
        registry.register("table_lookups", "Lookups that a table server has answered", lookups);
        let help = "Lookups that went on to another replica, since this one had failed or was late";
        registry.register("table_failovers", help, failovers);
    }
}
