//! `[tasks]`: what is predicted, and how it is judged.

use crate::Input;
use crate::layers::Names;
use crate::section::*;

const METRICS: Choice<Metric> = Choice(&[
    ("auc", Metric::Auc),
    ("gauc", Metric::Gauc),
    ("logloss", Metric::Logloss),
    ("calibration", Metric::Calibration),
]);

/// A task with the logistic loss.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: String,
    pub input: Input,
    pub label: String,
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
    section.or("loss", Choice(&[("logistic", ())]), ())?;
    let group_by = section.optional("group_by", Text)?;
    let usual = [Some(Metric::Auc), group_by.as_ref().map(|_| Metric::Gauc), Some(Metric::Logloss)];
    let metrics = section.or("metrics", List(METRICS), usual.into_iter().flatten().collect())?;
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
        metrics,
        group_by: group_by.filter(|_| grouped),
        loss_weight,
        weight_column,
    })
}
