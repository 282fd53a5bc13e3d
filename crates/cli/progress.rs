//! The hook that shows progress: a bar on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use indicatif::{FormattedDuration, ProgressBar, ProgressStyle};
use xdl_checkpoint::{FeatureStats, Metrics};
use xdl_spec::{LayerKind, Loss, Model, Task};
use xdl_worker::{Ending, Hook, Requests, Start, StepRecord};

use crate::logging::BARS;
use crate::text;

const BAR_EVERY: Duration = Duration::from_millis(200);
const LINE_EVERY: Duration = Duration::from_secs(5);

pub struct Progress {
    tasks: Vec<Task>,
    terms: Vec<(String, f32)>,
    total_steps: u64,
    bar: Option<ProgressBar>,
    window: Window,
    told_running: Instant,
}

/// The steps since progress was last shown.
struct Window {
    began: Instant,
    steps: u64,
    samples: u64,
    loss: f64,
}

impl Window {
    fn new() -> Window {
        Window { began: Instant::now(), steps: 0, samples: 0, loss: 0.0 }
    }
}

/// Takes each task's loss from the first weights, which is near 0.7 when all is well.
pub fn warn_of_large_losses(tasks: &[Task], losses: &[f64]) {
    for (task, loss) in tasks.iter().zip(losses).filter(|(task, loss)| {
        task.loss == Loss::Logistic && **loss * f64::from(task.loss_weight) > 10.0
    }) {
        let mend = match &task.weight_column {
            Some(column) => format!(
                "sample weights are not normalised, so offset those in \"{column}\" with a `loss_weight` of 1 over their mean"
            ),
            None => "give dense features with large values a `transform` or a `scale`".into(),
        };
        tracing::warn!(
            "the first loss of {} is {loss:.1}, where about 0.7 is usual; {mend}",
            task.name
        );
    }
}

impl Progress {
    pub fn new(model: &Model) -> Progress {
        warn_of_likely_mistakes(model);
        Progress {
            tasks: model.tasks.clone(),
            terms: model.losses(),
            total_steps: 0,
            bar: None,
            told_running: Instant::now(),
            window: Window::new(),
        }
    }
}

impl Hook for Progress {
    fn name(&self) -> &str {
        "progress"
    }

    fn begin(&mut self, start: &Start) -> io::Result<()> {
        (self.total_steps, self.window) = (start.total_steps, Window::new());
        if !BARS.is_hidden() {
            let template = if start.total_steps == u64::MAX { "{msg}" } else { "{wide_bar} {msg}" };
            let style = ProgressStyle::with_template(template).expect("a fixed template");
            let bar = self.bar.get_or_insert_with(|| {
                BARS.add(ProgressBar::new(start.total_steps).with_style(style))
            });
            bar.set_position(start.step);
        }
        Ok(())
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        if step.step == 1 {
            warn_of_large_losses(&self.tasks, &step.losses);
        }
        if let Some(running) = step
            .running
            .as_ref()
            .filter(|_| step.ends_epoch || self.told_running.elapsed() >= LINE_EVERY)
        {
            text::metrics(running)
                .iter()
                .for_each(|line| tracing::info!("step {}  running {line}", step.step));
            self.told_running = Instant::now();
        }
        let window = &mut self.window;
        window.steps += 1;
        window.samples += step.samples;
        window.loss += step.samples as f64
            * step
                .losses
                .iter()
                .zip(&self.terms)
                .map(|(loss, (_, weight))| loss * f64::from(*weight))
                .sum::<f64>();
        let elapsed = window.began.elapsed();
        if elapsed >= if self.bar.is_some() { BAR_EVERY } else { LINE_EVERY }
            || step.step == self.total_steps
        {
            let seconds_left = elapsed.as_secs_f64() / window.steps as f64
                * self.total_steps.saturating_sub(step.step) as f64;
            let speed = text::count((window.samples as f64 / elapsed.as_secs_f64()) as u64);
            let figures =
                format!("loss {:.4}  {speed} samples/s", window.loss / window.samples as f64);
            let line = match self.total_steps {
                u64::MAX => format!("step {}  {figures}", step.step),
                total => {
                    let left = FormattedDuration(Duration::from_secs(seconds_left.ceil() as u64));
                    format!(
                        "step {}/{total}  epoch {}  {figures}  {left} left",
                        step.step,
                        step.epoch + 1
                    )
                }
            };
            match &self.bar {
                Some(bar) => {
                    bar.set_position(step.step);
                    bar.set_message(line);
                }
                None => tracing::info!("{line}"),
            }
            self.window = Window::new();
        }
        Ok(Requests::default())
    }

    fn after_evaluation(&mut self, step: u64, metrics: &Metrics) -> io::Result<Requests> {
        text::metrics(metrics).iter().for_each(|line| tracing::info!("step {step}  {line}"));
        Ok(Requests::default())
    }

    fn end(&mut self, _: &Ending) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }
}

pub fn warn_of_likely_mistakes(model: &Model) {
    // Keras users end `units` in the outputs, which here go through the activation.
    for task in model.tasks.iter().filter(|task| task.candidate.is_none()) {
        let layer = &model.layers[task.input];
        let LayerKind::Mlp(mlp) = &layer.kind else { continue };
        if mlp.l2_normalize || (mlp.output_units.is_none() && !mlp.units.is_empty()) {
            tracing::warn!(
                "the outputs of `{}` go through an activation or `l2_normalize`, so {} cannot take every value; end the layer in `output_units` alone",
                layer.name,
                task.name
            );
        }
    }
}

pub fn warn_of_empty_tables(tables: &BTreeMap<String, xdl_checkpoint::TableSize>) {
    for (name, _) in tables.iter().filter(|(_, size)| size.rows == 0) {
        tracing::warn!(
            "the table `{name}` has no rows, so all of its ids read as zeros; lower its `admit_after`, raise its `expire_after_steps`, or check its column"
        );
    }
}

pub fn warn_of_idle_features(features: &BTreeMap<String, FeatureStats>) {
    for (name, stats) in features {
        stats.warning().inspect(|warning| tracing::warn!("`{name}` {warning}"));
    }
}
