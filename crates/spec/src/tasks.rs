//! `[tasks]`: what is predicted, and how it is judged.

use std::mem::discriminant;

use toml::Value;

use crate::error::suggest;
use crate::names::Names;
use crate::section::*;
use crate::{Classes, Input};

const PLAIN_METRICS: Choice<Metric> = Choice(&[
    ("auc", Metric::Auc),
    ("gauc", Metric::Gauc),
    ("logloss", Metric::Logloss),
    ("calibration", Metric::Calibration),
    ("accuracy", Metric::Accuracy),
    ("mse", Metric::Mse),
    ("mae", Metric::Mae),
]);

const LOSSES: Choice<Loss> = Choice(&[
    ("logistic", Loss::Logistic),
    ("softmax", Loss::Softmax),
    ("mse", Loss::Mse),
    ("in_batch_softmax", Loss::InBatchSoftmax),
]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Logistic,
    Softmax,
    Mse,
    InBatchSoftmax,
}

impl Loss {
    /// The metrics that it has by default, and the others that make sense for it.
    fn metrics(self) -> [&'static [Metric]; 2] {
        use Metric::*;
        match self {
            Loss::Logistic => [&[Auc, Gauc, Logloss, Calibration], &[Accuracy, Mse, Mae]],
            Loss::Softmax => [&[Accuracy, Logloss], &[]],
            Loss::Mse => [&[Mse, Mae], &[Calibration]],
            Loss::InBatchSoftmax => [&[Recall(10), Recall(50)], &[]],
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: String,
    /// A layer: the logits, or for retrieval the query.
    pub input: usize,
    /// For retrieval, the candidate's id.
    pub label: String,
    pub classes: Classes,
    /// The task whose probability multiplies this one's.
    pub given: Option<usize>,
    pub candidate: Option<Candidate>,
    pub loss: Loss,
    pub metrics: Vec<Metric>,
    pub group_by: Option<String>,
    pub loss_weight: f32,
    /// Of an `mse` task, the score is `output * output_scale + output_offset`.
    pub output_scale: f32,
    pub output_offset: f32,
    pub weight_column: Option<String>,
}

/// The other half of a retrieval task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub layer: usize,
    pub temperature: f32,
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
    Recall(usize),
}

impl Metric {
    pub fn name(self) -> String {
        match self {
            Metric::Recall(k) => format!("recall@{k}"),
            plain => PLAIN_METRICS
                .0
                .iter()
                .find(|(_, metric)| *metric == plain)
                .expect("all are listed")
                .0
                .into(),
        }
    }
}

struct AnyMetric;

impl Kind for AnyMetric {
    type Parsed = Metric;
    fn expected(&self) -> String {
        PLAIN_METRICS.expected() + ", \"recall@K\" with K from 1"
    }
    fn parse(&self, value: &Value) -> Option<Metric> {
        let recall = || {
            value.as_str()?.to_lowercase().strip_prefix("recall@")?.parse().ok().filter(|&k| k > 0)
        };
        PLAIN_METRICS.parse(value).or_else(|| recall().map(Metric::Recall))
    }
    fn write(&self, metric: &Metric) -> Value {
        metric.name().into()
    }
}

/// Reads the name of one layer.
fn read_layer(
    section: &mut Section,
    key: &'static str,
    names: &mut Names,
    default: Option<&String>,
) -> Result<usize> {
    let name = match default {
        Some(layer) => section.or(key, Text, layer.clone())?,
        None => section.required(key, Text)?,
    };
    match names.follow(&name, section, key)?[..] {
        [Input::Layer(layer)] => Ok(layer),
        [Input::Layer(_), ..] => Err(section
            .error(key, format!("`{name}` has several outputs"))
            .help(format!("name one, as `{name}.GATE`"))),
        _ => {
            let error = section.error(key, format!("`{name}` is a feature, not a layer"));
            Err(error.help("pass it through a layer, such as an `mlp` with `output_units = 1`"))
        }
    }
}

/// Every `given` leads, through logistic tasks, to one that has none.
pub(crate) fn check_conditions(root: &Section, tasks: &[Task]) -> Result<()> {
    for task in tasks.iter().filter(|task| task.given.is_some()) {
        let chain: Vec<_> = std::iter::successors(Some(task), |task| Some(&tasks[task.given?]))
            .take(tasks.len() + 1)
            .collect();
        let error = |message: String| root.error(&format!("tasks.{}.given", task.name), message);
        if chain.len() > tasks.len() {
            return Err(error("the tasks are given each other in a cycle".into())
                .help("remove one `given`"));
        } else if let Some(other) = chain.iter().find(|task| task.loss != Loss::Logistic) {
            return Err(error(format!(
                "multiplies probabilities, and `{}` is not logistic",
                other.name
            ))
            .help("remove it, or change that `loss`"));
        }
    }
    Ok(())
}

/// `last_layer` is the only layer that no other reads, if there is just one.
pub(crate) fn read_task(
    name: &str,
    section: &mut Section,
    names: &mut Names,
    last_layer: Option<&String>,
    tasks: &[String],
) -> Result<Task> {
    let loss = section.or("loss", LOSSES, Loss::Logistic)?;
    let (input, label, candidate) = if loss == Loss::InBatchSoftmax {
        let (query, layer) = (
            read_layer(section, "query", names, None)?,
            read_layer(section, "candidate", names, None)?,
        );
        let temperature =
            section.or("temperature", Number("a number from 0.001", |x| x >= 1e-3), 1.0)? as f32;
        (query, section.required("candidate_id", Text)?, Some(Candidate { layer, temperature }))
    } else if section.has("query") {
        return Err(section
            .error("query", "is for retrieval")
            .help("add `loss = \"in_batch_softmax\"`"));
    } else {
        (
            read_layer(section, "input", names, last_layer)?,
            section.or("label", Text, "label".into())?,
            None,
        )
    };
    let classes = Classes::read(section)?;
    if let Some((key, _)) = classes.keys().first().filter(|_| loss != Loss::Logistic) {
        let error = section.error(key, "makes labels of 0 and 1, which are for the logistic loss");
        return Err(error.help("remove it, or remove `loss`"));
    }
    let given = section.optional("given", Text)?.map(|given| {
        tasks.iter().position(|task| *task == given).ok_or_else(|| {
            let tasks: Vec<_> = tasks.iter().map(String::as_str).collect();
            section
                .error("given", format!("no task is named `{given}`"))
                .help(suggest(&given, "tasks", &tasks))
        })
    });
    let given = given.transpose()?;
    let group_by = section.optional("group_by", Text)?;
    let usual = loss.metrics()[0]
        .iter()
        .copied()
        .filter(|&metric| metric != Metric::Gauc || group_by.is_some());
    let metrics = section.or("metrics", List(AnyMetric), usual.collect())?;
    let fitting = loss.metrics().concat();
    let fits = |metric| fitting.iter().any(|other| discriminant(other) == discriminant(metric));
    if let Some(metric) = metrics.iter().find(|&metric| !fits(metric)) {
        let names: Vec<_> = fitting.iter().map(|metric| metric.name()).collect();
        let error = section
            .error("metrics", format!("\"{}\" does not apply to this `loss`", metric.name()));
        return Err(error.help(format!("its metrics are {}", names.join(", "))));
    }
    let output_scale = section.optional("output_scale", POSITIVE)?;
    let output_offset = section.optional("output_offset", ANY_NUMBER)?;
    if loss != Loss::Mse && (output_scale.is_some() || output_offset.is_some()) {
        let key = if output_scale.is_some() { "output_scale" } else { "output_offset" };
        return Err(section.error(key, "applies to `loss = \"mse\"` only").help("remove it"));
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
        classes,
        given,
        candidate,
        loss,
        metrics,
        group_by: group_by.filter(|_| grouped),
        loss_weight,
        output_scale: output_scale.unwrap_or(1.0) as f32,
        output_offset: output_offset.unwrap_or(0.0) as f32,
        weight_column,
    })
}
