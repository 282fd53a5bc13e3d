//! What the conductor writes: manifests as saves complete, and the summary at the end.

use std::time::Duration;

use xdl_checkpoint::Manifest;
use xdl_coordinator::Ending;
use xdl_shard::{Save, Saved};

use crate::generation::as_parent;
use crate::{Conductor, Error, Opened, Review, Summary, records};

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
            state.saving.as_ref().is_some_and(|(last, ..)| last.step == step || save.is_some());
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
        let mut manifest = Manifest {
            hooks: state.hooks.clone(),

            best_step: if is_best {
                Some(step)
            } else {
                state.manifest.as_ref().and_then(|manifest| manifest.best_step)
            },
            parent,
            ..records::manifest(job, &state.coordinator, ending.as_ref())
        };
        state.findings().inspect(|findings| findings.add_to(&mut manifest, job.model()));
        if let Some(follower) = &state.follower {
            let left = state.coordinator.progress().remaining.len();
            let is_untouched =
                follower.round().is_some_and(|plan| left == job.order().batches_per_epoch(plan));
            manifest.followed = Some(follower.stored([left == 0, is_untouched]));
            manifest.cursor.remaining.retain(|_| !is_untouched);
        }
        if ending.is_none() {
            state.coordinator.release(true, None, now);
        }
        (state.saving, state.saved_at) = (Some((save, manifest, ending)), now);
    }

    pub(crate) fn publish(&mut self, save: Save, saved: Saved) -> Result<(), Error> {
        let Some((_, manifest, ending)) = self.state.saving.take_if(|(begun, ..)| *begun == save)
        else {
            return Ok(());
        };
        self.check_claim()?;
        let (state, Opened { run, job, .. }) = (&mut self.state, &self.opened);
        let manifest = records::complete(job, manifest, saved);
        run.publish(&manifest)?;
        tracing::info!(
            "saved {}{}",
            run.step_folder(manifest.step),
            if save.parent.is_some() { " (an increment)" } else { "" }
        );
        state.parent = as_parent(&manifest, job.model());
        run.prune(job.model().checkpoint.keep, state.manifest.insert(manifest))?;
        ending.into_iter().for_each(|ending| state.coordinator.end(ending));
        Ok(())
    }

    /// Writes the summary, before any worker hears of the end. If that fails, so has the run.
    pub(crate) fn conclude(&mut self, ending: &mut Ending) {
        let (run, state) = (&self.opened.run, &self.state);
        let generation = state.coordinator.version().generation;
        let summary = self.summary.get_or_insert_with(|| {
            let written = Summary::new(run, state.manifest.as_ref(), ending, generation).and_then(
                |summary| {
                    let summary = Summary { failed_on_data: self.failed_on_data, ..summary };
                    if run.generation()? > generation {
                        // The folder is another job's now.
                        return Ok(summary);
                    }
                    run.sweep(generation)?;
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
