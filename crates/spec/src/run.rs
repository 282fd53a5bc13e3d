//! `[train]` and `[checkpoint]`.

use std::time::Duration;

use crate::error::suggest;
use crate::section::*;
use crate::source::join;
use crate::{Data, Metric, Task, limits};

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
    /// The run whose weights this one starts from, and globs of the names that start afresh.
    pub init_from: Option<String>,
    pub reset: Vec<String>,
    pub eval_every_steps: Option<u64>,
    pub log_every_steps: u64,
    pub early_stopping: Option<EarlyStopping>,
    pub mode: Mode,
    /// Of the operands of training's matrix products, and of the weights and gradients on the wire.
    pub precision: Float,
    pub wire_precision: Float,
    /// How long a worker may be silent, or busy with one batch, before another takes its work too.
    pub lease: Duration,
    /// How long a process waits for a peer that does not answer.
    pub peer_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    F32,
    Bf16,
}

const FLOATS: Choice<Float> = Choice(&[("f32", Float::F32), ("bf16", Float::Bf16)]);

/// The defaults of the optional settings depend on the number of workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sync {
        replicas_to_aggregate: Option<usize>,
    },
    /// Each batch is a step, which the tables take as it arrives.
    Async {
        max_staleness: Option<u64>,
        replicas: Option<Replicas>,
    },
}

/// How workers that each train their own dense weights keep them close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    LocalSgd { merge_every: u64 },
    Ako { partitions: usize },
}

impl Mode {
    pub fn is_async(self) -> bool {
        matches!(self, Mode::Async { .. })
    }

    /// `None` where the servers train the dense weights.
    pub fn replicas(self) -> Option<Replicas> {
        if let Mode::Async { replicas, .. } = self { replicas } else { None }
    }

    pub fn is_ako(self) -> bool {
        matches!(self.replicas(), Some(Replicas::Ako { .. }))
    }
}

fn read_mode(section: &mut Section) -> Result<Mode> {
    const MODES: Choice<&str> =
        Choice(&[("sync", "sync"), ("async", "async"), ("local_sgd", "local_sgd"), ("ako", "ako")]);
    let name = section.or("mode", MODES, "sync")?;
    let owners: [(_, &[_]); 4] = [
        ("replicas_to_aggregate", &["sync"]),
        ("max_staleness", &["async", "local_sgd", "ako"]),
        ("merge_every", &["local_sgd"]),
        ("ako_partitions", &["ako"]),
    ];
    if let Some((idle, modes)) =
        owners.into_iter().find(|(key, modes)| section.has(key) && !modes.contains(&name))
    {
        let error = section
            .error(idle, format!("applies to `mode = \"{}\"` only", modes.join("\"` or `\"")));
        return Err(error.help("remove it, or change `mode`"));
    }
    let replicas = match name {
        "sync" => {
            let replicas_to_aggregate =
                section.optional("replicas_to_aggregate", Count(1..=limits::WORKERS))?;
            return Ok(Mode::Sync { replicas_to_aggregate });
        }
        "local_sgd" => Some(Replicas::LocalSgd {
            merge_every: section.or("merge_every", POSITIVE_COUNT, 8)? as u64,
        }),
        "ako" => {
            Some(Replicas::Ako { partitions: section.or("ako_partitions", Count(1..=1024), 4)? })
        }
        _ => None,
    };
    let max_staleness = section.optional("max_staleness", Count(0..=i64::MAX as usize))?;
    Ok(Mode::Async { max_staleness: max_staleness.map(|steps| steps as u64), replicas })
}

#[derive(Clone, Debug, PartialEq)]
pub struct EarlyStopping {
    pub task: String,
    pub metric: Metric,
    pub patience: u64,
    pub min_delta: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub every_steps: Option<u64>,
    pub every_seconds: Option<f64>,
    pub keep: usize,
    /// One in this many is full, and the others are increments.
    pub full_every: u64,
}

fn read_steps(section: &mut Section, name: &'static str) -> Result<Option<u64>> {
    Ok(section.optional(name, POSITIVE_COUNT)?.map(|steps| steps as u64))
}

pub(crate) fn read_train(section: &mut Section, data: &Data, tasks: &[Task]) -> Result<Train> {
    let needs_data =
        ["eval_every_steps", "early_stopping"].into_iter().find(|key| section.has(key));
    if let Some(key) = needs_data.filter(|_| !data.evaluates()) {
        return Err(section
            .error(key, "there is no data to evaluate on")
            .help("set `data.eval` or `data.holdout`"));
    }
    let max_steps = read_steps(section, "max_steps")?;
    let epochs = match max_steps {
        None if !data.follow => Some(section.or("epochs", POSITIVE_COUNT, 1)? as u64),
        _ => read_steps(section, "epochs")?,
    };
    if data.follow && epochs > Some(1) {
        return Err(section
            .error("epochs", "`data.follow` takes each file once")
            .help("remove it"));
    }
    let idle = Number("a number of seconds up to a billion", |x| (0.0..=1e9).contains(&x));
    let max_idle = section.optional("max_idle_seconds", idle)?.map(Duration::from_secs_f64);
    if max_idle.is_some() && !data.follow {
        let error = section.error("max_idle_seconds", "applies to `data.follow = true` only");
        return Err(error.help("remove it"));
    }
    let init_from = section.optional("init_from", Text)?;
    let init_from =
        init_from.map(|run| section.source.absolute("train.init_from", &run)).transpose()?;
    init_from.iter().for_each(|run| section.record("init_from", Text, run));
    let reset = section.optional("reset", List(Text))?.unwrap_or_default();
    if init_from.is_none() && !reset.is_empty() {
        return Err(section.error("reset", "there is no `init_from`").help("remove it"));
    }
    let mode = read_mode(section)?;
    let mut seconds = |name, default| {
        let allowed =
            Number("a number of seconds from 0.1 to a million", |x| (0.1..=1e6).contains(&x));
        section.or(name, allowed, default).map(Duration::from_secs_f64)
    };
    let (lease, peer_timeout) =
        (seconds("lease_seconds", 10.0)?, seconds("peer_timeout_seconds", 600.0)?);
    section.shorthand("early_stopping", "patience");
    Ok(Train {
        mode,
        precision: section.or("precision", FLOATS, Float::F32)?,
        wire_precision: section.or("wire_precision", FLOATS, Float::F32)?,
        lease,
        peer_timeout,
        epochs: epochs.filter(|_| !data.follow),
        max_steps,
        max_idle,
        init_from,
        reset,
        memory_limit: section
            .optional("memory_limit_mib", Count(1..=1 << 40))?
            .map(|mib| (mib as u64) << 20),
        eval_every_steps: read_steps(section, "eval_every_steps")?,
        log_every_steps: section.or("log_every_steps", POSITIVE_COUNT, 100)? as u64,
        early_stopping: section
            .optional_table("early_stopping", |section| read_early_stopping(section, tasks))?,
    })
}

fn read_early_stopping(section: &mut Section, tasks: &[Task]) -> Result<EarlyStopping> {
    let all = tasks.iter().flat_map(|task| task.metrics.iter().map(move |&metric| (task, metric)));
    let all: Vec<_> =
        all.map(|(task, metric)| (join(&task.name, &metric.name()), task, metric)).collect();
    let Some((first, ..)) = all.first() else {
        return Err(section
            .error("", "no task has a metric to watch")
            .help("add \"auc\" to a task's `metrics`"));
    };
    let wanted = section.or("metric", Text, first.clone())?;
    let matches = all.iter().filter(|(name, _, metric)| {
        name.eq_ignore_ascii_case(&wanted) || metric.name().eq_ignore_ascii_case(&wanted)
    });
    let [(name, task, metric)] = matches.collect::<Vec<_>>()[..] else {
        let names: Vec<_> = all.iter().map(|(name, ..)| name.as_str()).collect();
        let error =
            section.error("metric", format!("\"{wanted}\" does not name one metric of one task"));
        return Err(error.help(suggest(&wanted, "metrics", &names)));
    };
    section.record("metric", Text, name);
    Ok(EarlyStopping {
        task: task.name.clone(),
        metric: *metric,
        patience: section.or("patience", POSITIVE_COUNT, 3)? as u64,
        min_delta: section.or("min_delta", NOT_NEGATIVE, 0.0)?,
    })
}

pub(crate) fn read_checkpoint(section: &mut Section) -> Result<Checkpoint> {
    let every_steps = read_steps(section, "every_steps")?;
    let every_seconds = match every_steps {
        Some(_) => section.optional("every_seconds", POSITIVE)?,
        None => Some(section.or("every_seconds", POSITIVE, 120.0)?),
    };
    let keep = section.or("keep", POSITIVE_COUNT, 3)?;
    let full_every = section.or("full_every", Count(1..=limits::FULL_EVERY), 1)? as u64;
    Ok(Checkpoint { every_steps, every_seconds, keep, full_every })
}
