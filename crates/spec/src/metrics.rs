//! The metrics by which a task is judged, and their names.

use serde_json::{Value as Json, json};
use toml::Value;

use crate::kinds::{Choice, Kind};
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Auc,
    Gauc,
    Logloss,
    Calibration,
    Accuracy,
    Mse,
    Mae,
    Recall(usize),
    Ndcg(usize),
    HitRate(usize),
    Mrr,
    Coverage(usize),
}

/// The metrics that take no parameter.
const PLAIN_METRICS: Choice<Metric> = Choice(&[
    ("auc", Metric::Auc),
    ("gauc", Metric::Gauc),
    ("logloss", Metric::Logloss),
    ("calibration", Metric::Calibration),
    ("accuracy", Metric::Accuracy),
    ("mse", Metric::Mse),
    ("mae", Metric::Mae),
    ("mrr", Metric::Mrr),
]);

impl Metric {
    pub fn name(self) -> String {
        match self {
            Metric::Recall(k) => format!("recall@{k}"),
            Metric::Ndcg(k) => format!("ndcg@{k}"),
            Metric::HitRate(k) => format!("hit_rate@{k}"),
            Metric::Coverage(k) => format!("coverage@{k}"),
            plain => PLAIN_METRICS.word_for(&plain).into(),
        }
    }

    /// Whether it comes from each row's ranking of all items.
    pub fn ranks_catalogue(self) -> bool {
        matches!(self, Metric::Ndcg(_) | Metric::HitRate(_) | Metric::Mrr | Metric::Coverage(_))
    }

    /// A value as one that is higher the better it is.
    pub fn goodness(self, value: f64) -> f64 {
        match self {
            Metric::Logloss | Metric::Mse | Metric::Mae => -value,
            Metric::Calibration => -(value - 1.0).abs(),
            _ => value,
        }
    }
}

pub(crate) struct MetricName;

impl Kind for MetricName {
    type Parsed = Metric;

    fn expected(&self) -> String {
        let with_depth = "\"recall@K\", \"ndcg@K\", \"hit_rate@K\" with K from 1";
        let coverage = format!("\"coverage@K\" with K up to {}", limits::COVERED_ITEMS);
        format!("{}, {with_depth}, {coverage}", PLAIN_METRICS.expected())
    }

    fn parse(&self, value: &Value) -> Option<Metric> {
        if let Some(metric) = PLAIN_METRICS.parse(value) {
            return Some(metric);
        }
        let text = value.as_str()?.to_lowercase();
        if text == "coverage" {
            return Some(Metric::Coverage(10));
        }
        let (name, depth) = text.split_once('@')?;
        let k = depth.parse().ok().filter(|&k| k > 0)?;
        match name {
            "recall" => Some(Metric::Recall(k)),
            "ndcg" => Some(Metric::Ndcg(k)),
            "hit_rate" => Some(Metric::HitRate(k)),
            "coverage" if k <= limits::COVERED_ITEMS => Some(Metric::Coverage(k)),
            _ => None,
        }
    }

    fn write(&self, metric: &Metric) -> Value {
        metric.name().into()
    }

    fn schema(&self) -> Json {
        let mut examples: Vec<String> = PLAIN_METRICS.words().map(String::from).collect();
        let with_depth = [Metric::Recall, Metric::Ndcg, Metric::HitRate, Metric::Coverage];
        examples.extend(with_depth.map(|metric| metric(10).name()));
        json!({ "type": "string", "examples": examples })
    }
}
