//! The hook that shows progress: a bar on a terminal, and plain lines elsewhere.

use std::io;
use std::time::{Duration, Instant};

use indicatif::{FormattedDuration, ProgressBar, ProgressStyle};
use xdl_checkpoint::Metrics;
use xdl_chief::{Hook, Requests, Start};
use xdl_coordinator::StepRecord;
use xdl_protocol::Ending;
use xdl_spec::{Model, Task};

use crate::logging::BARS;
use crate::text;
use crate::warnings::{warn_of_large_losses, warn_of_likely_mistakes};

const BAR_EVERY: Duration = Duration::from_millis(200);
const LINE_EVERY: Duration = Duration::from_secs(5);

/// Shows one line of progress in place of the last.
pub trait Bar: Send {
    /// `total_steps` is `u64::MAX` while the run's end is not known.
    fn show(&mut self, step: u64, total_steps: u64, line: String);

    fn clear(&mut self);
}

#[derive(Default)]
struct TerminalBar(Option<ProgressBar>);

impl Bar for TerminalBar {
    fn show(&mut self, step: u64, total_steps: u64, line: String) {
        let bar = self.0.get_or_insert_with(|| {
            let template = if total_steps == u64::MAX { "{msg}" } else { "{wide_bar} {msg}" };
            let style = ProgressStyle::with_template(template).expect("a fixed template");
            BARS.add(ProgressBar::new(total_steps).with_style(style))
        });
        bar.set_position(step);
        bar.set_message(line);
    }

    fn clear(&mut self) {
        if let Some(bar) = self.0.take() {
            bar.finish_and_clear();
        }
    }
}

pub struct ProgressHook {
    tasks: Vec<Task>,
    terms: Vec<(String, f32)>,
    total_steps: u64,
    bar: Option<Box<dyn Bar>>,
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

impl ProgressHook {
    pub(crate) fn new(model: &Model) -> ProgressHook {
        let bar: Box<dyn Bar> = Box::new(TerminalBar::default());
        ProgressHook::with_bar(model, (!BARS.is_hidden()).then_some(bar))
    }

    /// Without a bar it logs a line now and then.
    pub fn with_bar(model: &Model, bar: Option<Box<dyn Bar>>) -> ProgressHook {
        warn_of_likely_mistakes(model);
        ProgressHook {
            tasks: model.tasks.clone(),
            terms: model.losses(),
            total_steps: 0,
            bar,
            told_running: Instant::now(),
            window: Window::new(),
        }
    }
}

impl Hook for ProgressHook {
    fn name(&self) -> &str {
        "progress"
    }

    fn begin(&mut self, start: &Start) -> io::Result<()> {
        self.total_steps = start.total_steps;
        self.window = Window::new();
        if let Some(bar) = &mut self.bar {
            bar.show(start.step, start.total_steps, String::new());
        }
        Ok(())
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        if step.step == 1 {
            warn_of_large_losses(&self.tasks, &step.losses);
        }
        if let Some(running) = &step.running
            && (step.ends_epoch || self.told_running.elapsed() >= LINE_EVERY)
        {
            for line in text::metrics(running) {
                tracing::info!("step {}  running {line}", step.step);
            }
            self.told_running = Instant::now();
        }
        let window = &mut self.window;
        window.steps += 1;
        window.samples += step.samples;
        let weighted = step
            .losses
            .iter()
            .zip(&self.terms)
            .map(|(loss, (_, weight))| loss * f64::from(*weight));
        window.loss += step.samples as f64 * weighted.sum::<f64>();
        let elapsed = window.began.elapsed();
        let interval = if self.bar.is_some() { BAR_EVERY } else { LINE_EVERY };
        if elapsed >= interval || step.step == self.total_steps {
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
            match &mut self.bar {
                Some(bar) => bar.show(step.step, self.total_steps, line),
                None => tracing::info!("{line}"),
            }
            self.window = Window::new();
        }
        Ok(Requests::default())
    }

    fn after_evaluation(&mut self, step: u64, metrics: &Metrics) -> io::Result<Requests> {
        for line in text::metrics(metrics) {
            tracing::info!("step {step}  {line}");
        }
        Ok(Requests::default())
    }

    fn end(&mut self, _: &Ending) {
        if let Some(bar) = &mut self.bar {
            bar.clear();
        }
    }
}
