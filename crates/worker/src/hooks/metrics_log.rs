//! `metrics.jsonl`: one object for each log or evaluation point.

use std::io;

use serde_json::{Map, Value, json};
use xdl_checkpoint::{Folder, Metrics};
use xdl_coordinator::StepRecord;
use xdl_spec::Model;
use xdl_storage::Log;

use crate::{Hook, Requests, Start};

const NAME: &str = "metrics.jsonl";

pub(super) struct MetricsLog {
    folder: Folder,
    /// Each loss's name and weight.
    terms: Vec<(String, f32)>,
    every_steps: u64,
    total_steps: u64,
    file: Option<Log>,
    /// The samples since the last point, and each loss summed over them.
    samples: u64,
    losses: Vec<f64>,
}

impl MetricsLog {
    pub fn new(model: &Model, folder: Folder) -> MetricsLog {
        let (terms, every_steps) = (model.losses(), model.train.log_every_steps);
        MetricsLog {
            folder,
            terms,
            every_steps,
            total_steps: 0,
            file: None,
            samples: 0,
            losses: Vec::new(),
        }
    }

    fn write(&mut self, point: Value) -> io::Result<Requests> {
        let written =
            self.file.iter_mut().try_for_each(|file| file.append(format!("{point}\n").as_bytes()));
        written.map(|()| Requests::default()).map_err(io::Error::other)
    }
}

impl Hook for MetricsLog {
    fn name(&self) -> &str {
        "metrics_log"
    }

    /// Drops the points of steps that will be taken again.
    fn begin(&mut self, start: &Start) -> io::Result<()> {
        (self.total_steps, self.samples, self.losses) =
            (start.total_steps, 0, vec![0.0; self.terms.len()]);
        let old = self.folder.read(NAME).map_err(io::Error::other)?.unwrap_or_default();
        let step = |line: &[u8]| {
            serde_json::from_slice::<Value>(line.strip_suffix(b"\n")?).ok()?["step"].as_u64()
        };
        let kept = old
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| step(line).is_some_and(|step| step <= start.step));
        let file = Log::create(&self.folder, NAME, kept.collect::<Vec<_>>().concat());
        self.file = Some(file.map_err(io::Error::other)?);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.iter_mut().try_for_each(Log::flush).map_err(io::Error::other)
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        self.samples += step.samples;
        self.losses
            .iter_mut()
            .zip(&step.losses)
            .for_each(|(sum, loss)| *sum += loss * step.samples as f64);
        if !(step.step.is_multiple_of(self.every_steps)
            || step.step == self.total_steps
            || step.running.is_some())
        {
            return Ok(Requests::default());
        }
        let samples = std::mem::take(&mut self.samples) as f64;
        let means: Vec<_> = self
            .terms
            .iter()
            .zip(&mut self.losses)
            .map(|(term, sum)| (term, std::mem::take(sum) / samples))
            .collect();
        let mut point = json!({
            "step": step.step,
            "epoch": step.epoch + 1,
            "samples": step.total_samples,
            "train_seconds": step.train_time.as_secs_f64(),
            "loss": means.iter().map(|((_, weight), mean)| f64::from(*weight) * mean).sum::<f64>(),
            "losses": means.iter().map(|((name, _), mean)| (name.clone(), json!(mean))).collect::<Map<_, _>>(),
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
