//! A generation's checkpoints: the newest, the save that is under way, and a save that has failed.
//!
//! ```text
//! the chief begins it -> the servers write their files -> the manifest is published
//! ```
//!
//! Training goes on meanwhile, unless the save is the run's last or its best.

use std::time::Duration;

use xdl_checkpoint::{Manifest, Parent};
use xdl_job::{Error, Outage};
use xdl_model_server::{Save, Saved};
use xdl_protocol::Ending;
use xdl_spec::Model;

use super::effect::Effect;
use crate::messages::PendingSave;
use crate::scheduler::Scheduler;

pub(super) struct Saves {
    /// The newest checkpoint's manifest.
    pub newest: Option<Manifest>,
    /// What the next checkpoint would name as its parent, if it may be an increment.
    parent: Option<Parent>,
    under_way: Option<BegunSave>,
    outage: Option<Outage>,
    /// The step of a best checkpoint whose save has failed.
    best_due: Option<u64>,
    last_begun_at: Duration,
}

struct BegunSave {
    save: Save,
    ending: Option<Ending>,
    is_best: bool,
    /// Whether the servers' files are there, and the manifest is being written.
    is_publishing: bool,
}

impl BegunSave {
    /// Whether the run stands still for it, since no later weights could take its place.
    fn is_awaited(&self) -> bool {
        self.ending.is_some() || self.is_best
    }
}

/// An increment builds only on a checkpoint of the same model file.
fn as_parent(manifest: &Manifest, model: &Model) -> Option<Parent> {
    let before = manifest.parent.as_ref().map_or(0, |parent| parent.increments);
    let increments = before.saturating_add(1);
    if increments >= model.checkpoint.full_every || manifest.model != model.to_toml() {
        return None;
    }
    Some(Parent { step: manifest.step, fingerprint: manifest.fingerprint(), increments })
}

impl Saves {
    pub fn new(newest: Option<Manifest>, model: &Model, now: Duration) -> Saves {
        Saves {
            parent: newest.as_ref().and_then(|manifest| as_parent(manifest, model)),
            newest,
            under_way: None,
            outage: None,
            best_due: None,
            last_begun_at: now,
        }
    }

    /// The newest checkpoint's step, or 0.
    pub fn saved_step(&self) -> u64 {
        self.newest.as_ref().map_or(0, |manifest| manifest.step)
    }

    pub fn parent_step(&self) -> Option<u64> {
        self.parent.as_ref().map(|parent| parent.step)
    }

    /// The save whose files the chief of `term` should collect from the servers.
    pub fn pending(&self, scheduler: &Scheduler, term: u64) -> Option<PendingSave> {
        let save = self.under_way.as_ref().filter(|begun| !begun.is_publishing)?.save;
        let is_awaited = scheduler.waits_for_rows() || scheduler.is_in_hook_phase(term, save.step);
        Some(PendingSave { save, is_awaited })
    }

    /// Whether a run that waits for rows should use the time to save.
    pub fn is_due_while_idle(&self, model: &Model, now: Duration) -> bool {
        let waited_seconds = now.saturating_sub(self.last_begun_at).as_secs_f64();
        let is_time = model.checkpoint.every_seconds.is_none_or(|every| waited_seconds >= every);
        is_time && self.under_way.is_none() && self.outage.is_none()
    }

    /// True once after each failed save, when it is time to try again.
    pub fn take_retry(&mut self, now: Duration) -> bool {
        self.outage.as_mut().is_some_and(|outage| outage.take_retry(now))
    }

    /// Whether the run stands still for a save that is not yet to be tried again.
    pub fn is_backing_off(&self) -> bool {
        self.outage.as_ref().is_some_and(Outage::is_backing_off)
    }

    /// Whether a hook phase at `step` that has begun `save`, or none, is news. A repeated or late
    /// report is not.
    pub fn accepts(&self, step: u64, save: Option<Save>) -> bool {
        let Some(save) = save else {
            return self.under_way.as_ref().is_none_or(|begun| begun.save.step != step);
        };
        let has_known_parent = save.parent.is_none() || save.parent == self.parent_step();
        self.under_way.is_none() && save.step == step && has_known_parent
    }

    /// Notes a save that the chief has begun, and gives its manifest its place among the others.
    pub fn begin(
        &mut self,
        save: Save,
        is_best: bool,
        ending: Option<Ending>,
        manifest: &mut Manifest,
        scheduler: &mut Scheduler,
        now: Duration,
    ) {
        let is_best = is_best || self.best_due == Some(save.step);
        let best_before = self.newest.as_ref().and_then(|newest| newest.best_step);
        manifest.best_step = if is_best { Some(save.step) } else { best_before };
        manifest.parent = save.parent.and(self.parent.clone());
        let begun = BegunSave { save, ending, is_best, is_publishing: false };
        if !begun.is_awaited() {
            scheduler.leave_barrier(true, now);
        }
        self.under_way = Some(begun);
        self.last_begun_at = now;
    }

    pub fn is_publishing_last(&self) -> bool {
        self.under_way.as_ref().is_some_and(|begun| begun.is_publishing && begun.ending.is_some())
    }

    /// The servers have written the files of `save`. If that is news, it asks for the manifest.
    pub fn begin_publishing(&mut self, save: Save, saved: Saved) -> Option<Effect> {
        let begun = self.under_way.as_mut()?;
        if begun.save != save || begun.is_publishing {
            return None;
        }
        begun.is_publishing = true;
        Some(Effect::Publish { saved, is_awaited: begun.is_awaited() })
    }

    /// The manifest is in storage.
    pub fn published(&mut self, manifest: Manifest, model: &Model) {
        self.outage = None;
        self.parent = as_parent(&manifest, model);
        self.newest = Some(manifest);
    }

    /// Lets a run that has stood still for the published save go on, or end.
    pub fn finish(&mut self, scheduler: &mut Scheduler, now: Duration) {
        let Some(begun) = self.under_way.take() else { return };
        if let Some(ending) = begun.ending {
            scheduler.end(ending);
        } else if begun.is_best {
            scheduler.leave_barrier(true, now);
        }
    }

    /// The manifest could not be written. An error means that the run cannot go on.
    pub fn publish_failed(
        &mut self,
        error: Error,
        model: &Model,
        scheduler: &mut Scheduler,
        now: Duration,
    ) -> Result<(), Error> {
        let Some(begun) = self.under_way.take() else { return Err(error) };
        if error.is_damage() && begun.save.parent.is_some() {
            let cause = error.to_string();
            let cause = cause.lines().next().unwrap_or_default();
            tracing::warn!("{cause}; the next checkpoint is a full one, and is saved now");
            self.save_again(begun, scheduler);
            scheduler.request_save();
            Ok(())
        } else if error.is_transient() {
            self.postpone(begun, &error.to_string(), model, scheduler, now)
        } else {
            Err(error)
        }
    }

    /// A server could not write its files, for a `cause` that may pass.
    pub fn write_failed(
        &mut self,
        save: Save,
        cause: &str,
        model: &Model,
        scheduler: &mut Scheduler,
        now: Duration,
    ) -> Result<(), Error> {
        match self.under_way.take_if(|begun| begun.save == save && !begun.is_publishing) {
            Some(begun) => self.postpone(begun, cause, model, scheduler, now),
            None => Ok(()),
        }
    }

    fn postpone(
        &mut self,
        begun: BegunSave,
        cause: &str,
        model: &Model,
        scheduler: &mut Scheduler,
        now: Duration,
    ) -> Result<(), Error> {
        if self.outage.is_none() {
            tracing::warn!(
                "the checkpoint of step {} will be tried again: {cause}",
                begun.save.step
            );
        }
        let outage = self.outage.get_or_insert(Outage::new(now));
        if !outage.fail(begun.is_awaited(), model.train.peer_timeout, now) {
            return Err(Error::Other(cause.to_owned()));
        }
        self.save_again(begun, scheduler);
        Ok(())
    }

    /// The servers have forgotten the changes that the failed save held, so the next is a full one.
    fn save_again(&mut self, failed: BegunSave, scheduler: &mut Scheduler) {
        self.parent = None;
        if failed.is_best {
            self.best_due = Some(failed.save.step);
            scheduler.request_save();
        }
        if let Some(ending) = failed.ending {
            scheduler.save_and_end(ending, None);
        }
    }
}
