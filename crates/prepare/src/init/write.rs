//! The model file's text.

use super::Arch;
use super::features::{DIM, Features};
use super::profile::Profile;
use super::roles::{Role, rounded};
use super::signal::{Label, Loss};
use super::words::USERS;
use crate::Error;

const HOLDOUT: f64 = 0.1;
/// Small data gets epochs for about this many steps, and early stopping.
const ENOUGH_STEPS: u64 = 8000;
/// Ids that come this often on average, in so many rows, bear higher learning rates.
const OFTEN: usize = 20;
const MANY_ROWS: u64 = 100_000;

pub(super) struct Data {
    pub train: Vec<String>,
    pub eval: Vec<String>,
    pub rows: u64,
    pub sampled: usize,
}

/// JSON's strings are TOML's too, and never span lines.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

fn list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(", "))
}

impl Features {
    fn layers(&self, arch: Arch, outputs: usize) -> Result<Vec<String>, Error> {
        let with = |names: &[&str], more: &[String]| {
            list(&[&names.iter().map(|name| name.to_string()).collect::<Vec<_>>(), more].concat())
        };
        let everything = [&self.fields[..], &self.numbers].concat();
        let mlp = |name: &str, inputs: String, rest: &str| {
            format!("{name} = {{ type = \"mlp\", inputs = {inputs}, {rest} }}")
        };
        let last = format!("units = [256, 128], output_units = {outputs}");
        let lacks = |what: &str, help: &str| {
            Err(Error::usage(format!("--arch {} needs {what}", arch.name()), help))
        };
        let pairs = self.field_count + usize::from(arch == Arch::Dlrm && !self.numbers.is_empty());
        Ok(match arch {
            Arch::DeepFm | Arch::Dlrm if pairs < 2 => {
                return lacks("two or more id columns", "choose --arch deepctr");
            }
            Arch::DeepFm if outputs > 1 => {
                return lacks("a label that is not a class", "choose --arch dlrm");
            }
            Arch::Din if self.histories.is_empty() => {
                return lacks(
                    "a history: a list of another column's earlier values",
                    "add one with `xdl sequences`, or choose --arch deepctr",
                );
            }
            Arch::DeepCtr => vec![mlp("logit", list(&everything), &last)],
            Arch::DeepFm => vec![
                mlp("linear", list(&everything), "output_units = 1"),
                format!("pairs = {{ type = \"fm\", fields = {} }}", list(&self.fields)),
                mlp("deep", list(&everything), &last),
                "logit = { type = \"sum\", inputs = [\"linear\", \"pairs\", \"deep\"] }".into(),
            ],
            Arch::DcnV2 => vec![
                format!(
                    "cross = {{ type = \"cross_net\", inputs = {}, depth = 2{} }}",
                    list(&everything),
                    if self.field_count > 16 { ", rank = 64" } else { "" }
                ),
                mlp("deep", list(&everything), "units = [256, 128]"),
                mlp("logit", with(&["cross", "deep"], &[]), &format!("output_units = {outputs}")),
            ],
            Arch::Dlrm => {
                let bottom = &["bottom"][..usize::from(!self.numbers.is_empty())];
                let first = bottom
                    .iter()
                    .map(|name| mlp(name, list(&self.numbers), &format!("units = [64, {DIM}]")));
                let pairs = format!(
                    "pairs = {{ type = \"dot_interaction\", fields = {} }}",
                    with(bottom, &self.fields)
                );
                first
                    .chain([pairs, mlp("logit", with(&[bottom, &["pairs"]].concat(), &[]), &last)])
                    .collect()
            }
            Arch::Din => {
                let (mut layers, mut inputs) = (Vec::new(), everything);
                for (at, (_, query, keys)) in self.histories.iter().enumerate() {
                    let number = if at == 0 { String::new() } else { (at + 1).to_string() };
                    layers.push(format!(
                        "interest{number} = {{ type = \"din_attention\", query = {}, keys = {} }}",
                        list(query),
                        list(keys)
                    ));
                    layers.push(format!(
                        "history{number} = {{ type = \"pool\", inputs = {}, pool = \"sqrtn\" }}",
                        list(keys)
                    ));
                    inputs.extend([format!("interest{number}"), format!("history{number}")]);
                }
                layers.push(mlp("logit", list(&inputs), &last));
                layers
            }
        })
    }
}

/// The batch size, and the lines of `[train]`.
fn schedule(rows: u64) -> (u64, Vec<String>) {
    let batch_size = (rows / 256).next_power_of_two().clamp(32, 1024);
    let steps = rows.div_ceil(batch_size).max(1);
    let (epochs, eval_every) =
        (ENOUGH_STEPS.div_ceil(steps).clamp(1, 100), rounded((steps / 4).max(10) as f64, 1) as u64);
    let mut lines = vec![
        format!("epochs = {epochs}    # of {steps} steps"),
        format!("eval_every_steps = {eval_every}"),
    ];
    lines.extend(
        (eval_every < 500).then(|| format!("log_every_steps = {}", eval_every.div_ceil(5))),
    );
    lines.extend(
        (epochs > 1)
            .then(|| "early_stopping = { patience = 6 }    # the best checkpoint is kept".into()),
    );
    (batch_size, lines)
}

pub(super) fn model_file(
    data: &Data,
    label: &Label,
    profiles: &[Profile],
    roles: &[Role],
    arch: Option<Arch>,
) -> Result<String, Error> {
    let has_histories = roles.iter().any(|role| matches!(role, Role::History(_)));
    let arch = arch.unwrap_or(if has_histories { Arch::Din } else { Arch::DeepCtr });
    let features = Features::new(profiles, roles, arch);
    let reasons = profiles.iter().zip(roles).filter_map(|(own, role)| match role {
        Role::LeftOut(why) => Some(format!("#   {}: {why}", quoted(&own.name))),
        _ => None,
    });
    let reasons: Vec<_> = reasons.collect();
    if features.fields.is_empty() && features.numbers.is_empty() {
        return Err(Error::input(
            format!("no column is left to learn from\n{}", reasons.join("\n")).trim_end(),
            "name one with --keep",
        ));
    }
    let paths = |paths: &[String]| if let [only] = paths { quoted(only) } else { list(paths) };
    let (batch_size, mut train) = schedule(if data.eval.is_empty() {
        (data.rows as f64 * (1.0 - HOLDOUT)) as u64
    } else {
        data.rows
    });
    let eval = match &data.eval[..] {
        [] if data.rows < 10 => {
            train = vec!["epochs = 100".into()];
            format!("# {} rows are too few to hold some out", data.rows)
        }
        [] if label.changes_at(((1.0 - HOLDOUT) * data.sampled as f64) as usize) => {
            format!(
                "holdout = {HOLDOUT}\nholdout_parts = 100    # from all over, since the last rows' labels are unlike the others'"
            )
        }
        [] => format!("holdout = {HOLDOUT}    # the last tenth"),
        eval => format!("eval = {}", paths(eval)),
    };
    let mut task = vec![format!("label = {}", quoted(&label.column))];
    task.extend(label.classes.keys().iter().map(|(key, set)| format!("{key} = {set}")));
    let user = profiles.iter().zip(roles).find(|(own, role)| {
        **role == Role::Id && own.says(USERS) && own.distinct > 50 && own.present > 2 * own.distinct
    });
    match label.loss {
        Loss::Logistic => task.extend(
            user.filter(|(own, _)| !own.is_optional)
                .map(|(own, _)| format!("group_by = {}    # for gauc", quoted(&own.name))),
        ),
        Loss::Softmax(classes) => {
            task.push(format!("loss = \"softmax\"    # of {classes} classes"))
        }
        Loss::Mse => task.push("loss = \"mse\"".into()),
    }
    let outputs = if let Loss::Softmax(classes) = label.loss { classes } else { 1 };
    let ids = profiles.iter().zip(roles).filter(|(_, role)| **role == Role::Id);
    let has_rare_ids =
        ids.map(|(own, _)| own.distinct).any(|distinct| distinct * OFTEN > data.sampled);
    let (dense, sparse) =
        if has_rare_ids || data.rows < MANY_ROWS { (0.001, 0.05) } else { (0.003, 0.2) };
    let optimizers = vec![
        format!("dense = {{ type = \"adam\", lr = {dense} }}"),
        format!("sparse = {{ type = \"adagrad\", lr = {sparse} }}"),
    ];
    let admission = has_rare_ids
        .then(|| "admit_after = 10    # a rarer id would only be learnt by heart".to_owned());
    let sections = [
        (format!("# {} for {}, from {} of the data's {} rows.", arch.name(), quoted(&label.column), data.sampled, data.rows), vec!["# Train it with `xdl-train --model FILE`; `xdl check --model FILE` shows its shapes.".into()]),
        ("# Left out (to use one all the same, pass --keep COLUMN):".into(), reasons),
        ("[data]".into(), vec![format!("train = {}", paths(&data.train)), eval, format!("batch_size = {batch_size}")]),
        ("[sparse]    # ids, each with a row of its own".into(), features.sparse.clone()),
        ("[dense]    # numbers: transform, then x * scale + offset".into(), features.dense.clone()),
        ("[tables]".into(), admission.into_iter().collect()),
("[layers]".into(), features.layers(arch, outputs)?),
        (format!("[tasks.{}]", if label.loss == Loss::Logistic { "click" } else { "score" }), task),
        ("[optimizer]".into(), optimizers),
        ("[train]".into(), train),
    ];
    let filled = sections.iter().filter(|(_, lines)| !lines.is_empty());
    Ok(filled
        .map(|(head, lines)| format!("{head}\n{}", lines.join("\n")))
        .collect::<Vec<_>>()
        .join("\n\n"))
}
