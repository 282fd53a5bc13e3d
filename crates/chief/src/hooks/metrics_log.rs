//! One point for each log step, evaluation or checkpoint that is held back, in `metrics.jsonl` and for TensorBoard.

use std::io;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};
use xdl_checkpoint::{Folder, Judgement, Metrics};
use xdl_coordinator::StepRecord;
use xdl_job::{Job, METRICS, stored_points};
use xdl_report::events;
use xdl_spec::{Optimizer, Optimizers};
use xdl_storage::{Error, Log};

use super::thinning::{THIN_EVERY_POINTS, Thinning};
use crate::hook::{Hook, Requests, Start};

pub(super) const NAME: &str = "metrics_log";
const EVENTS: &str = "tensorboard";

pub(super) struct MetricsLog {
    folder: Folder,
    losses: Vec<LossTerm>,
    dense_rate: LearningRate,
    sparse_rate: LearningRate,
    total_steps: u64,
    /// They are opened when a term as chief begins.
    files: Option<LogFiles>,
    samples_since_point: u64,
    last_point: PointProgress,
    /// Whether the last checkpoint in the log was held back.
    is_held: bool,
    is_endless: bool,
}

struct LossTerm {
    name: String,
    weight: f32,
    /// The loss summed over the samples since the last point.
    sum: f64,
}

struct LearningRate {
    optimizer: Optimizer,
    /// The step at which its schedule began.
    first_step: u64,
}

struct LogFiles {
    lines: Log,
    events: Log,
    /// The points since they were opened, or since that was last tried.
    new_points: usize,
}

#[derive(Clone, Copy, Default)]
struct PointProgress {
    samples: u64,
    train_time: Duration,
}

impl LearningRate {
    fn of_step(&self, step: u64, total_steps: u64) -> f64 {
        let taken = (step - 1).saturating_sub(self.first_step);
        xdl_optim::learning_rate(
            &self.optimizer,
            taken,
            total_steps.saturating_sub(self.first_step),
        )
    }
}

impl PointProgress {
    /// `None` for the point of an evaluation.
    fn of(point: &Value) -> Option<PointProgress> {
        Some(PointProgress {
            samples: point["samples"].as_u64()?,
            train_time: Duration::try_from_secs_f64(point["train_seconds"].as_f64()?).ok()?,
        })
    }
}

fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64 / 1e3
}

impl MetricsLog {
    pub fn new(job: &Job, folder: Folder) -> MetricsLog {
        let model = job.model();
        let Optimizers { dense, sparse, .. } = model.optimizer;
        let starts = job.origin.as_ref().map(|origin| origin.starts.clone()).unwrap_or_default();
        let table = model.tables.iter().find(|table| table.optimizer == Some(sparse));
        let sparse_start = table.map_or(0, |table| starts.table(&table.name).schedule);
        let term = |(name, weight)| LossTerm { name, weight, sum: 0.0 };
        MetricsLog {
            folder,
            losses: model.losses().into_iter().map(term).collect(),
            dense_rate: LearningRate { optimizer: dense, first_step: starts.dense.schedule },
            sparse_rate: LearningRate { optimizer: sparse, first_step: sparse_start },
            total_steps: 0,
            files: None,
            samples_since_point: 0,
            last_point: PointProgress::default(),
            is_held: false,
            is_endless: job.source.is_online(),
        }
    }

    /// Both files are written anew, without the points of steps that will be taken again. The events
    /// get a later name, since TensorBoard never goes back in a file that it has read.
    fn reopen(&mut self, step: u64) -> Result<(), Error> {
        let mut records = events::start(unix_seconds());
        let mut text = String::new();
        let mut last_point = PointProgress::default();
        let mut is_held = false;
        let step_of = |point: &Value| point["step"].as_u64().filter(|&own| own <= step);
        let mut thinning = Thinning::default();
        if self.is_endless {
            let steps = stored_points(&self.folder)?.filter_map(|point| step_of(&point));
            thinning = Thinning::new(&steps.collect::<Vec<_>>());
        }
        for point in stored_points(&self.folder)?.filter(|point| step_of(point).is_some()) {
            last_point = PointProgress::of(&point).unwrap_or(last_point);
            is_held = point["held_back"].as_u64().map_or(is_held, |held| held == 1);
            if thinning.keeps(&point) {
                records.extend(events::of_point(&point));
                text += &format!("{point}\n");
            }
        }
        self.last_point = last_point;
        self.is_held = is_held;

        let folder = self.folder.inner(EVENTS);
        let name = format!("events.out.tfevents.{:.3}.xdl", unix_seconds());
        let events = Log::create(&folder, &name, records)?;
        let lines = Log::create(&self.folder, METRICS, text.into())?;
        self.files = Some(LogFiles { lines, events, new_points: 0 });
        folder.sweep(|other| other == name || !other.ends_with(".xdl"))
    }

    fn write(&mut self, mut point: Value) -> Result<(), Error> {
        let Some(files) = &mut self.files else { return Ok(()) };
        point["time"] = unix_seconds().into();
        files.lines.append(format!("{point}\n").as_bytes())?;
        files.events.append(&events::of_point(&point))?;
        files.new_points += 1;
        if !self.is_endless || files.new_points < THIN_EVERY_POINTS {
            return Ok(());
        }
        // If storage is away, the log is thinned the next time.
        files.new_points = 0;
        match files.lines.store().and_then(|()| self.reopen(u64::MAX)) {
            Err(error) if error.is_transient() => Ok(()),
            thinned => thinned,
        }
    }

    fn forget_losses(&mut self) {
        self.samples_since_point = 0;
        for term in &mut self.losses {
            term.sum = 0.0;
        }
    }
}

impl Hook for MetricsLog {
    fn name(&self) -> &str {
        NAME
    }

    fn begin(&mut self, start: &Start) -> io::Result<()> {
        self.total_steps = start.total_steps;
        self.forget_losses();
        self.reopen(start.step).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(files) = &mut self.files else { return Ok(()) };
        files.lines.flush().map_err(io::Error::other)?;
        files.events.flush().map_err(io::Error::other)
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        self.samples_since_point += step.samples;
        for (term, loss) in self.losses.iter_mut().zip(&step.losses) {
            term.sum += loss * step.samples as f64;
        }
        let Some(readings) = &step.readings else { return Ok(Requests::default()) };
        let mean = |term: &LossTerm| term.sum / self.samples_since_point as f64;
        let loss: f64 = self.losses.iter().map(|term| f64::from(term.weight) * mean(term)).sum();
        let losses: Map<_, _> =
            self.losses.iter().map(|term| (term.name.clone(), json!(mean(term)))).collect();
        let samples = step.total_samples.saturating_sub(self.last_point.samples);
        let seconds = step.train_time.saturating_sub(self.last_point.train_time).as_secs_f64();
        let mut point = json!({
            "step": step.step,
            "epoch": step.epoch + 1,
            "samples": step.total_samples,
            "train_seconds": step.train_time.as_secs_f64(),
            "loss": loss,
            "losses": losses,
            "learning_rate": {
                "dense": self.dense_rate.of_step(step.step, self.total_steps),
                "sparse": self.sparse_rate.of_step(step.step, self.total_steps),
            },
            "gradient_norm": readings.gradient_norm,
            "samples_per_second": samples as f64 / seconds,
            "table_rows": readings.table_rows,
            "stage_seconds": readings.stage_seconds,
            "serial_seconds": readings.serial_seconds,
            "multiply_adds": readings.multiply_adds,
        });
        if let Some(lag) = step.lag {
            point["lag_messages"] = lag.into();
            point["skipped_rows"] = step.skipped_rows.into();
        }
        if let Some(running) = &step.running {
            point["running"] = json!(running);
        }
        self.forget_losses();
        self.last_point =
            PointProgress { samples: step.total_samples, train_time: step.train_time };
        self.write(point).map_err(io::Error::other)?;
        Ok(Requests::default())
    }

    fn after_verdict(&mut self, judgement: &Judgement) -> io::Result<()> {
        if !judgement.is_held() && !self.is_held {
            return Ok(());
        }
        let mut judgement = judgement.clone();
        // The lists would grow with each checkpoint of a long hold, so only its first has them.
        if !judgement.is_held() || self.is_held {
            judgement.more_learnt += judgement.learnt.len() as u64;
            judgement.learnt.clear();
            judgement.suspects.clear();
        }
        self.is_held = judgement.is_held();
        let point = json!({ "step": judgement.step, "held_back": u8::from(self.is_held), "gate": judgement });
        self.write(point).map_err(io::Error::other)
    }

    fn after_evaluation(&mut self, step: u64, metrics: &Metrics) -> io::Result<Requests> {
        self.write(json!({ "step": step, "eval": metrics })).map_err(io::Error::other)?;
        Ok(Requests::default())
    }
}
