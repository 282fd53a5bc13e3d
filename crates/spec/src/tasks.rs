//! `[tasks]`: what is predicted, and how it is judged.

use crate::Input;
use crate::layers::Names;
use crate::section::*;

const METRICS: Choice<Metric> = Choice(&[
    ("auc", Metric::Auc),
    ("gauc", Metric::Gauc),
    ("logloss", Metric::Logloss),
    ("calibration", Metric::Calibration),
    ("accuracy", Metric::Accuracy),
    ("mse", Metric::Mse),
    ("mae", Metric::Mae),
]);

const LOSSES: Choice<Loss> =
    Choice(&[("logistic", Loss::Logistic), ("softmax", Loss::Softmax), ("mse", Loss::Mse)]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Logistic,
    Softmax,
    Mse,
}

impl Loss {
    /// The metrics that it has by default, and the others that make sense for it.
    fn metrics(self) -> [&'static [Metric]; 2] {
        use Metric::*;
        match self {
            Loss::Logistic => [&[Auc, Gauc, Logloss], &[Calibration, Accuracy, Mse, Mae]],
            Loss::Softmax => [&[Accuracy, Logloss], &[]],
            Loss::Mse => [&[Mse, Mae], &[Calibration]],
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: String,
    pub input: Input,
    pub label: String,
    pub loss: Loss,
    pub metrics: Vec<Metric>,
    pub group_by: Option<String>,
    pub loss_weight: f32,
    pub weight_column: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Auc,
    Gauc,
    Logloss,
    Calibration,
    Accuracy,
    Mse,
    Mae,
}

impl Metric {
    pub fn name(self) -> &'static str {
        METRICS.0.iter().find(|(_, metric)| *metric == self).expect("all are listed").0
    }
}

/// `last_layer` is the only layer that no other reads, if there is just one.
pub(crate) fn read_task(
    name: &str,
    section: &mut Section,
    names: &mut Names,
    last_layer: Option<&String>,
) -> Result<Task> {
    let input = match last_layer {
        Some(layer) => section.or("input", Text, layer.clone())?,
        None => section.required("input", Text)?,
    };
    let [input @ Input::Layer(_)] = names.follow(&input, section, "input")?[..] else {
        let error = section.error("input", format!("`{input}` is a feature, not a layer"));
        return Err(error.help("pass it through a layer, such as an `mlp` with `output_units = 1`"));
    };
    let label = section.or("label", Text, "label".into())?;
    let loss = section.or("loss", LOSSES, Loss::Logistic)?;
    let group_by = section.optional("group_by", Text)?;
    let usual = loss.metrics()[0]
        .iter()
        .copied()
        .filter(|&metric| metric != Metric::Gauc || group_by.is_some());
    let metrics = section.or("metrics", List(METRICS), usual.collect())?;
    let fitting = loss.metrics().concat();
    if let Some(metric) = metrics.iter().find(|metric| !fitting.contains(metric)) {
        let names: Vec<_> = fitting.iter().map(|metric| metric.name()).collect();
        let error = section
            .error("metrics", format!("\"{}\" does not apply to this `loss`", metric.name()));
        return Err(error.help(format!("its metrics are {}", names.join(", "))));
    }
    let loss_weight = section.or("loss_weight", NOT_NEGATIVE, 1.0)? as f32;
    let weight_column = section.optional("weight_column", Text)?;
    section.refuse_unread()?;
    let grouped = metrics.contains(&Metric::Gauc);
    if grouped && group_by.is_none() {
        let error = section.error("metrics", "\"gauc\" needs a column to group by");
        return Err(error.help("add `group_by = \"user_id\"`, or whichever column names the user"));
    }
    if !grouped && group_by.is_some() {
        tracing::warn!(
            "{}.group_by is only read for \"gauc\", which is not among the task's `metrics`",
            section.key
        );
    }
    Ok(Task {
        name: name.to_owned(),
        input,
        label,
        loss,
        metrics,
        group_by: group_by.filter(|_| grouped),
        loss_weight,
        weight_column,
    })
}
