//! Prometheus metrics, which are read off a process's running parts at each scrape.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// The parts of a process that have something to show at `/metrics`.
pub trait MetricSource: Send + Sync {
    fn collect(&self, scrape: &mut Scrape);
}

/// The values of one scrape, by the metric's name. A name that ends in `_total` is a counter's.
#[derive(Default)]
pub struct Scrape {
    metrics: BTreeMap<&'static str, Metric>,
}

struct Metric {
    help: &'static str,
    series: Vec<Series>,
}

struct Series {
    labels: Labels,
    value: f64,
}

type Labels = Vec<(&'static str, String)>;

impl Scrape {
    /// Adds one series to a metric. `labels` are pairs of a key and its value.
    pub fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: f64,
    ) {
        let labels = labels.iter().map(|&(key, value)| (key, value.to_owned())).collect();
        let metric = self.metrics.entry(name).or_insert(Metric { help, series: Vec::new() });
        metric.series.push(Series { labels, value });
    }

    /// Gives the OpenMetrics text.
    pub(crate) fn render(self) -> String {
        let mut registry = Registry::with_prefix("xdl");
        for (name, Metric { help, series }) in self.metrics {
            if let Some(name) = name.strip_suffix("_total") {
                let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
                for Series { labels, value } in series {
                    family.get_or_create(&labels).inc_by(value);
                }
                registry.register(name, help, family);
            } else {
                let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
                for Series { labels, value } in series {
                    family.get_or_create(&labels).set(value);
                }
                registry.register(name, help, family);
            }
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a string takes any text");
        text
    }
}
