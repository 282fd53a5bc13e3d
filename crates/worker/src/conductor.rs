//! The coordinator with the run's folder: what each report leads to, and each reply.

use std::collections::BTreeMap;
use std::time::Duration;

use xdl_coordinator::{Config, Coordinator, Directive, Ending};
use xdl_inference::Tally;

use crate::follow::Look;
use crate::generation::Generation;
use crate::outage::Outage;
use crate::publish::Saving;
use crate::records::Findings;
use crate::resume::quarantine;
use crate::watch::Watch;
use crate::{Briefing, Error, Failure, Opened, Poll, Reply, Report, Review, Summary};

/// A restore, an evaluation or a save may take this many times the deadline for a peer's answer.
const STANDSTILL_PATIENCE: u32 = 12;

/// Between two looks at whether the folder is still this job's. There is also one before each review.
const CLAIM_CHECKS: Duration = Duration::from_secs(5);

pub(crate) fn is_lost_claim(error: &Error) -> bool {
    use xdl_checkpoint::Error::{InUse, Replaced};
    matches!(error, Error::Checkpoint(InUse { .. } | Replaced { .. }))
}

/// It never blocks, except on storage. `now` is the time since any fixed moment.
pub struct Conductor {
    pub(crate) opened: Opened,
    pub(crate) state: Generation,
    watch: Watch,
    /// Workers that have left, with their processes. What they sent before may still arrive, and must not bring them back.
    left: BTreeMap<usize, u64>,
    interrupted: bool,
    pub(crate) failed_on_data: bool,
    /// Whether another process has claimed a later generation, or the folder is no longer this run's.
    pub is_replaced: bool,
    /// When that was last looked at, and the step that the run was held at then.
    claim_checked: (Duration, Option<u64>),
    /// Whether that look failed. The next would hold training up again, so it waits for a review.
    is_unreachable: bool,
    pub(crate) ledgers_written: u64,
    pub(crate) summary: Option<Summary>,
}

impl Conductor {
    pub fn new(opened: Opened, config: Config, now: Duration) -> Result<Conductor, Error> {
        let state = Generation::begin(&opened, config, now)?;
        opened.describe()?;
        opened.run.sweep(state.coordinator.version().generation)?;
        Ok(Conductor {
            opened,
            state,
            watch: Watch::default(),
            left: BTreeMap::new(),
            interrupted: false,
            failed_on_data: false,
            is_replaced: false,
            claim_checked: (now, None),
            is_unreachable: false,
            ledgers_written: 0,
            summary: None,
        })
    }

    pub fn coordinator(&self) -> &Coordinator {
        &self.state.coordinator
    }

    pub fn claim_hash(&self) -> u64 {
        self.state.claim_hash
    }

    /// The newest checkpoint's step, or 0.
    pub fn saved_step(&self) -> u64 {
        self.state.manifest.as_ref().map_or(0, |manifest| manifest.step)
    }

    pub fn heartbeat(&mut self, worker: usize, now: Duration) {
        if !self.left.contains_key(&worker) {
            self.state.coordinator.hear(worker, now);
        }
    }

    /// The worker returns its leases.
    pub fn leave(&mut self, worker: usize, process: u64) {
        self.left.insert(worker, process);
        self.state.coordinator.leave(worker);
    }

    /// Asks for a checkpoint as soon as the weights can stand still.
    pub fn save_soon(&mut self) {
        self.state.coordinator.hold(true);
    }

    /// Notes which workers are alive, and returns the run's ending if it has one.
    pub fn look_around(&mut self, now: Duration) -> Option<Ending> {
        let coordinator = &mut self.state.coordinator;
        let timeout = self.opened.job.model().train.peer_timeout;
        if self.watch.survey(coordinator, now) > timeout {
            let message = format!(
                "no worker has been heard from for {timeout:?}\n  help: start the workers with the same --ps-hosts; the same commands resume"
            );
            coordinator.end(Ending::Failed(message));
        }
        let (still, chief) = self.watch.standstill(coordinator, now);
        if still > timeout * STANDSTILL_PATIENCE {
            let message = format!(
                "the run has stood still for {still:.0?}, with worker {chief} as chief\n  help: see its log, or raise `train.peer_timeout_seconds`; the same commands resume"
            );
            coordinator.end(Ending::Failed(message));
        }
        self.ending()
    }

    /// Once the run has ended, and its summary is written.
    pub fn ending(&mut self) -> Option<Ending> {
        let mut ending = self.state.coordinator.ended()?.clone();
        self.conclude(&mut ending);
        Some(ending)
    }

    /// Once the run has ended.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_ref()
    }

    /// Gives the folder up, as the process is about to end.
    pub fn unlock(&mut self) {
        self.opened.lock = None;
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
        if self.left.get(&poll.worker) == Some(&poll.process) {
            return self.reply(Directive::Wait, None);
        }
        self.left.remove(&poll.worker);
        self.state.coordinator.hear(poll.worker, now);
        self.watch.note(&poll, &self.state.coordinator, self.saved_step());
        poll.seat.iter().for_each(|seat| self.state.coordinator.seat(poll.worker, seat));
        let is_current =
            |state: &Generation| poll.generation == state.coordinator.version().generation;
        let report = poll
            .report
            .take()
            .filter(|_| is_current(&self.state) && self.state.coordinator.ended().is_none());
        if let Some(Err(error)) = report.map(|report| self.take(&poll, report, now)) {
            self.fail(&error);
        }
        if self.state.outage.as_mut().is_some_and(|outage| outage.take_retry(now)) {
            self.save_soon();
        }
        self.follow(now);
        let mut directive = self.state.coordinator.next(poll.worker, now);
        if self.state.coordinator.has_lost_weights() {
            let lost = Report::Lost("every worker that had the dense weights was lost".into());
            self.take(&poll, lost, now).unwrap_or_else(|error| self.abort(error.to_string()));
            directive = self.state.coordinator.next(poll.worker, now);
        }
        if let Err(error) = self.watch_claim(&directive, now) {
            self.fail(&error);
            directive = self.state.coordinator.next(poll.worker, now);
        }
        let is_pausing = self.state.outage.as_ref().is_some_and(Outage::is_pausing);
        if is_pausing && matches!(directive, Directive::Review { .. }) {
            directive = Directive::Wait;
        }
        if let Directive::End(ending) = &mut directive {
            self.conclude(ending);
        }

        self.watch.note_chief(poll.worker, &self.state.coordinator);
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
                parent: state.parent.as_ref().map(|parent| parent.step),
                saving: state.saving.as_ref().map(|Saving { save, .. }| {
                    let coordinator = &state.coordinator;
                    (*save, coordinator.is_starved() || coordinator.is_reviewing(term, save.step))
                }),
                metrics: state.findings().map(|findings| findings.metrics.clone()),
            }
        });
        Reply {
            standing: self.state.coordinator.standing(poll.worker),
            ..self.reply(directive, briefing)
        }
    }

    fn fail(&mut self, error: &Error) {
        self.is_replaced |= is_lost_claim(error);
        self.abort(error.to_string());
    }

    fn reply(&self, directive: Directive, briefing: Option<Briefing>) -> Reply {
        let coordinator = &self.state.coordinator;
        Reply {
            directive,
            version: coordinator.version(),
            total_steps: coordinator.total_steps(),
            score_parts: coordinator.config().score_parts,
            briefing,
            standing: None,
        }
    }

    fn take(&mut self, poll: &Poll, report: Report, now: Duration) -> Result<(), Error> {
        let coordinator = &mut self.state.coordinator;
        let before = coordinator.revision();
        match report {
            Report::Restored => coordinator.restored(),
            Report::Damaged(damage) if !coordinator.is_restoring() => self.abort(damage),
            Report::Damaged(damage) => {
                let step = coordinator.progress().step;
                self.check_claim()?;
                quarantine(&self.opened.run, step, &damage)?;
                self.roll_back(now)?;
            }
            Report::Lost(loss) => {
                let step = coordinator.progress().step;
                self.roll_back(now)?;
                self.watch.note_rollback(&loss, step, &self.state.coordinator);
            }
            Report::Trained(trained, tally) => {
                tally
                    .into_iter()
                    .filter(|_| coordinator.awaits(trained.batch))
                    .for_each(|tally| self.state.running.add(trained.batch, tally));
                coordinator.trained(poll.worker, poll.step, trained, now)
            }
            Report::Drained(batch) => coordinator.drained(batch, now),
            Report::Exchanged(step) => coordinator.exchanged(step),
            Report::Flushed(round) => coordinator.merged(poll.worker, round, true),
            Report::Contributed(round) => coordinator.merged(poll.worker, round, false),
            Report::Measured { scale } => coordinator.measured(poll.step, scale, now),
            Report::Scored { part, tally } if coordinator.scored(poll.step, part, now) => {
                self.add_tally(poll.step, part, tally)
            }
            Report::Hold => coordinator.hold(false),
            Report::Evaluate if coordinator.is_reviewing(poll.term, poll.step) => {
                coordinator.evaluate(now)
            }
            Report::Reviewed(Review { ending: Some(Ending::Finished), .. })
                if poll.step < coordinator.total_steps() => {}
            Report::Reviewed(review) if coordinator.is_reviewing(poll.term, poll.step) => {
                self.conclude_review(review, now)
            }
            Report::Saved(save, saved) => self.publish(save, saved, now)?,
            Report::Unsaved(save, cause) => self.note_unsaved(save, &cause, now)?,
            Report::Failed(Failure { message, weights_are_sound: true, in_data, unread }) => {
                self.failed_on_data |= in_data;
                coordinator.save_and_end(Ending::Failed(message), unread);
            }
            Report::Failed(Failure { message, .. }) => self.abort(message),
            Report::Scored { .. } | Report::Evaluate | Report::Reviewed(_) => {}
        }
        let after = self.state.coordinator.revision();
        if after.generation == before.generation && after.step > before.step {
            self.add_running_metrics();
        }
        Ok(())
    }

    /// To the record of the step that has just been committed, if it is a log point.
    fn add_running_metrics(&mut self) {
        let (Generation { coordinator, running, .. }, model) =
            (&mut self.state, self.opened.job.model());
        let last_step = coordinator.total_steps();
        if let Some(record) = coordinator.last_record().filter(|_| model.data.follow) {
            let is_due =
                record.step.is_multiple_of(model.train.log_every_steps) || record.step == last_step;
            record.running = (is_due || record.ends_epoch || running.is_full())
                .then(|| running.take(&model.tasks));
        }
    }

    /// While a run has no batch: looks for more files, and has what it has learnt saved in time.
    fn follow(&mut self, now: Duration) {
        let is_unsaved = self.state.coordinator.progress().step
            > self.saved_step().max(self.opened.job.first_step());
        let state = &mut self.state;
        let job = &self.opened.job;
        let coordinator = &mut state.coordinator;
        let Some(follower) = state
            .follower
            .as_mut()
            .filter(|_| coordinator.is_starved() && !coordinator.is_holding())
        else {
            return;
        };
        let followed = follower.look(job, now).and_then(|look| {
            match look {
                Look::Found => {
                    let name = [coordinator.revision().generation, coordinator.progress().epoch];
                    if let Some(batches) = follower.publish_round(&self.opened, name, now)? {
                        coordinator.feed(batches);
                    }
                }
                Look::Idle => coordinator.finish(),
                Look::Nothing => {
                    let waited = now.saturating_sub(state.saved_at).as_secs_f64();
                    if is_unsaved
                        && state.saving.is_none()
                        && state.outage.is_none()
                        && job.model().checkpoint.every_seconds.is_none_or(|every| waited >= every)
                    {
                        coordinator.hold(true);
                    }
                }
            }
            Ok(())
        });
        followed.unwrap_or_else(|error| {
            coordinator.save_and_end(Ending::Failed(error.to_string()), None)
        });
    }

    /// Fails if another job has taken the folder over, or it has been removed or replaced.
    pub(crate) fn check_claim(&self) -> Result<(), Error> {
        let run = &self.opened.run;
        let own = self.state.coordinator.version().generation;
        let path = run.root.to_string();
        if crate::claim_hash(run, own)? != self.state.claim_hash {
            return Err(xdl_checkpoint::Error::Replaced { path }.into());
        } else if run.generation()? > own {
            return Err(xdl_checkpoint::Error::InUse { path }.into());
        }
        Ok(())
    }

    /// Checks the claim every so often, and before the chief may write. Storage that does not answer
    /// is left for a save to find.
    fn watch_claim(&mut self, directive: &Directive, now: Duration) -> Result<(), Error> {
        let (checked_at, held_at) = self.claim_checked;
        let step = self.state.coordinator.progress().step;
        let is_new_review = matches!(directive, Directive::Review { .. }) && held_at != Some(step);
        let is_due = now.saturating_sub(checked_at) >= CLAIM_CHECKS && !self.is_unreachable;
        if self.state.coordinator.ended().is_some() || !(is_new_review || is_due) {
            return Ok(());
        }
        self.claim_checked = (now, Some(step).filter(|_| is_new_review));
        match self.check_claim() {
            Err(error) if is_lost_claim(&error) => Err(error),
            checked => {
                self.is_unreachable = checked.is_err();
                Ok(())
            }
        }
    }

    fn roll_back(&mut self, now: Duration) -> Result<(), Error> {
        self.check_claim()?;
        self.state = Generation::begin(&self.opened, self.state.coordinator.config().clone(), now)?;
        self.left.keys().for_each(|&worker| self.state.coordinator.leave(worker));
        if self.interrupted {
            self.interrupt();
        }
        Ok(())
    }

    fn add_tally(&mut self, step: u64, part: usize, tally: Tally) {
        let (state, model) = (&mut self.state, self.opened.job.model());
        state.tallies.insert(part, tally);
        if state.tallies.len() == state.coordinator.config().score_parts {
            let mut parts = std::mem::take(&mut state.tallies).into_values();
            let mut all = parts.next().unwrap_or_default();
            parts.for_each(|part| all.add(&part));
            state.findings = Some(Findings::new(step, all, model));
        }
    }
}
