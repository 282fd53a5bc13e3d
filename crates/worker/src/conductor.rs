//! The coordinator with the run's folder: generations, evaluations, manifests and the summary.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};
use xdl_checkpoint::{Manifest, Metrics};
use xdl_coordinator::{Config, Coordinator, Directive, Ending};
use xdl_predictor::Tally;

use crate::resume::{newest_checkpoint, set_aside};
use crate::{Briefing, Error, Failure, Opened, Poll, Reply, Report, Review, Summary, records};

/// It never blocks, except on storage. `now` is the time since any fixed moment.
pub struct Conductor {
    opened: Opened,
    state: Generation,
    interrupted: bool,
    failed_file: Option<PathBuf>,
    summary: Option<Summary>,
}

/// All that starts afresh from a checkpoint.
struct Generation {
    coordinator: Coordinator,
    /// The newest checkpoint's.
    manifest: Option<Manifest>,
    /// The step of the chief's last review, and the hooks' state then.
    reviewed: u64,
    hooks: Map<String, Value>,
    /// The parts of the evaluation that is under way, and the last one's step and result.
    tallies: BTreeMap<usize, Tally>,
    metrics: Option<(u64, Metrics)>,
}

impl Generation {
    /// Claims the next generation, at the newest checkpoint.
    fn begin(opened: &Opened, config: Config, now: Duration) -> Result<Generation, Error> {
        let checkpoint = newest_checkpoint(&opened.run)?;
        let progress = records::progress(opened.job.model(), &config, checkpoint.as_ref())?;
        let generation = opened.run.generation()? + 1;
        opened.run.claim(generation, Vec::new())?;
        if let Some(checkpoint) = &checkpoint {
            tracing::info!("resuming at step {} from {}", progress.step, checkpoint.folder);
        }
        let manifest = checkpoint.map(|checkpoint| checkpoint.manifest);
        Ok(Generation {
            reviewed: progress.step,
            coordinator: Coordinator::new(config, generation, progress, now),
            hooks: manifest.as_ref().map(|manifest| manifest.hooks.clone()).unwrap_or_default(),
            manifest,
            tallies: BTreeMap::new(),
            metrics: None,
        })
    }

    fn current_metrics(&self) -> Option<Metrics> {
        self.metrics
            .as_ref()
            .filter(|(step, _)| *step == self.coordinator.progress().step)
            .map(|(_, metrics)| metrics.clone())
    }
}

impl Conductor {
    pub fn new(opened: Opened, config: Config, now: Duration) -> Result<Conductor, Error> {
        let state = Generation::begin(&opened, config, now)?;
        opened.describe()?;
        opened.run.sweep()?;
        Ok(Conductor { opened, state, interrupted: false, failed_file: None, summary: None })
    }

    /// Once the run has ended.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_ref()
    }

    /// Ends the run after a checkpoint.
    pub fn interrupt(&mut self) {
        self.interrupted = true;
        self.state.coordinator.save_and_end(Ending::Interrupted, None);
    }

    /// Ends the run at once.
    pub fn abort(&mut self, message: String) {
        self.state.coordinator.end(Ending::Failed(message));
    }

    /// Takes in a worker's report, and tells it what to do.
    pub fn poll(&mut self, mut poll: Poll, now: Duration) -> Reply {
        self.state.coordinator.hear(poll.worker, now);
        let is_current =
            |state: &Generation| poll.generation == state.coordinator.version().generation;
        let report = poll
            .report
            .take()
            .filter(|_| is_current(&self.state) && self.state.coordinator.ended().is_none());
        if let Some(Err(error)) = report.map(|report| self.take(&poll, report, now)) {
            self.abort(error.to_string());
        }
        let mut directive = self.state.coordinator.next(poll.worker, now);
        if let Directive::End(ending) = &mut directive {
            self.conclude(ending);
        }

        let is_current = is_current(&self.state);
        let state = &mut self.state;
        let briefing = state.coordinator.term_of(poll.worker).map(|term| {
            let is_new = !is_current || poll.term != term;
            Briefing {
                term,
                hooks: is_new.then(|| state.hooks.clone()),
                records: state.coordinator.records_after(if is_new {
                    state.reviewed
                } else {
                    poll.seen
                }),
                is_holding: state.coordinator.is_holding(),
                saved_step: state.manifest.as_ref().map_or(0, |manifest| manifest.step),
                metrics: state.current_metrics(),
            }
        });
        let coordinator = &state.coordinator;
        Reply {
            directive,
            version: coordinator.version(),
            total_steps: coordinator.total_steps(),
            score_parts: coordinator.config().score_parts,
            briefing,
        }
    }

    fn take(&mut self, poll: &Poll, report: Report, now: Duration) -> Result<(), Error> {
        let coordinator = &mut self.state.coordinator;
        match report {
            Report::Restored => coordinator.restored(),
            Report::Damaged(damage) => {
                set_aside(&self.opened.run, poll.step, &damage)?;
                self.roll_back(now)?;
            }
            Report::Lost(loss) => {
                tracing::warn!("{loss}");
                self.roll_back(now)?;
            }
            Report::Trained(trained) => coordinator.trained(poll.step, trained, now),
            Report::Measured { scale } => coordinator.measured(poll.step, scale, now),
            Report::Scored { part, tally } if coordinator.scored(poll.step, part, now) => {
                self.add_tally(poll.step, part, tally)
            }
            Report::Hold => coordinator.hold(false),
            Report::Evaluate if coordinator.is_reviewing(poll.term, poll.step) => {
                coordinator.evaluate(now)
            }
            Report::Reviewed(review) if coordinator.is_reviewing(poll.term, poll.step) => {
                self.conclude_review(review, now)?
            }
            Report::Failed(Failure { message, weights_are_sound: true, file, unread }) => {
                self.failed_file = file
                    .and_then(|file| self.opened.job.train.files.get(file))
                    .map(|file| file.path.clone());
                coordinator.save_and_end(Ending::Failed(message), unread);
            }
            Report::Failed(Failure { message, .. }) => self.abort(message),
            Report::Scored { .. } | Report::Evaluate | Report::Reviewed(_) => {}
        }
        Ok(())
    }

    fn roll_back(&mut self, now: Duration) -> Result<(), Error> {
        self.state = Generation::begin(&self.opened, self.state.coordinator.config().clone(), now)?;
        if self.interrupted {
            self.interrupt();
        }
        Ok(())
    }

    fn add_tally(&mut self, step: u64, part: usize, tally: Tally) {
        let (state, tasks) = (&mut self.state, &self.opened.job.model().tasks);
        state.tallies.insert(part, tally);
        if state.tallies.len() == state.coordinator.config().score_parts {
            let mut parts = std::mem::take(&mut state.tallies).into_values();
            let mut all = parts.next().unwrap_or_default();
            parts.for_each(|part| all.add(&part));
            state.metrics = Some((step, all.metrics(tasks)));
        }
    }

    fn conclude_review(
        &mut self,
        Review { hooks, saved, is_best, ending }: Review,
        now: Duration,
    ) -> Result<(), Error> {
        let (state, run, model) = (&mut self.state, &self.opened.run, self.opened.job.model());
        (state.reviewed, state.hooks) = (state.coordinator.progress().step, hooks);
        if let Some(saved) = saved {
            let manifest = Manifest {
                hooks: state.hooks.clone(),
                eval: state.current_metrics(),
                best_step: if is_best {
                    Some(state.reviewed)
                } else {
                    state.manifest.as_ref().and_then(|manifest| manifest.best_step)
                },
                ..records::manifest(model, &state.coordinator, saved, ending.as_ref())
            };
            run.publish(&manifest)?;
            tracing::info!("saved {}", run.step_folder(manifest.step));
            let manifest = state.manifest.insert(manifest);
            run.prune(model.checkpoint.keep, manifest.best_step)?;
        }
        let is_saved =
            state.manifest.as_ref().map_or(0, |manifest| manifest.step) == state.reviewed;
        state.coordinator.release(is_saved, ending, now);
        Ok(())
    }

    /// Writes the summary, before any worker hears of the end. If that fails, so has the run.
    fn conclude(&mut self, ending: &mut Ending) {
        let (run, state) = (&self.opened.run, &self.state);
        let generation = state.coordinator.version().generation;
        let summary = self.summary.get_or_insert_with(|| {
            let written = Summary::new(run, state.manifest.as_ref(), ending, generation).and_then(
                |summary| {
                    let summary = Summary { failed_file: self.failed_file.clone(), ..summary };
                    run.sweep()?;
                    summary.write(run).map(|()| summary)
                },
            );
            written.unwrap_or_else(|error| {
                let first_cause = if let Ending::Failed(message) = &*ending {
                    message.clone()
                } else {
                    error.to_string()
                };
                Summary { status: "failed".into(), error: Some(first_cause), ..Summary::default() }
            })
        });
        if let Some(error) = &summary.error {
            *ending = Ending::Failed(error.clone());
        }
    }
}
