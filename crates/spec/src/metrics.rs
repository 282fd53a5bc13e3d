//! The metrics by which a task is judged, and their names.

use serde_json::{Value as Json, json};
use toml::Value;

use crate::kinds::{Choice, Kind};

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
]);

impl Metric {
    pub fn name(self) -> String {
        match self {
            Metric::Recall(k) => format!("recall@{k}"),
            plain => PLAIN_METRICS.word_for(&plain).into(),
        }
    }
}

pub(crate) struct MetricName;

impl Kind for MetricName {
    type Parsed = Metric;

    fn expected(&self) -> String {
        PLAIN_METRICS.expected() + ", \"recall@K\" with K from 1"
    }

    fn parse(&self, value: &Value) -> Option<Metric> {
        if let Some(metric) = PLAIN_METRICS.parse(value) {
            return Some(metric);
        }
        let k = value.as_str()?.to_lowercase().strip_prefix("recall@")?.parse().ok()?;
        if k > 0 { Some(Metric::Recall(k)) } else { None }
    }

    fn write(&self, metric: &Metric) -> Value {
        metric.name().into()
    }

    fn schema(&self) -> Json {
        let mut examples: Vec<String> = PLAIN_METRICS.words().map(String::from).collect();
        examples.push(Metric::Recall(10).name());
        json!({ "type": "string", "examples": examples })
    }
}
