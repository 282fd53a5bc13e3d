//! `summary.json`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{
    FeatureStats, Manifest, Metrics, Origin, RunFolder, SUMMARY, TableSize, TowerCounts,
};
use xdl_coordinator::Ending;

use crate::Error;
use crate::closing::test_metrics;
use crate::hooks::stored_points;
use crate::importance::stored_importance;

pub(crate) const REPORT: &str = "report.html";

/// How a run ended. All of it but the status and the error is from the last checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// `finished`, `interrupted` or `failed`.
    pub status: String,
    pub steps: u64,
    pub samples: u64,
    pub train_seconds: f64,
    pub samples_per_second: f64,
    /// Of `checkpoint`.
    pub eval: Metrics,
    /// The same on `data.test`, once the run has finished.
    #[serde(default)]
    pub test: Metrics,
    #[serde(default)]
    pub features: BTreeMap<String, FeatureStats>,
    pub tables: BTreeMap<String, TableSize>,
    #[serde(default)]
    pub server_towers: BTreeMap<String, TowerCounts>,
    pub null_labels: BTreeMap<String, u64>,
    pub stopped_early: bool,
    pub best_step: Option<u64>,
    /// The one that the run stands for, within its folder.
    pub checkpoint: Option<PathBuf>,
    /// With `--init-from`.
    #[serde(default)]
    pub origin: Option<Origin>,
    pub generation: u64,
    pub error: Option<String>,
    /// If so, the files may be mended before a resume.
    pub failed_on_data: bool,
}

impl Summary {
    pub(crate) fn new(
        run: &RunFolder,
        last: Option<&Manifest>,
        ending: &Ending,
        generation: u64,
    ) -> Result<Summary, Error> {
        let (status, error) = match ending {
            Ending::Finished | Ending::StoppedEarly => ("finished", None),
            Ending::Failed(message) => ("failed", Some(message.clone())),
            _ => ("interrupted", None),
        };
        let summary = Summary { status: status.into(), error, generation, ..Summary::default() };
        let Some(last) = last else { return Ok(summary) };
        let best =
            last.best_step.filter(|_| last.finished).map(|step| run.required(step)).transpose()?;
        let reported = best.as_ref().map_or(last, |best| &best.manifest);
        Ok(Summary {
            steps: last.step,
            samples: last.samples,
            train_seconds: last.train_seconds,
            samples_per_second: last.samples as f64 / last.train_seconds.max(1e-9),
            eval: reported.eval.clone().unwrap_or_default(),
            test: test_metrics(run, reported),
            tables: last.tables.clone(),
            features: reported.features.clone(),
            server_towers: last.server_towers.clone(),
            null_labels: last.null_labels.clone(),
            stopped_early: last.stopped_early,
            best_step: last.best_step,
            origin: last.origin.clone(),
            checkpoint: Some(RunFolder::step_path(reported.step)),
            ..summary
        })
    }

    pub(crate) fn ending(&self) -> Ending {
        match &self.error {
            Some(error) => Ending::Failed(error.clone()),
            None if self.status == "finished" => Ending::Finished,
            None => Ending::Interrupted,
        }
    }

    pub(crate) fn write_report(&self, run: &RunFolder) -> Result<(), Error> {
        if self.checkpoint.is_none() {
            return Ok(run.root.remove(REPORT)?);
        }
        let reported = run
            .required(self.best_step.filter(|_| self.status == "finished").unwrap_or(self.steps))?;
        let page = xdl_report::page(
            &serde_json::json!(self),
            &reported.manifest,
            &stored_points(&run.root)?,
            &stored_importance(run)?,
        );
        Ok(run.root.write(REPORT, page)?)
    }

    /// With the report, which comes first so that whoever waits for the summary finds both.
    pub(crate) fn write(&self, run: &RunFolder) -> Result<(), Error> {
        self.write_report(run)
            .unwrap_or_else(|error| tracing::warn!("there is no {REPORT}: {error}"));
        Ok(run
            .root
            .write(SUMMARY, serde_json::to_string_pretty(self).expect("plain data") + "\n")?)
    }
}

/// `None` while the run is going, and after a crash.
pub fn stored_summary(run: &RunFolder) -> Result<Option<Summary>, Error> {
    Ok(run.root.read(SUMMARY)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}
