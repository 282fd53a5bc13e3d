//! Carries out the state machine's effects: all of the coordinator's I/O, and its metrics.

use xdl_checkpoint::{Manifest, Part, PartKind, Retention};
use xdl_job::{
    Error, LockedRun, Planner, PlannerStart, Summary, carry_out_request, describe_origin,
    has_request, newest_checkpoint, quarantine,
};
use xdl_model_server::Saved;
use xdl_protocol::Ending;

use super::claims::Claim;
use super::hold_log::HoldLog;
use crate::config::Config;
use crate::machine::{
    Conclusion, Damage, Effect, Evaluation, GenerationStart, Outcome, Published, initial_progress,
    running_metrics,
};

pub(super) struct EffectRunner {
    pub locked: LockedRun,
    config: Config,
    generation: ClaimedGeneration,
    /// Gives each attempt to write a source's state a file name of its own.
    source_states_written: u64,
}

struct ClaimedGeneration {
    claim: Claim,
    planner: Box<dyn Planner>,
    retention: Retention,
    draft: Option<Draft>,
    hold_log: HoldLog,
}

/// All of a checkpoint that the servers do not give.
struct Draft {
    manifest: Manifest,
    source_state: Option<Vec<u8>>,
}

/// Claims the next generation, at the newest checkpoint.
fn claim_generation(
    locked: &LockedRun,
    config: &Config,
    counts_as_rollback: bool,
) -> Result<(ClaimedGeneration, GenerationStart), Error> {
    let LockedRun { run, job, .. } = locked;
    let checkpoint = newest_checkpoint(run)?;
    let mut progress = initial_progress(job, config, checkpoint.as_ref())?;
    let claim = Claim::next(run, progress.step, counts_as_rollback && config.can_lose_processes())?;
    if let Some(checkpoint) = &checkpoint {
        tracing::info!("resuming at step {} from {}", progress.step, checkpoint.folder);
    } else if let Some(origin) = &job.origin {
        tracing::info!("{}", describe_origin(origin));
    }
    let planner = job.planner(PlannerStart {
        run,
        generation: claim.generation,
        checkpoint: checkpoint.as_ref(),
        progress: &mut progress,
        left_out: &run.left_out()?,
    })?;
    let mut gate = job.gate(checkpoint.as_ref())?;
    if let Some(gate) = &mut gate {
        gate.take_up_round(&planner.portions());
    }
    let start = GenerationStart {
        generation: claim.generation,
        claim_hash: claim.hash,
        rollbacks: claim.rollbacks,
        progress,
        manifest: checkpoint.map(|checkpoint| checkpoint.manifest),
        gate,
    };
    let generation = ClaimedGeneration {
        claim,
        planner,
        retention: Retention::default(),
        draft: None,
        hold_log: HoldLog::default(),
    };
    Ok((generation, start))
}

impl EffectRunner {
    /// Claims a generation, stores the job for the other processes, and clears away what earlier ones left.
    pub fn start(
        locked: LockedRun,
        config: Config,
    ) -> Result<(EffectRunner, GenerationStart), Error> {
        let (generation, start) = claim_generation(&locked, &config, true)?;
        locked.store_job()?;
        locked.run.sweep(start.generation)?;
        Ok((EffectRunner { locked, config, generation, source_states_written: 0 }, start))
    }

    pub fn run(&mut self, effect: Effect) -> Outcome {
        let job = &self.locked.job;
        let planner = &mut self.generation.planner;
        match effect {
            Effect::CheckClaim => Outcome::ClaimChecked(
                self.check_claim().and_then(|()| has_request(&self.locked.run)),
            ),
            Effect::RollBack { damage } => Outcome::RolledBack(self.roll_back(damage)),
            Effect::PlanRound { epoch, skipped_rows, now } => {
                planner.note_skipped(skipped_rows);
                let round = planner.next_round(epoch, now);
                Outcome::RoundPlanned { round, portions: planner.portions(), lag: planner.lag() }
            }
            Effect::Evaluate { step, parts } => {
                Outcome::Evaluated(Box::new(Evaluation::new(step, parts, job)))
            }
            Effect::RunningMetrics { step, batches } => Outcome::RunningMetrics {
                step,
                metrics: running_metrics(batches, &job.model().tasks),
            },
            Effect::DraftManifest { mut manifest, remaining, has_bad_row } => {
                let source_state = planner.store_position(&remaining, has_bad_row, &mut manifest);
                self.generation.draft = Some(Draft { manifest: *manifest, source_state });
                Outcome::Drafted
            }
            Effect::Publish { saved, is_awaited } => {
                Outcome::Published(self.publish(saved, is_awaited))
            }
            Effect::Conclude(conclusion) => self.conclude(*conclusion),
        }
    }

    fn check_claim(&self) -> Result<(), Error> {
        self.generation.claim.check(&self.locked.run)
    }

    fn roll_back(&mut self, damage: Option<Damage>) -> Result<Box<GenerationStart>, Error> {
        self.check_claim()?;
        if let Some(Damage { step, message }) = damage {
            quarantine(&self.locked.run, step, &message)?;
        }
        let requested = carry_out_request(&self.locked.run, true)?;
        if let Some(done) = &requested {
            tracing::info!("{done}");
        }
        if let Some(job) = self.locked.job.with_newer_side_tables(&self.locked.run)? {
            self.locked.job = job;
        }
        let (generation, start) =
            claim_generation(&self.locked, &self.config, requested.is_none())?;
        self.generation = generation;
        Ok(Box::new(start))
    }

    fn publish(&mut self, saved: Saved, is_awaited: bool) -> Result<Box<Published>, Error> {
        let draft = self.generation.draft.take().expect("a save is drafted when it begins");
        self.check_claim()?;
        let LockedRun { run, job, .. } = &self.locked;
        let model = job.model();
        let mut manifest = draft.manifest;
        saved.add_to(&mut manifest, model);
        let folder = run.step_folder(manifest.step);
        let retention = &mut self.generation.retention;
        if let Some(parent) = &manifest.parent {
            retention.check_chain(run, parent, is_awaited)?;
        }
        if let Some(bytes) = draft.source_state {
            self.source_states_written += 1;
            let part = Part {
                kind: PartKind::Followed,
                generation: manifest.generation,
                attempt: self.source_states_written,
                ..Part::default()
            };
            manifest.files.push(part.write(&folder, bytes)?);
        }
        run.publish(&manifest)?;
        let kind = if manifest.parent.is_some() { " (an increment)" } else { "" };
        tracing::info!("saved {folder}{kind}");
        self.generation.hold_log.note(run, &manifest);
        let pruned = retention.prune(run, model.checkpoint.keep, &manifest).map_err(Error::from);
        Ok(Box::new(Published { manifest, pruned }))
    }

    /// If the summary cannot be written, the run has failed.
    fn conclude(&self, mut conclusion: Conclusion) -> Outcome {
        conclusion.is_replaced |= self.check_claim().is_err_and(|error| error.is_lost_claim());
        let summary = self.write_summary(&conclusion).unwrap_or_else(|error| {
            Summary::unwritten(match conclusion.ending {
                Ending::Failed(first_cause) => first_cause,
                _ => error.to_string(),
            })
        });
        Outcome::Concluded { summary: Box::new(summary), is_replaced: conclusion.is_replaced }
    }

    /// A folder that is another job's now is neither read nor written.
    fn write_summary(&self, conclusion: &Conclusion) -> Result<Summary, Error> {
        let Conclusion { ending, newest, failed_on_data, is_replaced } = conclusion;
        let run = &self.locked.run;
        let generation = self.generation.claim.generation;
        let newest = if *is_replaced { None } else { newest.as_ref() };
        let mut summary = Summary::new(run, newest, ending, generation)?;
        summary.failed_on_data = *failed_on_data;
        if !is_replaced {
            run.sweep(generation)?;
            summary.write(run)?;
        }
        Ok(summary)
    }
}
