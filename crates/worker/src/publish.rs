//! What the conductor writes: manifests as saves complete, and the summary at the end.

use std::time::Duration;

use xdl_checkpoint::{Manifest, Part, PartKind};
use xdl_coordinator::Ending;
use xdl_model_server::{Save, Saved};

use crate::conductor::is_lost_claim;
use crate::follow::Stored;
use crate::generation::as_parent;
use crate::outage::{Outage, is_transient};
use crate::{Conductor, Error, Opened, Review, Summary, records};

/// A save under way.
pub(crate) struct Saving {
    pub save: Save,
    /// All of its manifest that the servers do not give.
    manifest: Manifest,
    /// The followed files that it has learnt.
    ledger: Option<Vec<u8>>,
    ending: Option<Ending>,
    is_best: bool,
}

impl Saving {
    /// Whether the run stands still for it, since no later weights could take its place.
    fn is_awaited(&self) -> bool {
        self.ending.is_some() || self.is_best
    }
}

impl Conductor {
    pub(crate) fn conclude_review(
        &mut self,
        Review { hooks, save, is_best, ending }: Review,
        now: Duration,
    ) {
        let (saved_step, state, job) = (self.saved_step(), &mut self.state, &self.opened.job);
        let step = state.coordinator.progress().step;
        let parent = state
            .parent
            .clone()
            .filter(|parent| save.and_then(|save| save.parent) == Some(parent.step));
        let is_repeated =
            state.saving.as_ref().is_some_and(|last| last.save.step == step || save.is_some());
        if is_repeated
            || save
                .is_some_and(|save| save.step != step || save.parent.is_some() != parent.is_some())
        {
            return;
        }
        (state.reviewed, state.hooks) = (step, hooks);
        let Some(save) = save else {
            return state.coordinator.release(saved_step == step, ending, now);
        };
        let is_best = is_best || state.best_due == Some(step);
        let best_before = state.manifest.as_ref().and_then(|manifest| manifest.best_step);
        let mut manifest = Manifest {
            hooks: state.hooks.clone(),
            best_step: if is_best { Some(step) } else { best_before },
            parent,
            ..records::manifest(job, &state.coordinator, ending.as_ref())
        };
        // A followed run is served as it goes, and its scores should not jump between evaluations.
        let data = &job.model().data;
        if let Some(last) = state.manifest.as_ref().filter(|_| data.follow && data.calibrate) {
            manifest.calibration.clone_from(&last.calibration);
        }
        if let Some(findings) = state.findings() {
            findings.add_to(&mut manifest, job.model());
        }
        let mut saving = Saving { save, manifest, ledger: None, ending, is_best };
        if let Some(follower) = &state.follower {
            let Stored { followed, ledger } =
                follower.stored(&state.coordinator.progress().remaining, self.failed_on_data);
            if followed.round.is_none() {
                saving.manifest.cursor.remaining.clear();
            }
            for (column, &spelling) in &follower.spellings {
                saving.manifest.spellings.entry(column.clone()).or_insert(spelling);
            }
            saving.manifest.followed = Some(followed);
            saving.ledger = Some(ledger);
        }
        if !saving.is_awaited() {
            state.coordinator.release(true, None, now);
        }
        (state.saving, state.saved_at) = (Some(saving), now);
    }

    /// The servers have written their files.
    pub(crate) fn publish(&mut self, save: Save, saved: Saved, now: Duration) -> Result<(), Error> {
        let Some(saving) = self.state.saving.take_if(|begun| begun.save == save) else {
            return Ok(());
        };
        let manifest = match self.write_manifest(&saving, saved) {
            Err(error) if error.is_damage() && save.parent.is_some() => {
                let cause = error.to_string();
                let cause = cause.lines().next().unwrap_or_default();
                tracing::warn!("{cause}; the next checkpoint is a full one, and is saved now");
                self.save_again(saving);
                self.state.coordinator.hold(true);
                return Ok(());
            }
            Err(error) if is_transient(&error) => {
                return self.postpone(saving, &error.to_string(), now);
            }
            written => written?,
        };
        let (state, Opened { run, job, .. }) = (&mut self.state, &self.opened);
        tracing::info!(
            "saved {}{}",
            run.step_folder(manifest.step),
            if save.parent.is_some() { " (an increment)" } else { "" }
        );
        state.outage = None;
        state.parent = as_parent(&manifest, job.model());
        let manifest = state.manifest.insert(manifest);
        match state.retention.prune(run, job.model().checkpoint.keep, manifest).map_err(Error::from)
        {
            Err(error) if is_transient(&error) => {
                tracing::warn!("old checkpoints stay until the next save: {error}")
            }
            pruned => pruned?,
        }
        match saving.ending {
            Some(ending) => state.coordinator.end(ending),
            None if saving.is_best => state.coordinator.release(true, None, now),
            None => {}
        }
        Ok(())
    }

    fn write_manifest(&mut self, saving: &Saving, saved: Saved) -> Result<Manifest, Error> {
        self.check_claim()?;
        let Opened { run, job, .. } = &self.opened;
        let mut manifest = records::complete(job, saving.manifest.clone(), saved);
        if let Some(parent) = &manifest.parent {
            self.state.retention.check_chain(run, parent, saving.is_awaited())?;
        }
        if let Some(ledger) = &saving.ledger {
            self.ledgers_written += 1;
            let part = Part {
                kind: PartKind::Followed,
                generation: manifest.generation,
                attempt: self.ledgers_written,
                ..Part::default()
            };
            manifest.files.push(part.write(&run.step_folder(manifest.step), ledger.clone())?);
        }
        run.publish(&manifest)?;
        Ok(manifest)
    }

    /// A server could not write its files, for a `cause` that may pass.
    pub(crate) fn note_unsaved(
        &mut self,
        save: Save,
        cause: &str,
        now: Duration,
    ) -> Result<(), Error> {
        match self.state.saving.take_if(|begun| begun.save == save) {
            Some(saving) => self.postpone(saving, cause, now),
            None => Ok(()),
        }
    }

    fn postpone(&mut self, saving: Saving, cause: &str, now: Duration) -> Result<(), Error> {
        if self.state.outage.is_none() {
            tracing::warn!(
                "the checkpoint of step {} will be tried again: {cause}",
                saving.save.step
            );
        }
        let patience = self.opened.job.model().train.peer_timeout;
        let outage = self.state.outage.get_or_insert(Outage::new(now));
        if !outage.fail(saving.is_awaited(), patience, now) {
            return Err(Error::Other(cause.to_owned()));
        }
        self.save_again(saving);
        Ok(())
    }

    /// The servers have forgotten the changes that the lost save held, so the next is a full one.
    fn save_again(&mut self, Saving { save, ending, is_best, .. }: Saving) {
        let state = &mut self.state;
        state.parent = None;
        if is_best {
            state.best_due = Some(save.step);
            state.coordinator.hold(true);
        }
        if let Some(ending) = ending {
            state.coordinator.save_and_end(ending, None);
        }
    }

    /// Writes the summary, before any worker hears of the end. If that fails, so has the run.
    pub(crate) fn conclude(&mut self, ending: &mut Ending) {
        if self.summary.is_none() && self.check_claim().is_err_and(|error| is_lost_claim(&error)) {
            // The folder is another job's now.
            self.is_replaced = true;
        }
        let (run, state) = (&self.opened.run, &self.state);
        let generation = state.coordinator.version().generation;
        let summary = self.summary.get_or_insert_with(|| {
            let manifest = state.manifest.as_ref().filter(|_| !self.is_replaced);
            let written = Summary::new(run, manifest, ending, generation).and_then(|summary| {
                let summary = Summary { failed_on_data: self.failed_on_data, ..summary };
                if !self.is_replaced {
                    run.sweep(generation)?;
                    summary.write(run)?;
                }
                Ok(summary)
            });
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
