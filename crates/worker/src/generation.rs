//! The coordinator and all else that starts afresh when a run goes back to a checkpoint.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};
use xdl_checkpoint::{Manifest, Parent, Retention};
use xdl_coordinator::{Config, Coordinator, Ending};
use xdl_inference::Tally;

use crate::chief::EVALUATION_DUE;
use crate::claims::{self, MOST_ROLLBACKS};
use crate::follow::Follower;
use crate::outage::Outage;
use crate::publish::Saving;
use crate::records::{self, Findings};
use crate::resume::newest_checkpoint;
use crate::running::Running;
use crate::{Error, Opened, describe_origin};

pub(crate) struct Generation {
    pub coordinator: Coordinator,
    pub claim_hash: u64,
    /// The newest checkpoint's.
    pub manifest: Option<Manifest>,
    /// The step of the chief's last review, and the hooks' state then.
    pub reviewed: u64,
    pub hooks: Map<String, Value>,
    /// The parts of the evaluation that is under way, and the last one's result.
    pub tallies: BTreeMap<usize, Tally>,
    pub findings: Option<Findings>,
    /// What the next checkpoint would name, if it may be an increment.
    pub parent: Option<Parent>,
    pub saving: Option<Saving>,
    pub outage: Option<Outage>,
    /// The step of a best checkpoint whose save has failed.
    pub best_due: Option<u64>,
    pub retention: Retention,
    /// When the last save was begun.
    pub saved_at: Duration,
    pub follower: Option<Follower>,
    pub running: Running,
}

/// An increment builds only on a checkpoint of the same model file.
pub(crate) fn as_parent(manifest: &Manifest, model: &xdl_spec::Model) -> Option<Parent> {
    let increments =
        manifest.parent.as_ref().map_or(0, |parent| parent.increments).saturating_add(1);
    (increments < model.checkpoint.full_every && manifest.model == model.to_toml())
        .then(|| Parent { step: manifest.step, fingerprint: manifest.fingerprint(), increments })
}

impl Generation {
    /// Claims the next generation, at the newest checkpoint.
    pub fn begin(opened: &Opened, config: Config, now: Duration) -> Result<Generation, Error> {
        let checkpoint = newest_checkpoint(&opened.run)?;
        let mut progress = records::progress(&opened.job, &config, checkpoint.as_ref())?;
        // With no lease that can run out, there is no process but this one to be lost.
        let (generation, rollbacks) =
            claims::claim(&opened.run, progress.step, config.lease != Duration::MAX)?;
        if let Some(checkpoint) = &checkpoint {
            tracing::info!("resuming at step {} from {}", progress.step, checkpoint.folder);
        } else if let Some(origin) = &opened.job.origin {
            tracing::info!("{}", describe_origin(origin));
        }
        let follower = config
            .follows
            .then(|| Follower::resume(opened, checkpoint.as_ref(), &mut progress, generation, now))
            .transpose()?;
        let manifest = checkpoint.map(|checkpoint| checkpoint.manifest);
        let (reviewed, mut coordinator) =
            (progress.step, Coordinator::new(config, generation, progress, now));
        if manifest.as_ref().is_some_and(|manifest| manifest.hooks.contains_key(EVALUATION_DUE)) {
            coordinator.hold(false);
        }
        if rollbacks >= MOST_ROLLBACKS {
            let help = "find out why servers are being lost, such as for lack of memory, or save more often; the same command resumes";
            coordinator.end(Ending::Failed(format!("the run has gone back to step {reviewed} {rollbacks} times with no new checkpoint\n  help: {help}")));
        }
        Ok(Generation {
            claim_hash: claims::claim_hash(&opened.run, generation)?,
            reviewed,
            coordinator,
            hooks: manifest.as_ref().map(|manifest| manifest.hooks.clone()).unwrap_or_default(),
            parent: manifest.as_ref().and_then(|manifest| as_parent(manifest, opened.job.model())),
            saving: None,
            outage: None,
            best_due: None,
            retention: Retention::default(),
            saved_at: now,
            follower,
            running: Running::default(),
            manifest,
            tallies: BTreeMap::new(),
            findings: None,
        })
    }

    /// Those of the current weights.
    pub fn findings(&self) -> Option<&Findings> {
        self.findings.as_ref().filter(|findings| findings.step == self.coordinator.progress().step)
    }
}
