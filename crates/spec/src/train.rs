//! `[train]`: how long a run lasts, and how its workers cooperate.

use std::ops::Bound::Included;
use std::time::Duration;

use crate::backend::{Backend, BackendKeys, Device, read_backend};
use crate::data::Data;
use crate::error::{Result, suggest};
use crate::keys::{Conditional, Defaulted, Optional, OptionalSubtable, keys};
use crate::kinds::{Choice, Count, List, NOT_NEGATIVE, Number, POSITIVE_COUNT, Text};
use crate::metrics::Metric;
use crate::mode::{Mode, ModeKeys, read_mode};
use crate::section::Section;
use crate::tasks::Task;

/// The run ends at the first that it reaches of `epochs`, `max_steps` and `max_idle`. Only one that
/// follows its data may have none.
#[derive(Clone, Debug, PartialEq)]
pub struct Train {
    pub epochs: Option<u64>,
    pub max_steps: Option<u64>,
    /// How long a run that follows its data waits for another file.
    pub max_idle: Option<Duration>,
    /// Bytes that a process with tables may take, in place of what its container or machine has.
    pub memory_limit: Option<u64>,
    /// The run whose weights this one starts from.
    pub init_from: Option<String>,
    /// Globs of the weights and tables that start afresh in spite of `init_from`.
    pub reset: Vec<String>,
    pub eval_every_steps: Option<u64>,
    pub log_every_steps: u64,
    pub early_stopping: Option<EarlyStopping>,
    pub mode: Mode,
    pub backend: Backend,
    /// The precision of the operands of training's matrix products.
    pub precision: Float,
    /// The precision of the weights and gradients that workers and servers send each other.
    pub wire_precision: Float,
    /// How long a worker may be silent, or busy with one batch, before another takes its work too.
    pub lease: Duration,
    /// How long a process waits for a peer that does not answer.
    pub peer_timeout: Duration,
}

impl Train {
    /// Whether the dense weights and their optimiser stay on the workers' devices, which average
    /// their gradients among themselves. A backup worker would hold the others up there.
    pub fn uses_all_reduce(&self) -> bool {
        self.backend.is_torch() && self.mode == Mode::Sync { replicas_to_aggregate: None }
    }

    /// Whether each worker trains a replica of the dense weights, which the servers only keep.
    pub fn has_replicas(&self) -> bool {
        self.uses_all_reduce() || self.mode.replicas().is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    F32,
    Bf16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EarlyStopping {
    pub task: String,
    pub metric: Metric,
    pub patience: u64,
    pub min_delta: f64,
}

const FLOATS: Choice<Float> = Choice(&[("f32", Float::F32), ("bf16", Float::Bf16)]);

const IDLE_SECONDS: Number =
    Number::new("a number of seconds up to a billion", Included(0.0), Included(1e9));
const TIMEOUT_SECONDS: Number =
    Number::new("a number of seconds from 0.1 to a million", Included(0.1), Included(1e6));

keys! {
    /// The keys of `[train]`.
    struct TrainKeys includes ModeKeys, BackendKeys {
        /// Passes over the data
        epochs: Defaulted<usize> = POSITIVE_COUNT, default 1;
        /// Loops over the data
        max_steps: Optional<usize> = POSITIVE_COUNT;
        /// By default at each epoch's end
        eval_every_steps: Optional<usize> = POSITIVE_COUNT;
        /// For metrics.jsonl and TensorBoard
        log_every_steps: Defaulted<usize> = POSITIVE_COUNT, default 100;
        /// A followed run, or a command's stream, ends after this long with no new rows
        max_idle_seconds: Optional<f64> = IDLE_SECONDS;
        /// Another run to start from
        init_from: Optional<String> = Text;
        /// Globs of what starts afresh
        reset: Optional<Vec<String>> = List(Text);
        /// Save and stop short of this
        memory_limit_mib: Optional<usize> = Count(1..=1 << 40);
        /// Stop once evaluations get no better
        early_stopping: OptionalSubtable<EarlyStoppingKeys>;
        /// Of the operands of training's matrix products; by default f32, and on a GPU bf16
        precision: Conditional<Float> = FLOATS;
        /// Of the weights and gradients between workers and servers
        wire_precision: Defaulted<Float> = FLOATS, default Float::F32;
        /// Until another worker takes a silent one's batch
        lease_seconds: Defaulted<f64> = TIMEOUT_SECONDS, default 10.0;
        /// Until a silent peer or command fails the run
        peer_timeout_seconds: Defaulted<f64> = TIMEOUT_SECONDS, default 600.0;
    }
}

keys! {
    /// The keys of `train.early_stopping`.
    struct EarlyStoppingKeys shorthand patience {
        /// Such as "click.auc"
        metric: Conditional<String> = Text;
        /// Evaluations in a row
        patience: Defaulted<usize> = POSITIVE_COUNT, default 3;
        /// The least gain that counts
        min_delta: Defaulted<f64> = NOT_NEGATIVE, default 0.0;
    }
}

/// `code_key` is a key that names the user's Python code, if the model has one.
pub(crate) fn read_train(
    section: &mut Section<TrainKeys>,
    data: &Data,
    tasks: &[Task],
    code_key: Option<String>,
) -> Result<Train> {
    if !data.evaluates()
        && let Some(key) = section.first_of(&["eval_every_steps", "early_stopping"])
    {
        let error = section.error(key, "there is no data to evaluate on");
        return Err(error.help("set `data.eval` or `data.holdout`"));
    }
    let max_steps = section.get(TrainKeys::max_steps())?.map(|steps| steps as u64);
    let epochs = read_epochs(section, data, max_steps.is_some())?;
    let max_idle = read_max_idle(section, data)?;
    // A reader that has gone quiet is not started again, unless the model file asks for that.
    let epochs = if max_idle.is_some() && !data.follow { epochs.or(Some(1)) } else { epochs };

    let init_from = match section.get(TrainKeys::init_from())? {
        Some(run) => Some(section.absolute_path("init_from", &run)?),
        None => None,
    };
    let reset = section.get(TrainKeys::reset())?.unwrap_or_default();
    if init_from.is_none() && !reset.is_empty() {
        return Err(section.error("reset", "there is no `init_from`").help("remove it"));
    }

    let backend = read_backend(section, code_key)?;
    let usual_precision = if backend.device() == Device::Cuda { Float::Bf16 } else { Float::F32 };

    Ok(Train {
        backend,
        epochs,
        max_steps,
        max_idle,
        init_from,
        reset,
        mode: read_mode(section)?,
        lease: Duration::from_secs_f64(section.get(TrainKeys::lease_seconds())?),
        peer_timeout: Duration::from_secs_f64(section.get(TrainKeys::peer_timeout_seconds())?),
        precision: section.get(TrainKeys::precision().or(usual_precision))?,
        wire_precision: section.get(TrainKeys::wire_precision())?,
        memory_limit: section.get(TrainKeys::memory_limit_mib())?.map(|mib| (mib as u64) << 20),
        eval_every_steps: section.get(TrainKeys::eval_every_steps())?.map(|steps| steps as u64),
        log_every_steps: section.get(TrainKeys::log_every_steps())? as u64,
        early_stopping: section
            .optional_table(TrainKeys::early_stopping(), |stop| read_early_stopping(stop, tasks))?,
    })
}

/// The default applies only where nothing else ends the run. A followed run has no epochs.
fn read_epochs(
    section: &mut Section<TrainKeys>,
    data: &Data,
    has_max_steps: bool,
) -> Result<Option<u64>> {
    if !has_max_steps && !data.follow {
        return Ok(Some(section.get(TrainKeys::epochs())? as u64));
    }
    let epochs = section.get(TrainKeys::epochs().optional())?.map(|epochs| epochs as u64);
    if !data.follow {
        return Ok(epochs);
    }
    if epochs.is_some_and(|epochs| epochs > 1) {
        return Err(section
            .error("epochs", "`data.follow` takes each file once")
            .help("remove it"));
    }
    Ok(None)
}

fn read_max_idle(section: &mut Section<TrainKeys>, data: &Data) -> Result<Option<Duration>> {
    let Some(seconds) = section.get(TrainKeys::max_idle_seconds())? else { return Ok(None) };
    if !data.follow && data.command.is_none() {
        let message = "applies to `data.follow = true` and to a command only";
        return Err(section.error("max_idle_seconds", message).help("remove it"));
    }
    if !data.follow && seconds == 0.0 {
        let error = section.error("max_idle_seconds", "is 0, so the command could write no row");
        return Err(error.help("give it more time than it takes to start"));
    }
    Ok(Some(Duration::from_secs_f64(seconds)))
}

/// One metric of one task, which early stopping can watch.
struct TaskMetric<'a> {
    /// The full name, such as `click.auc`.
    name: String,
    task: &'a str,
    metric: Metric,
}

impl TaskMetric<'_> {
    fn answers_to(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name) || self.metric.name().eq_ignore_ascii_case(name)
    }
}

fn read_early_stopping(
    section: &mut Section<EarlyStoppingKeys>,
    tasks: &[Task],
) -> Result<EarlyStopping> {
    let mut all = Vec::new();
    for task in tasks {
        for &metric in &task.metrics {
            let name = format!("{}.{}", task.name, metric.name());
            all.push(TaskMetric { name, task: &task.name, metric });
        }
    }
    let Some(first) = all.first() else {
        let error = section.error("", "no task has a metric to watch");
        return Err(error.help("add \"auc\" to a task's `metrics`"));
    };
    let wanted = section.get(EarlyStoppingKeys::metric().or(first.name.clone()))?;
    let matching: Vec<_> = all.iter().filter(|metric| metric.answers_to(&wanted)).collect();
    let [watched] = matching[..] else {
        let names: Vec<_> = all.iter().map(|metric| metric.name.as_str()).collect();
        let message = format!("\"{wanted}\" does not name one metric of one task");
        return Err(section.error("metric", message).help(suggest(&wanted, "metrics", &names)));
    };
    section.record("metric", watched.name.as_str());
    Ok(EarlyStopping {
        task: watched.task.to_owned(),
        metric: watched.metric,
        patience: section.get(EarlyStoppingKeys::patience())? as u64,
        min_delta: section.get(EarlyStoppingKeys::min_delta())?,
    })
}
