//! One point for each log step or evaluation, in `metrics.jsonl` and for TensorBoard.

use std::io;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};
use xdl_checkpoint::{Folder, Metrics};
use xdl_coordinator::StepRecord;
use xdl_optim::learning_rate;
use xdl_report::events;
use xdl_spec::{Optimizer, Optimizers};
use xdl_storage::{Error, Log};

use crate::{Hook, Job, Requests, Start};

pub(crate) const METRICS: &str = "metrics.jsonl";
const EVENTS: &str = "tensorboard";

pub(super) struct MetricsLog {
    folder: Folder,
    /// Each loss's name and weight.
    terms: Vec<(String, f32)>,
    /// The dense and the sparse one, each with the step at which its schedule began.
    optimizers: [(Optimizer, u64); 2],
    total_steps: u64,
    /// The lines, and the events.
    files: Option<[Log; 2]>,
    /// The samples since the last point, and each loss summed over them.
    samples: u64,
    losses: Vec<f64>,
    /// The last point's samples and training time.
    last: (u64, Duration),
}

/// A line that a crash has cut short is none.
pub(crate) fn stored_points(folder: &Folder) -> Result<Vec<Value>, Error> {
    let bytes = folder.read(METRICS)?.unwrap_or_default();
    let point = |line: &[u8]| serde_json::from_slice(line.strip_suffix(b"\n")?).ok();
    Ok(bytes.split_inclusive(|&byte| byte == b'\n').filter_map(point).collect())
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64 / 1e3
}

impl MetricsLog {
    pub fn new(job: &Job, folder: Folder) -> MetricsLog {
        let model = job.model();
        let Optimizers { dense, sparse, .. } = model.optimizer;
        let starts = job.origin.as_ref().map(|origin| origin.starts.clone()).unwrap_or_default();
        let table = model.tables.iter().find(|table| table.optimizer == Some(sparse));
        let sparse_start = table.map_or(0, |table| starts.table(&table.name).schedule);
        MetricsLog {
            folder,
            terms: model.losses(),
            optimizers: [(dense, starts.dense.schedule), (sparse, sparse_start)],
            total_steps: 0,
            files: None,
            samples: 0,
            losses: Vec::new(),
            last: Default::default(),
        }
    }

    /// Both files are written anew, without the points of steps that will be taken again. The events
    /// get a later name, since TensorBoard never goes back in a file that it has read.
    fn reopen(&mut self, step: u64) -> Result<[Log; 2], Error> {
        let mut points = stored_points(&self.folder)?;
        points.retain(|point| point["step"].as_u64().is_some_and(|own| own <= step));
        let progress = |point: &Value| {
            Some((
                point["samples"].as_u64()?,
                Duration::try_from_secs_f64(point["train_seconds"].as_f64()?).ok()?,
            ))
        };
        self.last = points.iter().rev().find_map(progress).unwrap_or_default();
        let lines: String = points.iter().map(|point| format!("{point}\n")).collect();
        let (name, folder) =
            (format!("events.out.tfevents.{:.3}.xdl", now()), self.folder.inner(EVENTS));
        let records = [events::start(now())].into_iter().chain(points.iter().map(events::of_point));
        let events = Log::create(&folder, &name, records.flatten().collect())?;
        folder.sweep(|other| other == name || !other.ends_with(".xdl"))?;
        Ok([Log::create(&self.folder, METRICS, lines.into())?, events])
    }

    fn write(&mut self, mut point: Value) -> io::Result<Requests> {
        point["time"] = now().into();
        let forms = [format!("{point}\n").into_bytes(), events::of_point(&point)];
        let written = self
            .files
            .iter_mut()
            .flatten()
            .zip(forms)
            .try_for_each(|(file, bytes)| file.append(&bytes));
        written.map(|()| Requests::default()).map_err(io::Error::other)
    }
}

impl Hook for MetricsLog {
    fn name(&self) -> &str {
        "metrics_log"
    }

    fn begin(&mut self, start: &Start) -> io::Result<()> {
        (self.total_steps, self.samples, self.losses) =
            (start.total_steps, 0, vec![0.0; self.terms.len()]);
        self.files = Some(self.reopen(start.step).map_err(io::Error::other)?);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.files.iter_mut().flatten().try_for_each(Log::flush).map_err(io::Error::other)
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        self.samples += step.samples;
        self.losses
            .iter_mut()
            .zip(&step.losses)
            .for_each(|(sum, loss)| *sum += loss * step.samples as f64);
        let Some(readings) = &step.readings else { return Ok(Requests::default()) };
        let samples = std::mem::take(&mut self.samples) as f64;
        let means: Vec<_> = self
            .terms
            .iter()
            .zip(&mut self.losses)
            .map(|(term, sum)| (term, std::mem::take(sum) / samples))
            .collect();
        let (before, began) =
            std::mem::replace(&mut self.last, (step.total_samples, step.train_time));
        let [dense_rate, sparse_rate] = self.optimizers.map(|(optimizer, start)| {
            let taken = (step.step - 1).saturating_sub(start);
            learning_rate(&optimizer, taken, self.total_steps.saturating_sub(start))
        });
        let mut point = json!({
            "step": step.step,
            "epoch": step.epoch + 1,
            "samples": step.total_samples,
            "train_seconds": step.train_time.as_secs_f64(),
            "loss": means.iter().map(|((_, weight), mean)| f64::from(*weight) * mean).sum::<f64>(),
            "losses": means.iter().map(|((name, _), mean)| (name.clone(), json!(mean))).collect::<Map<_, _>>(),
            "learning_rate": { "dense": dense_rate, "sparse": sparse_rate },
            "gradient_norm": readings.gradient_norm,
            "samples_per_second": step.total_samples.saturating_sub(before) as f64 / step.train_time.saturating_sub(began).as_secs_f64(),
            "table_rows": readings.table_rows,
            "stage_seconds": readings.stage_seconds,
            "serial_seconds": readings.serial_seconds,
        });
        if let Some(running) = &step.running {
            point["running"] = json!(running);
        }
        self.write(point)
    }

    fn after_evaluation(&mut self, step: u64, metrics: &Metrics) -> io::Result<Requests> {
        self.write(json!({ "step": step, "eval": metrics }))
    }
}
