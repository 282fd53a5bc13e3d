//! `[tasks]`: what is predicted, and how it is judged.

use std::mem::discriminant;

use serde::Serialize;

use crate::error::{Result, suggest};
use crate::keys::{Conditional, Defaulted, Includes, Key, Optional, keys};
use crate::kinds::{ANY_NUMBER, Choice, List, NOT_NEGATIVE, POSITIVE, Text};
use crate::labels::{Classes, LabelSet, LabelValues};
use crate::layers::Input;
use crate::metrics::{Metric, MetricName};
use crate::model_file::ModelFile;
use crate::modules::{PROBE, Probe, PythonName};
use crate::names::Names;
use crate::retrieval::{Candidate, RetrievalKeys, read_item_files, read_seen};
use crate::section::Section;

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: String,
    /// The layer that gives the logits, or for retrieval the query.
    pub input: usize,
    /// The column of the labels, or for retrieval that of the candidate's id.
    pub label: String,
    pub classes: Classes,
    /// The task whose probability multiplies this one's.
    pub given: Option<usize>,
    pub candidate: Option<Candidate>,
    pub loss: Loss,
    /// The user's function that training minimises in place of `loss`, as `module:name`.
    pub loss_function: Option<String>,
    pub loss_probe: Option<Probe>,
    pub metrics: Vec<Metric>,
    pub group_by: Option<String>,
    pub loss_weight: f32,
    /// The score of an `mse` task is `output * output_scale + output_offset`.
    pub output_scale: f32,
    pub output_offset: f32,
    pub weight_column: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Logistic,
    Softmax,
    Mse,
    InBatchSoftmax,
    NextItem,
}

const CATALOGUE_METRICS: &[Metric] =
    &[Metric::Ndcg(10), Metric::HitRate(10), Metric::Mrr, Metric::Coverage(10)];

impl Loss {
    fn default_metrics(self) -> &'static [Metric] {
        match self {
            Loss::Logistic => &[Metric::Auc, Metric::Gauc, Metric::Logloss, Metric::Calibration],
            Loss::Softmax => &[Metric::Accuracy, Metric::Logloss],
            Loss::Mse => &[Metric::Mse, Metric::Mae],
            Loss::InBatchSoftmax => &[Metric::Recall(10), Metric::Recall(50)],
            Loss::NextItem => CATALOGUE_METRICS,
        }
    }

    /// The metrics that make sense for it besides its default ones.
    fn other_metrics(self) -> &'static [Metric] {
        match self {
            Loss::Logistic => &[Metric::Accuracy, Metric::Mse, Metric::Mae],
            Loss::Mse => &[Metric::Calibration],
            Loss::InBatchSoftmax => CATALOGUE_METRICS,
            Loss::Softmax | Loss::NextItem => &[],
        }
    }
}

impl Task {
    /// Whether a metric is made of its logits. Those of the catalogue need only each row's place.
    pub fn measures_logits(&self) -> bool {
        self.candidate.is_none() || self.metrics.iter().any(|metric| !metric.ranks_catalogue())
    }
}

const LOSSES: Choice<Loss> = Choice(&[
    ("logistic", Loss::Logistic),
    ("softmax", Loss::Softmax),
    ("mse", Loss::Mse),
    ("in_batch_softmax", Loss::InBatchSoftmax),
    ("next_item", Loss::NextItem),
]);

keys! {
    /// The keys of `[tasks.NAME]`.
    struct TaskKeys includes RetrievalKeys {
        /// The layer with its logits
        input: Conditional<String> = Text;
        /// A column
        label: Defaulted<String> = Text, default "label".into();
        /// What is minimised
        loss: Defaulted<Loss> = LOSSES, default Loss::Logistic;
        /// Your function, as "my_losses:focal"; loss still says what scores and metrics mean
        loss_function: Optional<String> = PythonName;
        /// Training writes this: what loss_function returns for fixed inputs, in a few numbers
        loss_probe: Optional<Probe> = PROBE;
        /// auc, gauc, logloss, calibration, accuracy, mse, mae, recall@K, ndcg@K, hit_rate@K, mrr, coverage@K
        metrics: Conditional<Vec<Metric>> = List(MetricName);
        /// The labels that are 1: a value, a list of values, or a comparison such as ">=4"
        positive: Optional<LabelSet> = LabelValues;
        /// The labels that are 0; beside positive, any other label is an error
        negative: Optional<LabelSet> = LabelValues;
        /// The column that gauc groups by
        group_by: Optional<String> = Text;
        /// Among the tasks
        loss_weight: Defaulted<f64> = NOT_NEGATIVE, default 1.0;
        /// Sample weights
        weight_column: Optional<String> = Text;
        /// mse: a score is output * output_scale + output_offset
        output_scale: Defaulted<f64> = POSITIVE, default 1.0;
        /// mse: added to each score
        output_offset: Defaulted<f64> = ANY_NUMBER, default 0.0;
        /// A task whose probability multiplies this one's
        given: Optional<String> = Text;
    }
}

/// Reads one task. `last_layer` is the layer that no other reads, if there is just one.
pub(crate) fn read_task(
    name: &str,
    section: &mut Section<TaskKeys>,
    names: &mut Names,
    last_layer: Option<&str>,
    task_names: &[String],
) -> Result<Task> {
    let loss = read_loss(section)?;
    let input;
    let label;
    let mut candidate = None;
    if matches!(loss, Loss::InBatchSoftmax | Loss::NextItem) {
        input = read_layer_name(section, names, RetrievalKeys::query(), None)?;
        let (own, id_column) = read_candidate(section, names, loss)?;
        candidate = Some(own);
        label = id_column;
    } else if section.has("query") {
        let error = section.error("query", "is for retrieval");
        return Err(error.help("add `loss = \"in_batch_softmax\"`, or `loss = \"next_item\"`"));
    } else {
        input = read_layer_name(section, names, TaskKeys::input(), last_layer)?;
        label = section.get(TaskKeys::label())?;
    }
    let classes = read_classes(section, loss)?;
    let given = read_given(section, task_names)?;
    let group_by = section.get(TaskKeys::group_by())?;
    let metrics = read_metrics(section, loss, group_by.is_some())?;

    let output_scale = section.get(TaskKeys::output_scale().optional())?;
    let output_offset = section.get(TaskKeys::output_offset().optional())?;
    if loss != Loss::Mse && (output_scale.is_some() || output_offset.is_some()) {
        let key = if output_scale.is_some() { "output_scale" } else { "output_offset" };
        return Err(section.error(key, "applies to `loss = \"mse\"` only").help("remove it"));
    }
    let loss_weight = section.get(TaskKeys::loss_weight())? as f32;
    let weight_column = section.get(TaskKeys::weight_column())?;
    let loss_function = section.get(TaskKeys::loss_function())?;
    let mut loss_probe = None;
    if loss_function.is_some() {
        loss_probe = section.get(TaskKeys::loss_probe())?;
    }
    if loss_function.is_some() && candidate.is_some() {
        let error = section.error("loss_function", "takes labels, and a retrieval task has none");
        return Err(error.help("remove it"));
    }

    // A misspelt `group_by` is reported before a missing one.
    section.refuse_unread()?;
    let group_by = column_for_gauc(section, &metrics, group_by)?;
    Ok(Task {
        name: name.to_owned(),
        input,
        label,
        classes,
        given,
        candidate,
        loss,
        loss_function,
        loss_probe,
        metrics,
        group_by,
        loss_weight,
        output_scale: output_scale.unwrap_or(TaskKeys::output_scale().default()) as f32,
        output_offset: output_offset.unwrap_or(TaskKeys::output_offset().default()) as f32,
        weight_column,
    })
}

/// A retrieval task's candidate, and the column of its id.
fn read_candidate(
    section: &mut Section<TaskKeys>,
    names: &mut Names,
    loss: Loss,
) -> Result<(Candidate, String)> {
    let input = match loss {
        Loss::NextItem => read_item_feature(section, names)?,
        _ => Input::Layer(read_layer_name(section, names, RetrievalKeys::candidate(), None)?),
    };
    let temperature = section.get(RetrievalKeys::temperature())? as f32;
    let id_column;
    let mut negatives = None;
    let mut skip = 0.0;
    let mut positions = None;
    if let Input::Sparse(feature) = input {
        id_column = names.sparse_read().nth(feature).expect("just read").column.name.clone();
        negatives = section.get(RetrievalKeys::negatives())?;
        skip = section.get(RetrievalKeys::skip())? as f32;
        positions = section.get(RetrievalKeys::positions())?;
        for name in section.get(RetrievalKeys::item_features())?.unwrap_or_default() {
            names.follow_item_feature(&name, section, "item_features")?;
        }
    } else {
        id_column = section.get(RetrievalKeys::candidate_id().required())?;
    }
    let candidate = Candidate {
        input,
        temperature,
        items: section.optional_table(RetrievalKeys::items(), read_item_files)?,
        seen: section.optional_table(RetrievalKeys::seen(), read_seen)?,
        keep_seen: section.get(RetrievalKeys::keep_seen())?.unwrap_or(false),
        negatives,
        skip,
        positions,
    };
    Ok((candidate, id_column))
}

fn read_item_feature(section: &mut Section<TaskKeys>, names: &mut Names) -> Result<Input> {
    let name = section.get(RetrievalKeys::candidate().required())?;
    if let [feature @ Input::Sparse(_)] = names.follow(&name, section, "candidate")?[..] {
        return Ok(feature);
    }
    let error = section.error("candidate", format!("`{name}` is not one sparse feature"));
    Err(error.help("name the feature with the row's own item; side features go in `item_features`"))
}

fn read_loss(section: &mut Section<TaskKeys>) -> Result<Loss> {
    section.get(TaskKeys::loss()).map_err(|mut error| {
        if error.message.contains([':', '.']) {
            error.help = Some("a function of your own goes in `loss_function`".into());
        }
        error
    })
}

/// Reads the name of one layer, and returns that layer's position.
fn read_layer_name<Group>(
    section: &mut Section<TaskKeys>,
    names: &mut Names,
    key: Key<Group, Conditional<String>>,
    default: Option<&str>,
) -> Result<usize>
where
    TaskKeys: Includes<Group>,
{
    let key_name = key.name;
    let name = match default {
        Some(layer) => section.get(key.or(layer.to_owned()))?,
        None => section.get(key.required())?,
    };
    match names.follow(&name, section, key_name)?[..] {
        [Input::Layer(layer)] => Ok(layer),
        [Input::Layer(_), ..] => {
            let error = section.error(key_name, format!("`{name}` has several outputs"));
            Err(error.help(format!("name one, as `{name}.GATE`")))
        }
        _ => {
            let error = section.error(key_name, format!("`{name}` is a feature, not a layer"));
            Err(error.help("pass it through a layer, such as an `mlp` with `output_units = 1`"))
        }
    }
}

fn read_classes(section: &mut Section<TaskKeys>, loss: Loss) -> Result<Classes> {
    let classes = Classes {
        positive: section.get(TaskKeys::positive())?,
        negative: section.get(TaskKeys::negative())?,
    };
    if loss != Loss::Logistic
        && let Some((key, _)) = classes.keys().first()
    {
        let error = section.error(key, "makes labels of 0 and 1, which are for the logistic loss");
        return Err(error.help("remove it, or remove `loss`"));
    }
    Ok(classes)
}

fn read_given(section: &mut Section<TaskKeys>, task_names: &[String]) -> Result<Option<usize>> {
    let Some(given) = section.get(TaskKeys::given())? else { return Ok(None) };
    let Some(position) = task_names.iter().position(|name| *name == given) else {
        let names: Vec<_> = task_names.iter().map(String::as_str).collect();
        let error = section.error("given", format!("no task is named `{given}`"));
        return Err(error.help(suggest(&given, "tasks", &names)));
    };
    Ok(Some(position))
}

fn read_metrics(
    section: &mut Section<TaskKeys>,
    loss: Loss,
    has_group_by: bool,
) -> Result<Vec<Metric>> {
    let mut defaults = loss.default_metrics().to_vec();
    if !has_group_by {
        defaults.retain(|&metric| metric != Metric::Gauc);
    }
    let metrics = section.get(TaskKeys::metrics().or(defaults))?;
    let allowed = [loss.default_metrics(), loss.other_metrics()].concat();
    for metric in &metrics {
        // Only the variants are compared, so that `recall@K` is allowed with any K.
        if !allowed.iter().any(|other| discriminant(other) == discriminant(metric)) {
            let message = format!("\"{}\" does not apply to this `loss`", metric.name());
            let names: Vec<_> = allowed.iter().map(|metric| metric.name()).collect();
            let help = format!("its metrics are {}", names.join(", "));
            return Err(section.error("metrics", message).help(help));
        }
    }
    Ok(metrics)
}

/// Returns `group_by` if the task has the metric `gauc`, which needs it. Nothing else reads it.
fn column_for_gauc(
    section: &Section<TaskKeys>,
    metrics: &[Metric],
    group_by: Option<String>,
) -> Result<Option<String>> {
    if !metrics.contains(&Metric::Gauc) {
        if group_by.is_some() {
            tracing::warn!(
                "{}.group_by is only read for \"gauc\", which is not among the task's `metrics`",
                section.dotted_key()
            );
        }
        return Ok(None);
    }
    if group_by.is_none() {
        let error = section.error("metrics", "\"gauc\" needs a column to group by");
        return Err(error.help("add `group_by = \"user_id\"`, or whichever column names the user"));
    }
    Ok(group_by)
}

/// Checks that every `given` leads, through logistic tasks, to one that has none.
pub(crate) fn check_conditions(file: &ModelFile, tasks: &[Task]) -> Result<()> {
    for task in tasks.iter().filter(|task| task.given.is_some()) {
        let key = format!("tasks.{}.given", task.name);
        let mut chain = vec![task];
        while let Some(next) = chain[chain.len() - 1].given {
            chain.push(&tasks[next]);
            if chain.len() > tasks.len() {
                let error = file.error(&key, "the tasks are given each other in a cycle");
                return Err(error.help("remove one `given`"));
            }
        }
        if let Some(other) = chain.iter().find(|task| task.loss != Loss::Logistic) {
            let message = format!("multiplies probabilities, and `{}` is not logistic", other.name);
            return Err(file.error(&key, message).help("remove it, or change that `loss`"));
        }
    }
    Ok(())
}

pub(crate) fn check_loss_weights(file: &ModelFile, tasks: &[Task]) -> Result<()> {
    if tasks.iter().all(|task| task.loss_weight == 0.0) {
        let error = file.error("tasks", "every `loss_weight` is 0, so nothing would be learnt");
        return Err(error.help("raise one"));
    }
    Ok(())
}
