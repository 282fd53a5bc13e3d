//! Prometheus metrics.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use hyper::StatusCode;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::server::{Served, State};

const PREFIX: &str = "xdl_serve";
const SECONDS: [f64; 16] = [
    1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 7.5e-3, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0,
    5.0,
];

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
    /// Those that a feature has been given, and those of them that had no row.
    ids: [Family<Label<String>, Counter>; 2],
}

/// One sparse feature's counts of ids and of unseen ids.
pub(crate) struct FeatureIds {
    label: Label<String>,
    totals: [Counter; 2],
    /// The totals when this version of the model began to serve.
    before: [u64; 2],
}

impl Metrics {
    pub fn new() -> Metrics {
        let sizes = |count| Histogram::new(exponential_buckets(1.0, 2.0, count));
        let mut metrics = Metrics {
            registry: Registry::with_prefix(PREFIX),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            queue_seconds: Histogram::new(SECONDS),
            batch_rows: sizes(15),
            batch_requests: sizes(6),
            loads: Counter::default(),
            load_failures: Counter::default(),
            ids: Default::default(),
        };
        macro_rules! register {
            ($($name:literal $metric:expr, $help:literal;)*) => {
                $(metrics.registry.register($name, $help, $metric.clone());)*
            };
        }
        register! {
            "requests" metrics.requests, "Requests for scores, by the HTTP status that they got";
            "request_duration_seconds" metrics.request_seconds, "From a request's headers to its scores";
            "queue_wait_seconds" metrics.queue_seconds, "Time spent waiting for a compute thread";
            "batch_rows" metrics.batch_rows, "Rows that went through the network together";
            "batch_requests" metrics.batch_requests, "Requests that went through the network together";
            "model_loads" metrics.loads, "Checkpoints that were taken up";
            "model_load_failures" metrics.load_failures, "Checkpoints that could not be taken up";
            "ids" metrics.ids[0], "Ids that were looked up";
            "unseen_ids" metrics.ids[1], "Ids that had no row, and read as zeros";
        }
        metrics
    }

    pub fn count_request(&self, route: &'static str, status: StatusCode, began: Instant) {
        let route = [("route", route)];
        self.requests.get_or_create(&(route, [("code", status.as_u16())])).inc();
        if status.is_success() {
            self.request_seconds.get_or_create(&route).observe(began.elapsed().as_secs_f64());
        }
    }

    pub fn feature(&self, name: &str) -> FeatureIds {
        let label = [("feature", name.to_owned())];
        let totals = self.ids.each_ref().map(|family| family.get_or_create_owned(&label));
        FeatureIds { label, before: totals.each_ref().map(Counter::get), totals }
    }

    pub fn count_ids(&self, served: &Served, counts: &[[u64; 2]]) {
        for (feature, counts) in served.features.iter().zip(counts) {
            feature.totals.iter().zip(counts).for_each(|(total, &count)| _ = total.inc_by(count));
        }
    }
}

impl State {
    pub fn render_metrics(&self) -> String {
        let (mut now, served) = (Registry::with_prefix(PREFIX), self.served().ok());
        let version = served.as_ref().map_or(0, |served| served.predictor.checkpoint.manifest.step);
        for (name, help, value) in [
            ("model_version", "The step of the checkpoint that is being served", version),
            (
                "ready",
                "Whether a model is loaded and the server is not stopping",
                self.is_ready().into(),
            ),
            (
                "queue_length",
                "Requests that are waiting for a compute thread",
                self.queue.len() as u64,
            ),
            (
                "body_bytes",
                "The bodies of all requests in progress",
                self.body_bytes.load(Ordering::Relaxed) as u64,
            ),
        ] {
            let gauge = Gauge::<u64, AtomicU64>::default();
            gauge.set(value);
            now.register(name, help, gauge);
        }
        let shares = Family::<Label<String>, Gauge<f64, AtomicU64>>::default();
        for FeatureIds { label, totals, before } in
            served.iter().flat_map(|served| &served.features)
        {
            let [all, unseen] = [0, 1].map(|kind| (totals[kind].get() - before[kind]) as f64);
            shares.get_or_create(label).set(unseen / all.max(1.0));
        }
        now.register(
            "unseen_id_ratio",
            "The share of ids with no row, since this version was loaded",
            shares,
        );

        let mut out = String::new();
        let written = text::encode_registry(&mut out, &self.metrics.registry)
            .and_then(|()| text::encode(&mut out, &now));
        written.expect("a string takes any text");
        out
    }
}
